/* Dense row kernels, exp, log and online updates. simd.h documents each kernel.
   This file is compiled once for each instruction set, which the macro SIMD_LEVEL names. */
#include "simd.h"

#include <math.h>

/* ---- Vector primitives ----
   A `vec` holds SIMD_LANES doubles. Loads and stores access only the first n lanes; a load zeroes the others.
   vmin and vmax return their second operand if either is NaN, as the x86 instructions do. */

#if defined(__AVX512F__)
#include <immintrin.h>
#define SIMD_LANES 8
#define MASK(n) ((__mmask8)((1u << (n)) - 1))
typedef __m512d vec;
#define INTRINSIC(name) _mm512_##name
#define AS_BITS _mm512_castpd_si512
#define AS_VEC _mm512_castsi512_pd
#define reduce_add _mm512_reduce_add_pd
static inline vec load(const double *p, int n) { return _mm512_maskz_loadu_pd(MASK(n), p); }
static inline vec load32(const float *p, int n) { return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(MASK(n), p)); }
static inline void store(double *p, vec v, int n) { _mm512_mask_storeu_pd(p, MASK(n), v); }
static inline void store32(float *p, vec v, int n) { _mm256_mask_storeu_ps(p, MASK(n), _mm512_cvtpd_ps(v)); }
#elif defined(__AVX2__)
#include <immintrin.h>
#define SIMD_LANES 4
#define MASK32(n) _mm_cmpgt_epi32(_mm_set1_epi32(n), _mm_setr_epi32(0, 1, 2, 3))
#define MASK(n) _mm256_cvtepi32_epi64(MASK32(n))
typedef __m256d vec;
#define INTRINSIC(name) _mm256_##name
#define AS_BITS _mm256_castpd_si256
#define AS_VEC _mm256_castsi256_pd
static inline double reduce_add(vec v) {
    __m128d half = _mm_add_pd(_mm256_castpd256_pd128(v), _mm256_extractf128_pd(v, 1));
    return _mm_cvtsd_f64(_mm_add_sd(half, _mm_unpackhi_pd(half, half)));
}
static inline vec load(const double *p, int n) {
    return n == SIMD_LANES ? _mm256_loadu_pd(p) : _mm256_maskload_pd(p, MASK(n));
}
static inline vec load32(const float *p, int n) {
    return _mm256_cvtps_pd(n == SIMD_LANES ? _mm_loadu_ps(p) : _mm_maskload_ps(p, MASK32(n)));
}
static inline void store(double *p, vec v, int n) {
    if (n == SIMD_LANES) _mm256_storeu_pd(p, v);
    else _mm256_maskstore_pd(p, MASK(n), v);
}
static inline void store32(float *p, vec v, int n) {
    if (n == SIMD_LANES) _mm_storeu_ps(p, _mm256_cvtpd_ps(v));
    else _mm_maskstore_ps(p, MASK32(n), _mm256_cvtpd_ps(v));
}
#else /* Portable C, which compilers turn into SSE2 or NEON. */
#define SIMD_LANES 2
typedef struct { double a, b; } vec;
static inline vec broadcast(double x) { return (vec){x, x}; }
#define DEFINE_ELEMENTWISE(name, result)                                                                               \
    static inline double name##_scalar(double x, double y) { return result; }                                          \
    static inline vec name(vec x, vec y) { return (vec){name##_scalar(x.a, y.a), name##_scalar(x.b, y.b)}; }
DEFINE_ELEMENTWISE(add, x + y)
DEFINE_ELEMENTWISE(sub, x - y)
DEFINE_ELEMENTWISE(mul, x * y)
DEFINE_ELEMENTWISE(divide, x / y)
DEFINE_ELEMENTWISE(vmin, x < y ? x : y)
DEFINE_ELEMENTWISE(vmax, x > y ? x : y)
DEFINE_ELEMENTWISE(and_bits, bits_to_double(double_to_bits(x) & double_to_bits(y)))
DEFINE_ELEMENTWISE(add_bits, bits_to_double(double_to_bits(x) + double_to_bits(y)))
static inline vec vsqrt(vec x) { return (vec){sqrt(x.a), sqrt(x.b)}; }
static inline vec shift_left(vec x, int n) {
    return (vec){bits_to_double(double_to_bits(x.a) << n), bits_to_double(double_to_bits(x.b) << n)};
}
static inline vec shift_right(vec x, int n) {
    return (vec){bits_to_double(double_to_bits(x.a) >> n), bits_to_double(double_to_bits(x.b) >> n)};
}
static inline vec fmadd(vec x, vec y, vec z) { return (vec){x.a * y.a + z.a, x.b * y.b + z.b}; }
static inline double reduce_add(vec v) { return v.a + v.b; }
static inline vec load(const double *p, int n) { return (vec){p[0], n == SIMD_LANES ? p[1] : 0}; }
static inline vec load32(const float *p, int n) { return (vec){p[0], n == SIMD_LANES ? p[1] : 0}; }
static inline void store(double *p, vec v, int n) {
    p[0] = v.a;
    if (n == SIMD_LANES) p[1] = v.b;
}
static inline void store32(float *p, vec v, int n) {
    p[0] = (float)v.a;
    if (n == SIMD_LANES) p[1] = (float)v.b;
}
#endif

#ifdef INTRINSIC
#define broadcast INTRINSIC(set1_pd)
#define add INTRINSIC(add_pd)
#define sub INTRINSIC(sub_pd)
#define mul INTRINSIC(mul_pd)
#define divide INTRINSIC(div_pd)
#define fmadd INTRINSIC(fmadd_pd)
#define vmin INTRINSIC(min_pd)
#define vmax INTRINSIC(max_pd)
#define vsqrt INTRINSIC(sqrt_pd)
#define and_bits INTRINSIC(and_pd)
#define add_bits(x, y) AS_VEC(INTRINSIC(add_epi64)(AS_BITS(x), AS_BITS(y)))
#define shift_left(x, n) AS_VEC(INTRINSIC(slli_epi64)(AS_BITS(x), n))
#define shift_right(x, n) AS_VEC(INTRINSIC(srli_epi64)(AS_BITS(x), n))
#endif

#define broadcast_bits(bits) broadcast(bits_to_double(bits))

/* ---- Loop macros ----
   They take the loop body as an argument and expand it twice, so that the main loop has constant sizes. */

/* Run the body for each vector of an array. It sees `j`, the first index, and `n`, the number of lanes in use. */
#define FOR_EACH_VECTOR(length, ...)                                                                                   \
    do {                                                                                                               \
        ptrdiff_t j = 0;                                                                                               \
        for (; j + SIMD_LANES <= length; j += SIMD_LANES) { const int n = SIMD_LANES; __VA_ARGS__ }                    \
        if (j < length) { const int n = (int)(length - j) & (SIMD_LANES - 1); __VA_ARGS__ }                            \
    } while (0)

#define ROW_GROUP_LOOP(X, SIZE, ...)                                                                                   \
    for (; i + SIZE <= X.n_rows; i += SIZE) {                                                                          \
        enum { group_size = SIZE };                                                                                    \
        const char *row[group_size], *next_row[group_size];                                                            \
        FOR_EACH_ROW {                                                                                                 \
            row[r] = X.rows[i + r];                                                                                    \
            next_row[r] = X.rows[i + r + prefetch_distance < X.n_rows ? i + r + prefetch_distance : i + r];            \
        }                                                                                                              \
        (void)next_row;                                                                                                \
        __VA_ARGS__                                                                                                    \
    }

/* Run the body for groups of four rows, which share each load of the other operand, and then for the remaining rows
   one by one. It sees `i`, the group's first row, `group_size`, `row[r]`, and `next_row[r]`, a later row to prefetch:
   the hardware prefetcher does not predict jumps between rows. */
#define FOR_EACH_ROW_GROUP(X, ...)                                                                                     \
    const ptrdiff_t prefetch_distance = X.n_columns < 128 ? 16 : 4;                                                    \
    ptrdiff_t i = 0;                                                                                                   \
    ROW_GROUP_LOOP(X, 4, __VA_ARGS__)                                                                                  \
    ROW_GROUP_LOOP(X, 1, __VA_ARGS__)

#define FOR_EACH_ROW for (int r = 0; r < group_size; r++)

#define ITEMSIZE(X) (X.is_float32 ? 4 : 8)
#define LOAD_VALUES(is_float32, row, j, n)                                                                             \
    (is_float32 ? load32((const float *)row + j, n) : load((const double *)row + j, n))

/* These need `r` from FOR_EACH_ROW, and `j` and `n` from FOR_EACH_VECTOR. */
#define LOAD_ROW(X) LOAD_VALUES(X.is_float32, row[r], j, n)
#define LOAD_STANDARDIZED_ROW(X, center, scale) mul(sub(LOAD_ROW(X), load(center + j, n)), load(scale + j, n))
#define PREFETCH_NEXT_ROW(X) prefetch(next_row[r] + j * ITEMSIZE(X))

/* Prefetch the part of a row that corresponds to column j. Spreading the prefetches over a loop is much faster than
   issuing them at once, and two streams, one for each half of the row, are faster than one. */
#define PREFETCH_HALVES(row, j, n_columns, itemsize)                                                                   \
    do {                                                                                                               \
        prefetch(row + j * itemsize / 2);                                                                              \
        prefetch(row + (j + n_columns) * itemsize / 2);                                                                \
    } while (0)

/* ---- Dense rows ---- */

static void dot_rows(DenseRows X, const double *coef, double *out) {
    FOR_EACH_ROW_GROUP(X,
        vec sum[group_size];
        FOR_EACH_ROW sum[r] = broadcast(0);
        FOR_EACH_VECTOR(X.n_columns,
            vec weights = load(coef + j, n);
            FOR_EACH_ROW {
                PREFETCH_NEXT_ROW(X);
                sum[r] = fmadd(LOAD_ROW(X), weights, sum[r]);
            }
        );
        FOR_EACH_ROW out[i + r] = reduce_add(sum[r]);
    )
}

/* Loading a vector from ZEROS_THEN_ONES + 8 - k gives k zeros followed by ones. */
static const double ZEROS_THEN_ONES[16] = {[8] = 1, 1, 1, 1, 1, 1, 1, 1};

#define FOR_EACH_TILE_VECTOR(N_VECTORS) for (int v = 0; v < N_VECTORS; v++)
#define TILE_OFFSET(N_VECTORS) (v + 1 < N_VECTORS ? first + v * SIMD_LANES : last)

/* One tile of add_thin_product: four rows by N_VECTORS vectors of scores, from score `first`. The accumulators fill
   the registers, which leaves none for a load mask. So the last vector is moved back to end at n_scores, and `is_new`
   zeroes the lanes in which it overlaps scores that are already covered. */
#define ADD_THIN_TILE(N_VECTORS, n)                                                                                    \
    {                                                                                                                  \
        const ptrdiff_t last =                                                                                         \
            first + N_VECTORS * SIMD_LANES <= n_scores ? first + (N_VECTORS - 1) * SIMD_LANES : n_scores - n;          \
        const vec is_new = load(ZEROS_THEN_ONES + 8 - (first + (N_VECTORS - 1) * SIMD_LANES - last), SIMD_LANES);      \
        vec sum[group_size][N_VECTORS], weights[N_VECTORS];                                                            \
        FOR_EACH_ROW FOR_EACH_TILE_VECTOR(N_VECTORS) sum[r][v] = broadcast(0);                                         \
        for (ptrdiff_t j = 0; j < X.n_columns; j++) {                                                                  \
            FOR_EACH_TILE_VECTOR(N_VECTORS) weights[v] = load(coef + j * n_scores + TILE_OFFSET(N_VECTORS), n);        \
            prefetch(next_group + group_size * j);                                                                     \
            FOR_EACH_ROW FOR_EACH_TILE_VECTOR(N_VECTORS) {                                                             \
                sum[r][v] = fmadd(broadcast(row[r][j * X.column_stride]), weights[v], sum[r][v]);                      \
            }                                                                                                          \
        }                                                                                                              \
        FOR_EACH_TILE_VECTOR(N_VECTORS) FOR_EACH_ROW if (i + r < X.n_rows) {                                           \
            double *target = out + (i + r) * n_scores + TILE_OFFSET(N_VECTORS);                                        \
            store(target, fmadd(sum[r][v], v + 1 < N_VECTORS ? broadcast(1) : is_new, load(target, n)), n);            \
        }                                                                                                              \
    }

static void add_thin_product(StridedMatrix X, const double *coef, ptrdiff_t n_scores, double *out) {
    enum { group_size = 4 };
    for (ptrdiff_t i = 0; i < X.n_rows; i += group_size) {
        const int can_prefetch = X.column_stride == 1 && i + group_size < X.n_rows;
        const double *next_group = X.values + (can_prefetch ? (i + group_size) * X.row_stride : 0);
        const double *row[group_size];
        /* An incomplete last group repeats its first row, whose extra results are not stored. */
        FOR_EACH_ROW row[r] = X.values + (i + r < X.n_rows ? i + r : i) * X.row_stride;
        for (ptrdiff_t first = 0; first < n_scores; first += 3 * SIMD_LANES) {
            if (n_scores < SIMD_LANES) ADD_THIN_TILE(1, ((int)n_scores & (SIMD_LANES - 1)))
            else if (n_scores - first > 2 * SIMD_LANES) ADD_THIN_TILE(3, SIMD_LANES)
            else if (n_scores - first > SIMD_LANES) ADD_THIN_TILE(2, SIMD_LANES)
            else ADD_THIN_TILE(1, SIMD_LANES)
        }
    }
}

static double dot_and_prefetch(const char *values, ptrdiff_t n_columns, int is_float32, const double *coef,
                               const char *next_row) {
    const size_t itemsize = is_float32 ? 4 : 8;
    /* Two accumulators alternate, which hides the latency of the multiply-add. */
    vec newer_sum = broadcast(0);
    vec older_sum = broadcast(0);
    FOR_EACH_VECTOR(n_columns,
        PREFETCH_HALVES(next_row, j, n_columns, itemsize);
        vec sum = fmadd(LOAD_VALUES(is_float32, values, j, n), load(coef + j, n), older_sum);
        older_sum = newer_sum;
        newer_sum = sum;
    );
    return reduce_add(add(newer_sum, older_sum));
}

static void axpy_rows(DenseRows X, const double *factors, double *out) {
    FOR_EACH_ROW_GROUP(X,
        vec factor[group_size];
        FOR_EACH_ROW factor[r] = broadcast(factors[i + r]);
        FOR_EACH_VECTOR(X.n_columns,
            vec sum = load(out + j, n);
            FOR_EACH_ROW {
                PREFETCH_NEXT_ROW(X);
                sum = fmadd(LOAD_ROW(X), factor[r], sum);
            }
            store(out + j, sum, n);
        );
    )
}

static void axpy_short_rows(DenseRows X, const double *factors, double *out) {
    ptrdiff_t start = 0;
    for (; start + 2 * SIMD_LANES <= X.n_columns; start += 2 * SIMD_LANES) {
        vec low = broadcast(0);
        vec high = broadcast(0);
        for (ptrdiff_t i = 0; i < X.n_rows; i++) {
            const double *row = (const double *)X.rows[i] + start;
            low = fmadd(load(row, SIMD_LANES), broadcast(factors[i]), low);
            high = fmadd(load(row + SIMD_LANES, SIMD_LANES), broadcast(factors[i]), high);
        }
        double *target = out + start;
        store(target, fmadd(low, broadcast(1), load(target, SIMD_LANES)), SIMD_LANES);
        store(target + SIMD_LANES, fmadd(high, broadcast(1), load(target + SIMD_LANES, SIMD_LANES)), SIMD_LANES);
    }
    const ptrdiff_t n_remaining = X.n_columns - start;
    FOR_EACH_VECTOR(n_remaining,
        vec sum = broadcast(0);
        for (ptrdiff_t i = 0; i < X.n_rows; i++)
            sum = fmadd(load((const double *)X.rows[i] + start + j, n), broadcast(factors[i]), sum);
        store(out + start + j, fmadd(sum, broadcast(1), load(out + start + j, n)), n);
    );
}

static void add_outer_product(DenseRows X, const double *factors, const double *vector) {
    for (ptrdiff_t i = 0; i < X.n_rows; i++) {
        double *row = (double *)X.rows[i];
        vec factor = broadcast(factors[i]);
        FOR_EACH_VECTOR(X.n_columns, store(row + j, fmadd(load(vector + j, n), factor, load(row + j, n)), n););
    }
}

static void accumulate_moments(DenseRows X, const double *weights, const double *origin, double *sums,
                               double *squares) {
    FOR_EACH_ROW_GROUP(X,
        vec weight[group_size];
        FOR_EACH_ROW weight[r] = broadcast(weights[i + r]);
        FOR_EACH_VECTOR(X.n_columns,
            vec shift = load(origin + j, n);
            vec sum = load(sums + j, n);
            vec sum_of_squares = load(squares + j, n);
            FOR_EACH_ROW {
                vec deviation = sub(LOAD_ROW(X), shift);
                PREFETCH_NEXT_ROW(X);
                sum = fmadd(deviation, weight[r], sum);
                sum_of_squares = fmadd(mul(deviation, weight[r]), deviation, sum_of_squares);
            }
            store(sums + j, sum, n);
            store(squares + j, sum_of_squares, n);
        );
    )
}

static void compute_squared_distances(DenseRows X, const double *center, const double *scale, double *out) {
    FOR_EACH_ROW_GROUP(X,
        vec sum[group_size];
        FOR_EACH_ROW sum[r] = broadcast(0);
        FOR_EACH_VECTOR(X.n_columns,
            FOR_EACH_ROW {
                vec values = LOAD_STANDARDIZED_ROW(X, center, scale);
                PREFETCH_NEXT_ROW(X);
                sum[r] = fmadd(values, values, sum[r]);
            }
        );
        FOR_EACH_ROW out[i + r] = reduce_add(sum[r]);
    )
}

static void compute_squared_norms(DenseRows X, double *out) {
    FOR_EACH_ROW_GROUP(X,
        vec sum[group_size];
        FOR_EACH_ROW sum[r] = broadcast(0);
        FOR_EACH_VECTOR(X.n_columns,
            FOR_EACH_ROW {
                vec values = LOAD_ROW(X);
                PREFETCH_NEXT_ROW(X);
                sum[r] = fmadd(values, values, sum[r]);
            }
        );
        FOR_EACH_ROW out[i + r] = reduce_add(sum[r]);
    )
}

static void copy_rows(DenseRows X, double *out) {
    FOR_EACH_ROW_GROUP(X,
        FOR_EACH_VECTOR(X.n_columns,
            FOR_EACH_ROW {
                PREFETCH_NEXT_ROW(X);
                store(out + (i + r) * X.n_columns + j, LOAD_ROW(X), n);
            }
        );
    )
}

static void standardize_rows(DenseRows X, const double *factors, const double *center, const double *scale, void *out,
                             int out_is_float32) {
    FOR_EACH_ROW_GROUP(X,
        FOR_EACH_VECTOR(X.n_columns,
            FOR_EACH_ROW {
                vec values = mul(LOAD_STANDARDIZED_ROW(X, center, scale), broadcast(factors[i + r]));
                PREFETCH_NEXT_ROW(X);
                if (out_is_float32) store32((float *)out + (i + r) * X.n_columns + j, values, n);
                else store((double *)out + (i + r) * X.n_columns + j, values, n);
            }
        );
    )
}

/* ---- exp and log ----
   The scalar functions use no branches or lookup tables, so the compiler vectorises the loops that call them. */

/* ln(2) in two parts. LN2_HIGH has trailing zero bits, so that its product with an exponent is exact. */
static const double LN2_HIGH = 0x1.62e42feep-1;
static const double LN2_LOW = 0x1.a39ef35793c76p-33;
static const double LOG2_E = 1.4426950408889634;
static const double SQRT2 = 1.4142135623730951;

/* exp(x) for x < 708, as 2^k * exp(r) with |r| <= ln(2) / 2. The result is 0 where it would be subnormal. */
static inline double exp_scalar(double x) {
    /* Adding 1.5 * 2^52 rounds to an integer, and leaves that integer in the low bits of the mantissa. */
    const double rounding_shift = 0x1.8p52;
    double shifted = x * LOG2_E + rounding_shift;
    double k = shifted - rounding_shift;
    double r = x - k * LN2_HIGH - k * LN2_LOW;
    /* The Taylor series to degree 13, by Estrin's scheme. */
    double r2 = r * r;
    double r4 = r2 * r2;
    double low = 1. / 2 + r * (1. / 6) + r2 * (1. / 24 + r * (1. / 120));
    double middle = 1. / 720 + r * (1. / 5040) + r2 * (1. / 40320 + r * (1. / 362880));
    double high = 1. / 3628800 + r * (1. / 39916800) + r2 * (1. / 479001600 + r * (1. / 6227020800));
    double series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
    uint64_t power_of_two = (double_to_bits(shifted) + FLOAT64_EXPONENT_BIAS) << FLOAT64_MANTISSA_BITS;
    return x < -708 ? 0 : series * bits_to_double(power_of_two);
}

/* log((1 + s) / (1 - s)) = 2 * atanh(s) for |s| <= 0.172, by its Taylor series. */
static inline double log_ratio(double s) {
    double z = s * s;
    double z2 = z * z;
    double z4 = z2 * z2;
    double low = 2. / 3 + z * (2. / 5) + z2 * (2. / 7 + z * (2. / 9));
    double middle = 2. / 11 + z * (2. / 13) + z2 * (2. / 15 + z * (2. / 17));
    return 2 * s + s * z * (low + z4 * (middle + z4 * (2. / 19 + z * (2. / 21))));
}

/* Three short loops pipeline much better than one long loop. */
static void compute_log_loss(const double *restrict x, ptrdiff_t count, double *restrict value,
                             double *restrict negative_slope, double *curvature) {
    double *e = curvature; /* holds exp(-|x|) until the last loop overwrites it */
    for (ptrdiff_t i = 0; i < count; i++) e[i] = exp_scalar(-fabs(x[i]));
    for (ptrdiff_t i = 0; value && i < count; i++) {
        /* log(1 + e) = k * ln(2) + log((1 + e) / 2^k), where k brings the argument into log_ratio's range. */
        double k = e[i] > SQRT2 - 1 ? 1 : 0;
        value[i] = log_ratio((e[i] - k) / (e[i] + 2 + k)) + k * (LN2_HIGH + LN2_LOW) - (x[i] < 0 ? x[i] : 0);
    }
    for (ptrdiff_t i = 0; i < count; i++) {
        double larger_probability = 1 / (1 + e[i]);
        double smaller_probability = e[i] * larger_probability;
        negative_slope[i] = x[i] < 0 ? larger_probability : smaller_probability;
        curvature[i] = smaller_probability * larger_probability;
    }
}

static void exp_in_place(double *x, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++) x[i] = exp_scalar(x[i]);
}

static void compute_logs(const double *x, ptrdiff_t count, double *out) {
    for (ptrdiff_t i = 0; i < count; i++) {
        /* Split x into 2^k * mantissa, with sqrt(2) / 2 <= mantissa < sqrt(2). */
        uint64_t bits = double_to_bits(x[i]);
        uint64_t biased_k = (bits + (double_to_bits(1) - double_to_bits(SQRT2 / 2))) >> FLOAT64_MANTISSA_BITS;
        /* Convert through the mantissa of 2^52, since AVX2 cannot convert a 64-bit integer to a double. */
        double k = bits_to_double(double_to_bits(0x1p52) | biased_k) - (0x1p52 + FLOAT64_EXPONENT_BIAS);
        double mantissa = bits_to_double(bits - ((biased_k - FLOAT64_EXPONENT_BIAS) << FLOAT64_MANTISSA_BITS));
        out[i] = k * LN2_HIGH + (log_ratio((mantissa - 1) / (mantissa + 1)) + k * LN2_LOW);
    }
}

/* ---- Online updates ---- */

/* Masks that truncate a float64 to the precision of each packed field. */
#define Z_MASK broadcast_bits(PACKED_Z_MASK)
#define ROOT_MASK broadcast_bits(~(uint64_t)0 << PACKED_ROOT_SHIFT)

typedef struct { vec z, root; } UnpackedWeights;

static inline UnpackedWeights unpack(WeightDecoder decoder, vec stored) {
    /* The left shift discards z, and the right shift inserts the root's sign bit. */
    return decoder.is_packed
               ? (UnpackedWeights){and_bits(stored, Z_MASK), shift_right(shift_left(stored, PACKED_Z_BITS), 1)}
               : (UnpackedWeights){stored, broadcast(0)};
}

static inline vec soft_threshold(WeightDecoder decoder, UnpackedWeights weights) {
    vec clipped = vmin(vmax(weights.z, broadcast(-decoder.l1_threshold)), broadcast(decoder.l1_threshold));
    return sub(weights.z, clipped);
}

static inline vec compute_denominator(WeightDecoder decoder, UnpackedWeights weights) {
    return fmadd(weights.root, broadcast(decoder.root_scale), broadcast(decoder.offset));
}

static inline vec compute_coef(WeightDecoder decoder, UnpackedWeights weights) {
    return divide(soft_threshold(decoder, weights), compute_denominator(decoder, weights));
}

/* condition > 0 ? value : 0 for non-negative operands, without a comparison mask. */
static inline vec select_if_positive(vec condition, vec value) { return vmin(mul(condition, broadcast(1e170)), value); }

static void decode_weights(const WeightDecoder *decoder_pointer, const double *weights, ptrdiff_t count, double *out) {
    const WeightDecoder decoder = *decoder_pointer; /* a local copy cannot alias the output */
    FOR_EACH_VECTOR(count, store(out + j, compute_coef(decoder, unpack(decoder, load(weights + j, n))), n););
}

/* Add the terms of the feature values x to the locals `score` and `sensitivity` of score_stored_weights. */
#define ACCUMULATE_SCORE(x, stored_weights)                                                                            \
    UnpackedWeights weights = unpack(decoder, load(stored_weights, n));                                                \
    vec scaled_x = divide(x, compute_denominator(decoder, weights));                                                   \
    score = fmadd(scaled_x, soft_threshold(decoder, weights), score);                                                  \
    sensitivity = add(sensitivity, vmin(mul(scaled_x, x), broadcast(max_term)))

/* With one score, this and apply_adaptive_update vectorise over the row's values; with several, over the scores. */
static double score_stored_weights(const WeightDecoder *decoder_pointer, const ActiveWeights *row_pointer,
                                   double max_term, double *scores, double *sensitivities) {
    const WeightDecoder decoder = *decoder_pointer;
    const ActiveWeights row = *row_pointer;
    if (row.n_scores == 1) {
        vec score = broadcast(0);
        vec sensitivity = broadcast(0);
        vec n_nonzero = broadcast(0);
        FOR_EACH_VECTOR(row.nnz,
            vec x = load(row.values + j, n);
            PREFETCH_HALVES(row.next_row, j, row.nnz, (size_t)row.next_row_itemsize);
            ACCUMULATE_SCORE(x, row.weights + j);
            n_nonzero = add(n_nonzero, select_if_positive(mul(x, x), broadcast(1)));
        );
        *scores = reduce_add(score);
        *sensitivities = reduce_add(sensitivity);
        return reduce_add(n_nonzero);
    }
    FOR_EACH_VECTOR(row.n_scores,
        vec score = broadcast(0);
        vec sensitivity = broadcast(0);
        for (ptrdiff_t k = 0; k < row.nnz; k++) {
            vec x = broadcast(row.values[k]);
            ACCUMULATE_SCORE(x, row.weights + row.columns[k] * row.n_scores + j);
        }
        store(scores + j, score, n);
        store(sensitivities + j, sensitivity, n);
    );
    return (double)row.nnz;
}

/* Return the packed weights after one update. Each field is rounded stochastically: random bits are added below its
   last mantissa bit, and the sum is truncated. */
static inline vec update_packed_weights(WeightDecoder decoder, AdaptiveUpdate update, vec stored, vec x, vec gradient,
                                        vec step, vec min_root) {
    UnpackedWeights old = unpack(decoder, stored);
    vec multiplier = update.is_normalized ? mul(x, x) : x;
    vec weight_gradient = mul(multiplier, gradient);
    vec z = fmadd(step, x, old.z);
    vec root = vsqrt(fmadd(weight_gradient, weight_gradient, mul(old.root, old.root)));
    root = vmax(mul(multiplier, min_root), root); /* this operand order never returns -0, whose sign would corrupt z */
    root = and_bits(add_bits(root, broadcast_bits(update.dither << 24 >> (64 - PACKED_ROOT_SHIFT))), ROOT_MASK);
    /* z grows with the root, so that the coefficient is preserved. The exception is a normalised root that more than
       doubles: the coefficient was then fitted to much smaller feature values, and it shrinks. */
    vec growth = sub(root, old.root);
    if (update.is_normalized)
        growth = sub(growth, select_if_positive(old.root, vmax(sub(growth, old.root), broadcast(0))));
    z = fmadd(mul(growth, broadcast(decoder.root_scale)), compute_coef(decoder, old), z);
    z = and_bits(add_bits(z, broadcast_bits(update.dither >> PACKED_Z_BITS)), Z_MASK);
    return add_bits(z, shift_right(root, PACKED_ROOT_SHIFT));
}

static void apply_adaptive_update(const WeightDecoder *decoder_pointer, const ActiveWeights *row_pointer,
                                  const AdaptiveUpdate *update_pointer) {
    /* A constant is_packed removes the branch in unpack. */
    const WeightDecoder decoder = {
        decoder_pointer->l1_threshold, decoder_pointer->offset, decoder_pointer->root_scale, .is_packed = 1};
    const ActiveWeights row = *row_pointer;
    const AdaptiveUpdate update = *update_pointer;
    if (row.n_scores == 1) {
        vec gradient = broadcast(*update.gradients);
        vec step = broadcast(*update.steps);
        vec min_root = broadcast(*update.min_roots);
        FOR_EACH_VECTOR(row.nnz,
            vec x = load(row.values + j, n);
            vec stored = load(row.weights + j, n);
            store(row.weights + j, update_packed_weights(decoder, update, stored, x, gradient, step, min_root), n);
        );
        return;
    }
    FOR_EACH_VECTOR(row.n_scores,
        vec gradient = load(update.gradients + j, n);
        vec step = load(update.steps + j, n);
        vec min_root = load(update.min_roots + j, n);
        for (ptrdiff_t k = 0; k < row.nnz; k++) {
            double *weights = row.weights + row.columns[k] * row.n_scores + j;
            vec x = broadcast(row.values[k]);
            store(weights, update_packed_weights(decoder, update, load(weights, n), x, gradient, step, min_root), n);
        }
    );
}

static inline double clip_winnow_weight(double w) { return w < 1e-30 ? 1e-30 : w > 1e30 ? 1e30 : w; }

/* The nested conditional expressions compile to selects, which keeps the last loop vectorised. */
static void apply_winnow_update(double *restrict weights, const double *restrict x, ptrdiff_t count, double factor,
                                double log_factor, int is_balanced) {
    /* Non-negative doubles order like their bits, and compilers vectorise a maximum of integers but not of floats. */
    uint64_t max_bits = double_to_bits(1);
    for (ptrdiff_t j = 0; j < count; j++) {
        uint64_t bits = double_to_bits(fabs(x[j]));
        max_bits = bits > max_bits ? bits : max_bits;
    }
    if (factor == 0) {
        for (ptrdiff_t j = 0; j < count; j++) weights[j] = x[j] == 0 ? weights[j] : 0;
        return;
    }
    const double max_x = bits_to_double(max_bits);
    const double inverse = 1 / factor;
    const double rate = log_factor / max_x;
    for (ptrdiff_t j = 0; j < count; j++) {
        double w = weights[j];
        double sign = is_balanced && w < 0 ? -1 : 1;
        double power = sign * x[j];
        /* A balanced weight is sign * (magnitude - 1 / magnitude), with magnitude >= 1. */
        double magnitude = is_balanced ? (fabs(w) + sqrt(w * w + 4)) / 2 : w;
        /* Binary features are multiplied by exactly `factor` or its inverse. */
        double multiplier = power == max_x ? factor : power == -max_x ? inverse : exp_scalar(rate * power);
        magnitude = clip_winnow_weight(magnitude * multiplier);
        weights[j] = x[j] == 0 ? w : is_balanced ? sign * (magnitude - 1 / magnitude) : w == 0 ? 0 : magnitude;
    }
}

/* ---- Kernel methods and naive Bayes ---- */

static void add_distance_corrections(double x, const double *restrict z, ptrdiff_t count, int is_chi_squared,
                                     double *restrict out) {
    for (ptrdiff_t j = 0; j < count; j++)
        out[j] += is_chi_squared ? -4 * x * z[j] / (x + z[j]) : fabs(x - z[j]) - fabs(x) - fabs(z[j]);
}

/* The indicators are built from vmin and vmax, whose handling of NaN replaces comparison masks. */
static int compute_count_terms(const double *values, ptrdiff_t count, int count_mode, double threshold, double weight,
                               double *out) {
    const vec zero = broadcast(0);
    const vec one = broadcast(1);
    const vec huge = broadcast(1e300);
    const vec weights = broadcast(weight);
    vec minimum = zero;
    vec maximum = zero;
    vec any_nan = zero;
    FOR_EACH_VECTOR(count,
        vec x = load(values + j, n);
        vec positive_part = vmax(x, zero); /* both parts of NaN are 0 */
        vec negative_part = vmin(x, zero);
        vec is_nan = sub(one, vmax(vmin(one, add(mul(x, x), one)), zero));
        /* Two multiplications take even a subnormal excess above 1. */
        vec is_above = vmin(mul(mul(vmax(sub(x, broadcast(threshold)), zero), huge), huge), one);
        minimum = vmin(minimum, negative_part);
        maximum = vmax(maximum, positive_part);
        any_nan = vmax(any_nan, is_nan);
        vec term = count_mode == COUNT_VALUES            ? add(positive_part, negative_part)
                   : count_mode == COUNT_ABOVE_THRESHOLD ? is_above
                                                         : is_nan;
        store(out + j, mul(weights, term), n);
    );
    vec max_magnitude = vmax(maximum, sub(zero, minimum));
    vec invalid = add(vmax(sub(max_magnitude, broadcast(1e30)), zero), any_nan);
    return (reduce_add(minimum) < 0 ? HAS_NEGATIVE : 0) |
           (reduce_add(vmax(sub(maximum, one), zero)) > 0 ? HAS_ABOVE_ONE : 0) |
           (reduce_add(invalid) > 0 ? HAS_NAN_OR_HUGE : 0);
}

/* ---- Dispatch ---- */

#define CONCATENATE(a, b) a##b
#define TABLE_NAME(level) CONCATENATE(simd_kernels_, level)

const SimdKernels TABLE_NAME(SIMD_LEVEL) = {
    .dot_rows = dot_rows,
    .axpy_rows = axpy_rows,
    .axpy_short_rows = axpy_short_rows,
    .add_outer_product = add_outer_product,
    .accumulate_moments = accumulate_moments,
    .compute_squared_distances = compute_squared_distances,
    .standardize_rows = standardize_rows,
    .compute_log_loss = compute_log_loss,
    .exp_in_place = exp_in_place,
    .compute_logs = compute_logs,
    .dot_and_prefetch = dot_and_prefetch,
    .compute_squared_norms = compute_squared_norms,
    .decode_weights = decode_weights,
    .score_stored_weights = score_stored_weights,
    .apply_adaptive_update = apply_adaptive_update,
    .apply_winnow_update = apply_winnow_update,
    .add_distance_corrections = add_distance_corrections,
    .compute_count_terms = compute_count_terms,
    .copy_rows = copy_rows,
    .add_thin_product = SIMD_LANES == 4 ? add_thin_product : NULL,
};

/* Only the baseline build, which runs on any processor, contains the feature detection. */
#ifdef DEFINE_DISPATCHER
#if defined(_M_X64) || defined(__x86_64__)
static const SimdKernels *select_kernels(int level, int has_avx2, int has_avx512) {
    if (level == SIMD_BASELINE) return &simd_kernels_baseline;
    if (level == SIMD_AVX2 && has_avx2) return &simd_kernels_avx2;
    return has_avx512 ? &simd_kernels_avx512 : NULL;
}
#endif

#if defined(_M_X64) && !defined(__GNUC__)
#include <intrin.h>

const SimdKernels *get_simd_kernels(int level) {
    enum { EBX = 1, ECX = 2 };
    enum { FMA_BIT = 12, OSXSAVE_BIT = 27, AVX2_BIT = 5 };
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xe0 }; /* the registers that the operating system saves, in XCR0 */
    const unsigned avx512_features = 0xd0030000; /* F, DQ, CD, BW and VL */
    int leaf1[4], leaf7[4];
    __cpuid(leaf1, 1);
    __cpuidex(leaf7, 7, 0);
    unsigned long long xcr0 = leaf1[ECX] >> OSXSAVE_BIT & 1 ? _xgetbv(0) : 0;
    int has_avx2 = (xcr0 & YMM_STATE) == YMM_STATE && leaf1[ECX] >> FMA_BIT & 1 && leaf7[EBX] >> AVX2_BIT & 1;
    int has_avx512 = has_avx2 && (xcr0 & ZMM_STATE) == ZMM_STATE && (leaf7[EBX] & avx512_features) == avx512_features;
    return select_kernels(level, has_avx2, has_avx512);
}
#elif defined(__x86_64__)
const SimdKernels *get_simd_kernels(int level) {
    int has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    int has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                     __builtin_cpu_supports("avx512vl");
    return select_kernels(level, has_avx2, has_avx512);
}
#else
const SimdKernels *get_simd_kernels(int level) { return level == SIMD_BASELINE ? &simd_kernels_baseline : NULL; }
#endif
#endif
