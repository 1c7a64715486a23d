"""Select the SIMD kernels for this processor. The environment variable FASTLIN_SIMD forces a level."""

import os

cdef list level_names = ["baseline", "avx2", "avx512"]  # indexed by the SIMD_* constants of simd.h

SUPPORTED = tuple([name for level, name in enumerate(level_names) if get_simd_kernels(level) != NULL])
LEVEL = os.environ.get("FASTLIN_SIMD") or SUPPORTED[len(SUPPORTED) - 1]
if LEVEL not in SUPPORTED:
    raise ImportError(f"FASTLIN_SIMD is {LEVEL!r}, but this processor supports only {', '.join(SUPPORTED)}")

simd = get_simd_kernels(level_names.index(LEVEL))


def is_blas_serial():
    """Return whether the environment limits BLAS to one thread, so that it needs no limit at run time."""
    return os.environ.get("OPENBLAS_NUM_THREADS") == os.environ.get("MKL_NUM_THREADS") == "1"
