"""Prints the best FLOP/s of large sgemm calls in the system's OpenBLAS, as JSON. compare.py runs it."""

import ctypes
import ctypes.util
import json
import random
import sys
import timeit
from array import array
from collections.abc import Callable

CALLS = 4  # the first also pages the output in
ROW_MAJOR, NO_TRANSPOSE = 101, 111


def matrix_side(threads: int) -> int:
    return 2048 if threads <= 4 else 4096


def best_rate(multiply: Callable[[], object], side: int) -> float:
    return 2 * side**3 / min(timeit.repeat(multiply, repeat=CALLS, number=1))


def openblas_rate(library: str, threads: int) -> float:
    blas, side = ctypes.CDLL(library), matrix_side(threads)
    blas.openblas_set_num_threads(threads)
    row = array("f", (random.uniform(-1, 1) for _ in range(side)))
    a, b, c = ((ctypes.c_float * side**2).from_buffer(row * side) for _ in range(3))
    layout = (ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, side, side, side)
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    return best_rate(lambda: blas.cblas_sgemm(*layout, one, a, side, b, side, zero, c, side), side)


if __name__ == "__main__":
    found = ctypes.util.find_library("openblas")
    print(json.dumps({"matmul_rate": openblas_rate(found, int(sys.argv[1])) if found else 0}))
