# Declarations of simd.h, which documents them.

from libc.stdint cimport int64_t, uint64_t


cdef extern from "simd.h" nogil:
    void prefetch(const void* address)

    enum:
        FLOAT64_MANTISSA_BITS
        FLOAT64_EXPONENT_BIAS
        FLOAT64_EXPONENT_MASK
        PACKED_ROOT_SHIFT
        COUNT_VALUES
        COUNT_ABOVE_THRESHOLD
        HAS_NAN_OR_HUGE

    uint64_t double_to_bits(double value)
    double bits_to_double(uint64_t bits)
    double get_packed_root(const double* packed)
    void set_packed_z(double* packed, double z)

    ctypedef struct DenseRows:
        const char** rows
        Py_ssize_t n_rows
        Py_ssize_t n_columns
        int is_float32

    ctypedef struct StridedMatrix:
        const double* values
        Py_ssize_t n_rows, n_columns, row_stride, column_stride

    ctypedef struct WeightDecoder:
        double l1_threshold, offset, root_scale
        int is_packed

    ctypedef struct ActiveWeights:
        double* weights
        const int64_t* columns
        const double* values
        Py_ssize_t nnz, n_scores
        const char* next_row
        Py_ssize_t next_row_itemsize

    ctypedef struct AdaptiveUpdate:
        const double* gradients
        const double* steps
        const double* min_roots
        int is_normalized
        uint64_t dither

    ctypedef struct SimdKernels:
        void (*dot_rows)(DenseRows, const double*, double*) noexcept nogil
        void (*axpy_rows)(DenseRows, const double*, double*) noexcept nogil
        void (*axpy_short_rows)(DenseRows, const double*, double*) noexcept nogil
        void (*add_outer_product)(DenseRows, const double*, const double*) noexcept nogil
        void (*accumulate_moments)(DenseRows, const double*, const double*, double*, double*) noexcept nogil
        void (*compute_squared_distances)(DenseRows, const double*, const double*, double*) noexcept nogil
        void (*standardize_rows)(DenseRows, const double*, const double*, const double*, void*, int) noexcept nogil
        void (*compute_log_loss)(const double*, Py_ssize_t, double*, double*, double*) noexcept nogil
        void (*exp_in_place)(double*, Py_ssize_t) noexcept nogil
        void (*compute_logs)(const double*, Py_ssize_t, double*) noexcept nogil
        double (*dot_and_prefetch)(const char*, Py_ssize_t, int, const double*, const char*) noexcept nogil
        void (*compute_squared_norms)(DenseRows, double*) noexcept nogil
        void (*decode_weights)(const WeightDecoder*, const double*, Py_ssize_t, double*) noexcept nogil
        double (*score_stored_weights)(
            const WeightDecoder*, const ActiveWeights*, double, double*, double*
        ) noexcept nogil
        void (*apply_adaptive_update)(const WeightDecoder*, const ActiveWeights*, const AdaptiveUpdate*) noexcept nogil
        void (*apply_winnow_update)(double*, const double*, Py_ssize_t, double, double, int) noexcept nogil
        void (*add_distance_corrections)(double, const double*, Py_ssize_t, int, double*) noexcept nogil
        int (*compute_count_terms)(const double*, Py_ssize_t, int, double, double, double*) noexcept nogil
        void (*copy_rows)(DenseRows, double*) noexcept nogil
        void (*add_thin_product)(StridedMatrix, const double*, Py_ssize_t, double*) noexcept nogil

    const SimdKernels* get_simd_kernels(int level)

cdef const SimdKernels* simd  # the table that was selected at import

cdef enum:
    MAX_BATCH_SIZE = 256  # the length of the stack arrays in which kernels process rows or values


cdef inline double vector_dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef const char* row = <const char*> a
    cdef double result
    simd.dot_rows(DenseRows(&row, 1, count, 0), b, &result)
    return result
