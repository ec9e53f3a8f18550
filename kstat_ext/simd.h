/* The vector type and the few primitives that Cython cannot spell. The build compiles it once
 * per instruction set and precision (-DKSTAT_SINGLE); -DKSTAT_ONE_LANE needs no vector types.
 * `vec` holds LANES reals; `wide` holds WIDE_LANES doubles, for sums. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef KSTAT_SINGLE
typedef float real;
typedef uint32_t word;
#define BY_PRECISION(for_double, for_float) for_float
#else
typedef double real;
typedef uint64_t word;
#define BY_PRECISION(for_double, for_float) for_double
#endif
#define MANTISSA BY_PRECISION(52, 23)
#define BIAS BY_PRECISION(1023, 127)

/* The register block is BLOCK_ROWS x BLOCK_VECS accumulators. */
#if defined(KSTAT_ONE_LANE) || !(defined(__GNUC__) || defined(__clang__))
typedef real vec;
typedef word bits;
typedef double wide;
enum { BLOCK_ROWS = 3, BLOCK_VECS = 4 };
#define MASK(condition) ((bits)0 - (bits)(condition))
#define VECTOR_FUNCTION static __inline
VECTOR_FUNCTION wide widen(const real *p) { return *p; }
#else
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
enum { BLOCK_ROWS = 6, BLOCK_VECS = 4 };
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
enum { BLOCK_ROWS = 6, BLOCK_VECS = 2 };
#else
#define VECTOR_BYTES 16
enum { BLOCK_ROWS = 4, BLOCK_VECS = 2 };
#endif
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef word bits __attribute__((vector_size(VECTOR_BYTES)));
typedef double wide __attribute__((vector_size(VECTOR_BYTES)));
#define MASK(condition) ((bits)(condition))
#define VECTOR_FUNCTION static inline __attribute__((always_inline))
#if VECTOR_BYTES > 16
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif
VECTOR_FUNCTION wide widen(const real *p) {
#if defined(KSTAT_SINGLE) && VECTOR_BYTES == 64 /* GCC 12 splits the generic conversion in two */
    return _mm512_cvtps_pd(_mm256_loadu_ps(p));
#elif defined(KSTAT_SINGLE) && VECTOR_BYTES == 32
    return _mm256_cvtps_pd(_mm_loadu_ps(p));
#else
    real narrow __attribute__((vector_size(VECTOR_BYTES / 8 * sizeof(real))));
    memcpy(&narrow, p, sizeof narrow);
    return __builtin_convertvector(narrow, wide);
#endif
}
#endif
enum { LANES = sizeof(vec) / sizeof(real), WIDE_LANES = sizeof(wide) / sizeof(double) };

VECTOR_FUNCTION vec splat(real x) { vec zero = {0}; return x - zero; }
VECTOR_FUNCTION vec load(const real *p) { vec v; memcpy(&v, p, sizeof v); return v; }
VECTOR_FUNCTION void store(real *p, vec v) { memcpy(p, &v, sizeof v); }
VECTOR_FUNCTION wide splat_wide(double x) { wide zero = {0}; return x - zero; }
VECTOR_FUNCTION wide load_wide(const double *p) { wide v; memcpy(&v, p, sizeof v); return v; }
VECTOR_FUNCTION void store_wide(double *p, wide v) { memcpy(p, &v, sizeof v); }
VECTOR_FUNCTION bits to_bits(vec v) { bits b; memcpy(&b, &v, sizeof b); return b; }
VECTOR_FUNCTION vec from_bits(bits b) { vec v; memcpy(&v, &b, sizeof v); return v; }
VECTOR_FUNCTION vec pick(bits mask, vec a, vec b) { return from_bits((mask & to_bits(a)) | (~mask & to_bits(b))); }
VECTOR_FUNCTION vec vabs(vec x) { return from_bits(to_bits(x) & ((word)-1 >> 1)); }
#if VECTOR_BYTES == 32
VECTOR_FUNCTION vec vmin(vec a, vec b) { return BY_PRECISION(_mm256_min_pd, _mm256_min_ps)(a, b); }
#else
VECTOR_FUNCTION vec vmin(vec a, vec b) { return pick(MASK(a < b), a, b); }
#endif
VECTOR_FUNCTION vec vdiffer(vec a, vec b) { return from_bits(MASK(a != b) & to_bits(splat(1))); }
VECTOR_FUNCTION vec vsign(vec x) { return from_bits(to_bits(vdiffer(x, splat(0))) | (to_bits(x) ^ to_bits(vabs(x)))); }

VECTOR_FUNCTION vec horner(vec x, const double *highest_first, int count) {
    vec p = splat((real)highest_first[0]);
    for (int i = 1; i < count; i++) p = p * x + splat((real)highest_first[i]);
    return p;
}
#define POLYNOMIAL(x, ...) \
    horner(x, (const double[]){__VA_ARGS__}, sizeof((const double[]){__VA_ARGS__}) / sizeof(double))

/* 2^x for x <= 1, to 4e-14 (float: 2e-7). Exactly 1 at 0, and exactly 0 below -511 (-62) so that
 * the product of two values is never subnormal. Adding `shift` rounds x into the low bits. */
VECTOR_FUNCTION vec vexp2(vec x) {
#if VECTOR_BYTES == 64 && !defined(KSTAT_SINGLE)
    const vec shift = splat(0x1.8p48), rounded = x + shift, f = x - (rounded - shift);
    const vec low = {1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
                     1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927};
    const vec sixteenth = _mm512_permutex2var_pd(low, (__m512i)rounded, low * 1.4142135623730951);
    const vec p = sixteenth * POLYNOMIAL(f, 0.0013333744338239965, 0.009618317140580765,
        0.05550410866027587, 0.24022650691319414, 0.6931471805599453, 1);
    return _mm512_maskz_scalef_pd(_mm512_cmp_pd_mask(rounded, shift - 511, _CMP_GT_OQ), p, rounded - shift);
#else
    const vec shift = splat(BY_PRECISION(0x1.8p52, 0x1.8p23f)), rounded = x + shift, f = x - (rounded - shift);
#ifdef KSTAT_SINGLE
    const vec p = POLYNOMIAL(f, 0.0013381302537320797, 0.009666368515385448, 0.05550381013796457,
        0.2402234903802036, 0.6931471805599453, 1);
#else
    const vec p = POLYNOMIAL(f, 1.0203121063391729e-07, 1.3255224878668817e-06, 1.525268684626772e-05,
        0.00015403455852453838, 0.0013333558179043112, 0.009618129159402558, 0.055504108664760424,
        0.2402265069581299, 0.6931471805599453, 1);
#endif
    const bits in_range = MASK(rounded > shift - splat(BY_PRECISION(511, 62)));
    return from_bits((to_bits(p) + (to_bits(rounded) << MANTISSA)) & in_range);
#endif
}

/* log2(1 + x) for finite x >= 0, accurate also where 1 + x rounds. */
VECTOR_FUNCTION vec vlog2_1p(vec x) {
    const vec one = splat(1), sum = one + x, shift = splat(BY_PRECISION(0x1p52, 0x1p23f));
    const bits biased = (to_bits(sum) + (to_bits(one) - to_bits(splat((real)0.7071067811865476)))) >> MANTISSA;
    const vec exponent = from_bits(biased | to_bits(shift)) - (shift + splat(BIAS));
    const vec m = from_bits(to_bits(sum) - ((biased - BIAS) << MANTISSA));
    const vec s = pick(MASK(exponent == splat(0)), x, m - one) / (m + one);
#ifdef KSTAT_SINGLE
    return exponent + s * POLYNOMIAL(s * s, 0.4317607218145981, 0.5767136031224418, 0.9617988527702259, 2.8853900797862373);
#else
    return exponent + s * POLYNOMIAL(s * s, 0.24296332611259117, 0.26144042332141254, 0.32061650335968256,
        0.41219840046505485, 0.5770780172560378, 0.9617966939243131, 2.885390081777927);
#endif
}

/* sin(pi x) for x >= 0, to a relative 1e-15 (float: 2e-7), so exactly 0 at the integers. */
VECTOR_FUNCTION vec vsinpi(vec x) {
    const vec shift = splat(BY_PRECISION(0x1p52, 0x1p23f)), bounded = vmin(x, shift);
    const vec rounded = bounded + shift, f = bounded - (rounded - shift);
#ifdef KSTAT_SINGLE
    const vec p = POLYNOMIAL(f * f, 0.07853971500294972, -0.5987048583349611, 2.550136131421791,
        -5.167712562123756, 3.141592653589793);
#else
    const vec p = POLYNOMIAL(f * f, -2.123011183737506e-05, 0.0004660684327654133, -0.007370391091691808,
        0.08214588312853084, -0.5992645291757933, 2.5501640398750807, -5.167712780049964, 3.141592653589793);
#endif
    return from_bits(to_bits(f * p) ^ (to_bits(rounded) << BY_PRECISION(63, 31)));
}

/* 1/sqrt(x), finite at 0: a guess and series steps, which pipeline where sqrt and divide do not. */
VECTOR_FUNCTION vec vrsqrt(vec x) {
    vec y = from_bits((word)BY_PRECISION(0x5FE6EB50C7B537A9, 0x5F375A86) - (to_bits(x) >> 1));
    vec error = splat(1) - x * y * y;
    y = y + y * error * POLYNOMIAL(error, 0.3125, 0.375, 0.5);
    error = splat(1) - x * y * y;
    return y + y * error * BY_PRECISION(POLYNOMIAL(error, 0.3125, 0.375, 0.5), splat(0.5));
}

VECTOR_FUNCTION vec vsqrt(vec x) {
#if VECTOR_BYTES == 64 /* where the square-root unit is narrower than the vector */
    return x * vrsqrt(x);
#else
    real lanes[LANES];
    store(lanes, x);
    for (int i = 0; i < LANES; i++) lanes[i] = BY_PRECISION(sqrt, sqrtf)(lanes[i]);
    return load(lanes);
#endif
}

/* All lanes of `degrees` are one whole number. */
VECTOR_FUNCTION vec vpower(vec x, vec degrees) {
    real degree;
    memcpy(&degree, &degrees, sizeof degree);
    vec product = x * x;
    if (degree < 4) return degree == 2 ? product : degree == 3 ? product * x : degree == 1 ? x : splat(1);
    for (int i = 2; i < (int)degree; i++) product = product * x;
    return product;
}

/* Products of small integers. `idot` adds to each 32-bit lane the products of the factors packed
 * in it. VNNI needs one unsigned side, so columns are stored with COLUMN_BIAS added. */
#ifdef VECTOR_BYTES
typedef uint32_t ints __attribute__((vector_size(VECTOR_BYTES)));
#else
typedef uint32_t ints;
#endif
#if VECTOR_BYTES == 64 && defined(__AVX512VNNI__)
#define IDOT(total, row, columns) _mm512_dpbusd_epi32((__m512i)total, (__m512i)columns, (__m512i)row)
enum { FACTOR_BYTES = 1, COLUMN_BIAS = 128 };
#elif VECTOR_BYTES == 32 && defined(__AVXVNNI__)
#define IDOT(total, row, columns) _mm256_dpbusd_avx_epi32((__m256i)total, (__m256i)columns, (__m256i)row)
enum { FACTOR_BYTES = 1, COLUMN_BIAS = 128 };
#elif VECTOR_BYTES == 16 && defined(__ARM_FEATURE_DOTPROD)
#define IDOT(total, row, columns) vdotq_s32((int32x4_t)total, (int8x16_t)columns, (int8x16_t)row)
enum { FACTOR_BYTES = 1, COLUMN_BIAS = 0 };
#else
#if VECTOR_BYTES == 64 && defined(__AVX512BW__)
#define IDOT(total, row, columns) (total + (ints)_mm512_madd_epi16((__m512i)columns, (__m512i)row))
#elif VECTOR_BYTES == 32
#define IDOT(total, row, columns) (total + (ints)_mm256_madd_epi16((__m256i)columns, (__m256i)row))
#elif VECTOR_BYTES == 16 && defined(__SSE2__)
#define IDOT(total, row, columns) (total + (ints)_mm_madd_epi16((__m128i)columns, (__m128i)row))
#endif
enum { FACTOR_BYTES = 2, COLUMN_BIAS = 0 };
#endif
#ifdef IDOT
enum { HAS_IDOT = 1 };
#else /* floats are as fast, so nothing calls it */
enum { HAS_IDOT = 0 };
#define IDOT(total, row, columns) total
#endif
/* Two vectors of columns against INTEGER_ROWS rows, which fills 16 or 32 registers. */
enum { INTEGER_LANES = sizeof(ints) / 4, INTEGER_ROWS = sizeof(ints) == 64 ? 12 : 6 };

VECTOR_FUNCTION ints splat_ints(uint32_t x) { ints zero = {0}; return x + zero; }
VECTOR_FUNCTION ints load_ints(const uint32_t *p) { ints v; memcpy(&v, p, sizeof v); return v; }
VECTOR_FUNCTION void store_ints(uint32_t *p, ints v) { memcpy(p, &v, sizeof v); }
VECTOR_FUNCTION ints idot(ints total, ints row, ints columns) {
    total = (ints)IDOT(total, row, columns);
#if defined(VECTOR_BYTES) && defined(__x86_64__) && !defined(KSTAT_EMULATED)
    __asm__("" : "+v"(total)); /* or compilers delay the sums, and spill the products */
#endif
    return total;
}
