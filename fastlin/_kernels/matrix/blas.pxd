# SciPy's BLAS and LAPACK routines, for float32 and float64. Matrices are in Fortran order, and symmetric and
# triangular matrices use their lower triangle. Parameters have their BLAS names: `lda` is the leading dimension of a.

from cython cimport floating

ctypedef char* Flag
ctypedef int* Int

cdef struct BlasRoutines:  # index 0 is the float32 routine and 1 the float64 routine: sizeof(floating) // 8
    void (*gemm[2])(Flag, Flag, Int, Int, Int, void*, void*, Int, void*, Int, void*, void*, Int) noexcept nogil
    void (*syrk[2])(Flag, Flag, Int, Int, void*, void*, Int, void*, void*, Int) noexcept nogil
    void (*trsm[2])(Flag, Flag, Flag, Flag, Int, Int, void*, void*, Int, void*, Int) noexcept nogil
    void (*trsv[2])(Flag, Flag, Flag, Int, void*, Int, void*, Int) noexcept nogil
    void (*potrf[2])(Flag, Int, void*, Int, Int) noexcept nogil
    void (*potri[2])(Flag, Int, void*, Int, Int) noexcept nogil

cdef const BlasRoutines* get_routines() noexcept nogil


cdef inline void gemm(
    char* trans_a, char* trans_b, int m, int n, int k, floating alpha,
    floating* a, int lda, floating* b, int ldb, floating beta, floating* c, int ldc,
) noexcept nogil:
    """Compute c = alpha * a @ b + beta * c, where c is m by n. An operand is transposed if its flag is "T"."""
    get_routines().gemm[sizeof(floating) // 8](trans_a, trans_b, &m, &n, &k, &alpha, a, &lda, b, &ldb, &beta, c, &ldc)


cdef inline void syrk(int n, int k, floating* a, floating* c) noexcept nogil:
    """Compute c += a @ a.T, where a is n by k."""
    cdef floating one = 1
    get_routines().syrk[sizeof(floating) // 8]("L", "N", &n, &k, &one, a, &n, &one, c, &n)


cdef inline void trsm(int m, int n, floating* factor, floating* b, int ld) noexcept nogil:
    """Compute b = b @ inv(factor).T, where b is m by n. Both matrices have the leading dimension `ld`."""
    cdef floating one = 1
    get_routines().trsm[sizeof(floating) // 8]("R", "L", "T", "N", &m, &n, &one, factor, &ld, b, &ld)


cdef inline void trsv(char* trans, int n, floating* factor, floating* x) noexcept nogil:
    """Compute x = inv(factor) @ x, with the factor transposed if `trans` is "T"."""
    cdef int increment = 1
    get_routines().trsv[sizeof(floating) // 8]("L", trans, "N", &n, factor, &n, x, &increment)


cdef inline bint potrf(int n, floating* a, int lda) noexcept nogil:
    """Replace the n by n matrix `a` by its Cholesky factor. Return False if it is not positive definite."""
    cdef int info = 0
    get_routines().potrf[sizeof(floating) // 8]("L", &n, a, &lda, &info)
    return info == 0


cdef inline void potri(int n, floating* factor) noexcept nogil:
    """Replace the Cholesky factor of an n by n matrix by the inverse of that matrix."""
    cdef int info
    get_routines().potri[sizeof(floating) // 8]("L", &n, factor, &n, &info)
