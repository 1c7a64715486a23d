"""Matrix storage, row primitives, SIMD dispatch and BLAS."""
