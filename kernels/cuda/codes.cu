#include "kernels/cuda/codes.cuh"

static __device__ CodeTables tables_on_gpu;

static CodeTables build_tables()
{
    CodeTables tables;
    code_table_build(&tables.with_sign, true);
    code_table_build(&tables.without_sign, false);
    return tables;
}

cudaError_t code_tables_upload(cudaStream_t stream, const CodeTables **tables)
{
    static const CodeTables built = build_tables();
    void *address = nullptr;
    if (cudaError_t error = cudaGetSymbolAddress(&address, tables_on_gpu))
        return error;
    *tables = (const CodeTables *)address;
    return cudaMemcpyToSymbolAsync(tables_on_gpu, &built, sizeof built, 0, cudaMemcpyHostToDevice, stream);
}
