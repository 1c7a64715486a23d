/* The SIMD kernels, as one table of function pointers for each instruction set. */
#ifndef FASTLIN_SIMD_H
#define FASTLIN_SIMD_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__)
/* The empty assembly statement stops GCC from deleting a function that only prefetches as free of side effects. */
#define prefetch(address) __extension__({ __builtin_prefetch(address); __asm__ volatile(""); })
#elif defined(_M_X64)
#include <xmmintrin.h>
#define prefetch(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)
#else
#define prefetch(address) ((void)0)
#endif

/* The IEEE 754 binary64 format. */
enum { FLOAT64_MANTISSA_BITS = 52, FLOAT64_EXPONENT_BIAS = 1023, FLOAT64_EXPONENT_MASK = 2047 };

static inline uint64_t double_to_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double bits_to_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Packed weights. This layout is part of the model file format.

   The adaptive online rules need two numbers for each weight: an accumulator z, and `root`, the square root of the
   sum of squared gradients. Both share one 64-bit word, so that an update reads one cache line:

       bits 63..28  z:    sign, 11 exponent bits, 24 mantissa bits
       bits 27..0   root:       11 exponent bits, 17 mantissa bits (it is never negative)

   Each field is a truncated float64. */
enum {
    PACKED_Z_BITS = 36,
    PACKED_ROOT_BITS = 64 - PACKED_Z_BITS,
    PACKED_ROOT_SHIFT = PACKED_Z_BITS - 1 /* from the root's position in a float64 to its position in the word */
};
#define PACKED_Z_MASK (~(uint64_t)0 << PACKED_ROOT_BITS)

static inline double get_packed_root(const double *packed) {
    uint64_t word;
    memcpy(&word, packed, sizeof word);
    return bits_to_double((word & ~PACKED_Z_MASK) << PACKED_ROOT_SHIFT);
}

/* Round z to the nearest value of its field and store it. The root is unchanged. */
static inline void set_packed_z(double *packed, double z) {
    const uint64_t half_ulp = (uint64_t)1 << (PACKED_ROOT_BITS - 1);
    uint64_t word;
    memcpy(&word, packed, sizeof word);
    word = ((double_to_bits(z) + half_ulp) & PACKED_Z_MASK) | (word & ~PACKED_Z_MASK);
    memcpy(packed, &word, sizeof word);
}

/* Pointers to dense rows of float64 or float32 values. */
typedef struct {
    const char **rows;
    ptrdiff_t n_rows, n_columns;
    int is_float32;
} DenseRows;

/* A matrix whose element (i, j) is values[i * row_stride + j * column_stride]. */
typedef struct {
    const double *values;
    ptrdiff_t n_rows, n_columns, row_stride, column_stride;
} StridedMatrix;

/* Converts an online model's stored weight to its coefficient:
       coef = soft_threshold(z, l1_threshold) / (offset + root_scale * root)
   Unless `is_packed`, the stored weight is z and root is 0. */
typedef struct {
    double l1_threshold, offset, root_scale;
    int is_packed;
} WeightDecoder;

/* The `nnz` values of a row and the stored weights that they multiply. With one score, weights[k] belongs to
   values[k]. With several, the weights of values[k] start at weights[columns[k] * n_scores]. */
typedef struct {
    double *weights;
    const int64_t *columns;
    const double *values;
    ptrdiff_t nnz, n_scores;
    const char *next_row;        /* a dense row to prefetch */
    ptrdiff_t next_row_itemsize; /* 0 if there is none */
} ActiveWeights;

/* An adaptive update. Each array has one element for each score. For a feature value x:
       z += step * x
       root = max(hypot(root, gradient * m), min_root * m), where m is x^2 if `is_normalized` and x otherwise */
typedef struct {
    const double *gradients, *steps, *min_roots;
    int is_normalized;
    uint64_t dither; /* random bits for stochastic rounding, so that small updates still accumulate */
} AdaptiveUpdate;

/* What compute_count_terms computes for a value x. Python callers pass these numbers. */
enum { COUNT_VALUES = 0, COUNT_ABOVE_THRESHOLD = 1, COUNT_MISSING = 2 };

/* The flags that compute_count_terms returns. Python callers test these numbers. */
enum { HAS_NEGATIVE = 1, HAS_ABOVE_ONE = 2, HAS_NAN_OR_HUGE = 4 /* huge is above 1e30 in magnitude */ };

typedef struct {
    /* out[i] = rows[i] . coef */
    void (*dot_rows)(DenseRows X, const double *coef, double *out);
    /* out += sum_i factors[i] * rows[i] */
    void (*axpy_rows)(DenseRows X, const double *factors, double *out);
    /* axpy_rows for short float64 rows that are in cache. The sums stay in registers. */
    void (*axpy_short_rows)(DenseRows X, const double *factors, double *out);
    /* rows[i] += factors[i] * vector, for writable float64 rows */
    void (*add_outer_product)(DenseRows X, const double *factors, const double *vector);
    /* sums += sum_i weights[i] * (rows[i] - origin), and squares += sum_i weights[i] * (rows[i] - origin)^2 */
    void (*accumulate_moments)(DenseRows X, const double *weights, const double *origin, double *sums,
                               double *squares);
    /* out[i] = |(rows[i] - center) * scale|^2 */
    void (*compute_squared_distances)(DenseRows X, const double *center, const double *scale, double *out);
    /* out[i, :] = factors[i] * (rows[i] - center) * scale */
    void (*standardize_rows)(DenseRows X, const double *factors, const double *center, const double *scale, void *out,
                             int out_is_float32);
    /* value = log(1 + exp(-x)), negative_slope = -value', curvature = value''. `value` may be NULL. */
    void (*compute_log_loss)(const double *x, ptrdiff_t count, double *value, double *negative_slope,
                             double *curvature);
    /* x = exp(x), for x <= 0 */
    void (*exp_in_place)(double *x, ptrdiff_t count);
    /* out = log(x) for positive x, and a finite number for 0 */
    void (*compute_logs)(const double *x, ptrdiff_t count, double *out);
    /* Return values . coef, and prefetch `next_row` meanwhile. */
    double (*dot_and_prefetch)(const char *values, ptrdiff_t n_columns, int is_float32, const double *coef,
                               const char *next_row);
    /* out[i] = |rows[i]|^2 */
    void (*compute_squared_norms)(DenseRows X, double *out);
    /* out = the coefficients of `count` stored weights */
    void (*decode_weights)(const WeightDecoder *decoder, const double *weights, ptrdiff_t count, double *out);
    /* For each score, scores = row . coef and sensitivities = sum_j min(x_j^2 / (offset + root_scale * root_j),
       max_term), which is how far a unit step moves the score. Return the number of nonzero values. */
    double (*score_stored_weights)(const WeightDecoder *decoder, const ActiveWeights *row, double max_term,
                                   double *scores, double *sensitivities);
    /* Update the row's packed weights in place. */
    void (*apply_adaptive_update)(const WeightDecoder *decoder, const ActiveWeights *row, const AdaptiveUpdate *update);
    /* w *= factor^(x / max(1, max |x|)). If `is_balanced`, the array holds w - 1 / w in place of w. */
    void (*apply_winnow_update)(double *weights, const double *x, ptrdiff_t count, double factor, double log_factor,
                                int is_balanced);
    /* out += |x - z| - |x| - |z|; or if `is_chi_squared`, for x > 0 and z >= 0, (x - z)^2 / (x + z) - x - z */
    void (*add_distance_corrections)(double x, const double *z, ptrdiff_t count, int is_chi_squared, double *out);
    /* out = weight * (x, or x > threshold, or isnan(x)), as `count_mode` selects. NaN gives 0 in the first two modes.
       Return the HAS_* flags. */
    int (*compute_count_terms)(const double *x, ptrdiff_t count, int count_mode, double threshold, double weight,
                               double *out);
    /* out[i, :] = rows[i], as float64 */
    void (*copy_rows)(DenseRows X, double *out);
    /* out += X @ coef, where coef and out have a small number `n_scores` of columns. It is NULL except for AVX2,
       where BLAS copies X before it multiplies. */
    void (*add_thin_product)(StridedMatrix X, const double *coef, ptrdiff_t n_scores, double *out);
} SimdKernels;

extern const SimdKernels simd_kernels_baseline, simd_kernels_avx2, simd_kernels_avx512;

enum { SIMD_BASELINE = 0, SIMD_AVX2 = 1, SIMD_AVX512 = 2 };

/* Return the table for one of these levels, or NULL if the processor does not support it. */
const SimdKernels *get_simd_kernels(int level);

#endif
