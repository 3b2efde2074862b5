/* cuBLASLt's split-K: how an algorithm shares out each sum's terms. */
#pragma once

#include <cublasLt.h>

/* Whether the algorithm would leave some of the last of `depth` terms out. */
bool split_loses_terms(const cublasLtMatmulAlgo_t &algorithm, int64_t depth);

int32_t split_count(const cublasLtMatmulAlgo_t &algorithm);

/* False if the library refuses. Otherwise the algorithm still needs cublasLtMatmulAlgoCheck(). */
bool split_into(cublasLtMatmulAlgo_t *algorithm, int32_t splits);
