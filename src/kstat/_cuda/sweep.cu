// The door's reductions on a GPU. _source.py puts the program's constants before this file, and
// the kernel formulas and the program itself at the marker below.
//
// Every sum is a column sum. A warp owns 32 columns and sweeps over rows, 32 at a time; each thread
// holds 4 columns by 8 rows. No atomics are used, so the order of additions is fixed.
typedef long long int64;
typedef real vec;
enum { SQUARED, MANHATTAN, MISMATCH, DOT, OFFSET };
enum { ALL_PAIRS, ROW_BEFORE_COLUMN, ROW_AFTER_COLUMN };
constexpr int TILE = 32, OWN = 4, SWEPT = 8, OWNERS = 4;
constexpr bool SINGLE = sizeof(real) == 4;

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define EACH_PAIR UNROLLED for (int c = 0; c < OWN; c++) UNROLLED for (int r = 0; r < SWEPT; r++)

INLINE vec splat(double x) { return x; }
INLINE vec vabs(vec x) { return fabs(x); }
INLINE vec vmin(vec a, vec b) { return fmin(a, b); }
INLINE vec vdiffer(vec a, vec b) { return a != b; }
INLINE vec vsqrt(vec x) { return sqrt(x); }
INLINE vec vrsqrt(vec x) { return rsqrt(x); }
INLINE vec vlog2_1p(vec x) { return log1p(x) * (real)1.4426950408889634; }
INLINE vec vsinpi(vec x) { return sinpi(fmin(x, (real)0x1p52)); }
INLINE double vexp2(double x) { return exp2(x); }
INLINE float vexp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE vec vpower(vec x, real degree) {
    vec product = x;
    for (int i = 1; i < (int)degree; i++) product *= x;
    return product;
}

// One side's points for one metric, in tiles of 32; _packing.py describes the layouts.
struct Side { const real* exact; const double2* expanded; const double* reach; };
struct Metric { Side rows, columns; const real* weights; int64 features; };
struct Program {
    Metric metrics[METRICS];
    const double* row_weights[SUMS];
    real factors[METRICS], parameters[PARAMETERS];
};
struct Segment { int64 row_start, row_stop, column_start, column_stop, relation, layer; };

// <program>

template <int KIND, bool WEIGHTED> INLINE real accumulate(real total, real a, real b, real weight) {
    const real gap = a - b;
    if (KIND == SQUARED) return total + (WEIGHTED ? gap * weight : gap) * gap;
    if (KIND == MANHATTAN) return total + vabs(gap) * weight;
    if (KIND == MISMATCH) return a != b ? total + weight : total;
    if (KIND == DOT) return total + a * b;
    return total + (a + b) * weight;
}

template <int N> struct alignas(16) Run { real at[N]; };
typedef real Values[OWN][SWEPT];

template <int KIND, int FEATURES, bool WEIGHTED>
INLINE void subtract(const Metric& metric, real factor, int row_tile, int column_tile, Values& out) {
    const int lane = threadIdx.x % 32, d = FEATURES ? FEATURES : metric.features;
    const real* __restrict__ rows = metric.rows.exact + (int64)row_tile * d * TILE + lane % 4 * SWEPT;
    const real* __restrict__ columns = metric.columns.exact + (int64)column_tile * d * TILE + lane / 4 * OWN;
    EACH_PAIR out[c][r] = -0.0f;
    #pragma unroll(FEATURES ? FEATURES : 2)
    for (int k = 0; k < d; k++) {
        const Run<SWEPT> a = *(const Run<SWEPT>*)(rows + k * TILE);
        const Run<OWN> b = *(const Run<OWN>*)(columns + k * TILE);
        const real weight = WEIGHTED ? metric.weights[k] : 1;
        EACH_PAIR out[c][r] = accumulate<KIND, WEIGHTED>(out[c][r], a.at[r], b.at[c], weight);
    }
    if (!WEIGHTED) EACH_PAIR out[c][r] *= factor;
}

// |a|^2 + |b|^2 - 2 a.b, or a.b, on the float64 tensor cores. False where that could break the
// accuracy bound, by the rule of kstat_ext/distances.pxd.
template <int KIND, int FEATURES, bool SMOOTH>
INLINE bool expand(const Metric& metric, int row_tile, int column_tile, Values& out) {
#if __CUDA_ARCH__ >= 900
    const int steps = ((FEATURES ? FEATURES : metric.features) + (KIND == SQUARED ? 2 : 0) + 3) / 4;
    const double2* __restrict__ rows = metric.rows.expanded + (int64)row_tile * steps * 64 + threadIdx.x % 32;
    const double2* __restrict__ columns = metric.columns.expanded + (int64)column_tile * steps * 64 + threadIdx.x % 32;
    double totals[OWN][SWEPT];
    EACH_PAIR totals[c][r] = 0;
    #pragma unroll(FEATURES ? 5 : 2)
    for (int k = 0; k < steps; k++) {
        const double2 a[2] = {__ldg(columns + 64 * k), __ldg(columns + 64 * k + 32)};
        const double2 low = __ldg(rows + 64 * k), high = __ldg(rows + 64 * k + 32);
        const double b[4] = {low.x, low.y, high.x, high.y};
        UNROLLED for (int m = 0; m < 2; m++) UNROLLED for (int n = 0; n < 4; n++)
            asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                : "+d"(totals[2 * m][n]), "+d"(totals[2 * m][4 + n]),
                  "+d"(totals[2 * m + 1][n]), "+d"(totals[2 * m + 1][4 + n])
                : "d"(a[m].x), "d"(a[m].y), "d"(b[n]));
    }
    EACH_PAIR out[c][r] = totals[c][r];
    if (KIND == DOT) return true;
    const double limit = SINGLE ? 1e7 : 128;
    const double row_reach = __ldg(metric.rows.reach + row_tile);
    const double column_reach = __ldg(metric.columns.reach + column_tile);
    const double reach = fmin(row_reach, column_reach);
    if (!(row_reach + column_reach < 1e30)) return false;
    if (SMOOTH && reach <= limit) return true;
    const real least = 2 * reach / limit;
    bool far = true;
    EACH_PAIR far &= out[c][r] >= least;
    return __all_sync(~0u, far);
#else
    return false;
#endif
}

INLINE void fill(const Program& program, int row_tile, int column_tile, Values (&tiles)[METRICS]) {
#define FILL(M, KIND, FEATURES, WEIGHTED, EXPAND, SMOOTH) \
    if (!EXPAND || !expand<KIND, FEATURES, SMOOTH>(program.metrics[M], row_tile, column_tile, tiles[M])) \
        subtract<KIND, EXPAND ? 0 : FEATURES, WEIGHTED>(program.metrics[M], program.factors[M], row_tile, column_tile, tiles[M]);
    EACH_METRIC(FILL)
}

INLINE void outputs_at(const Program& program, const Values (&tiles)[METRICS], int c, int r, real* outputs) {
    real metrics[METRICS];
    UNROLLED for (int m = 0; m < METRICS; m++) metrics[m] = tiles[m][c][r];
    evaluate(metrics, program.parameters, outputs);
}

#if defined(MATRIX)
extern "C" __global__ void run(const __grid_constant__ Program program, int64 n_rows, int64 n_columns, double* out) {
    const int64 across = (n_columns + TILE - 1) / TILE;
    const int lane = threadIdx.x, row_tile = blockIdx.x / across, column_tile = blockIdx.x % across;
    Values tiles[METRICS];
    fill(program, row_tile, column_tile, tiles);
    EACH_PAIR {
        const int64 i = (int64)row_tile * TILE + lane % 4 * SWEPT + r;
        const int64 j = (int64)column_tile * TILE + lane / 4 * OWN + c;
        real outputs[OUTPUTS];
        outputs_at(program, tiles, c, r, outputs);
        if (i < n_rows && j < n_columns)
            UNROLLED for (int o = 0; o < OUTPUTS; o++) out[(o * n_rows + i) * n_columns + j] = outputs[o];
    }
}

#elif defined(PAIRED)
extern "C" __global__ void run(const __grid_constant__ Program program, int64 n, double* out) {
    const int64 i = (int64)blockIdx.x * TILE + threadIdx.x;
    real metrics[METRICS], outputs[OUTPUTS];
#define PAIR(M, KIND, FEATURES, WEIGHTED, EXPAND, SMOOTH) { \
        const Metric& metric = program.metrics[M]; \
        double total = 0; \
        for (int64 k = 0; k < metric.features; k++) { \
            const int64 at = (blockIdx.x * metric.features + k) * TILE + threadIdx.x; \
            total += accumulate<KIND, WEIGHTED>(0, metric.rows.exact[at], metric.columns.exact[at], metric.weights[k]); \
        } \
        metrics[M] = WEIGHTED ? total : total * program.factors[M]; \
    }
    EACH_METRIC(PAIR)
    evaluate(metrics, program.parameters, outputs);
    if (i < n) UNROLLED for (int o = 0; o < OUTPUTS; o++) out[o * n + i] = outputs[o];
}

#else
template <bool EDGE>
INLINE void add_tile(const Program& program, const Values (&tiles)[METRICS], const Segment& segment,
                     int64 row, int64 column, double (&totals)[OWN][SUMS]) {
    UNROLLED for (int c = 0; c < OWN; c++) {
        // Rows of this thread that count, relative to its first.
        int64 first = segment.row_start - row, stop = segment.row_stop - row;
        if (segment.relation == ROW_BEFORE_COLUMN) stop = min(stop, column + c - row);
        if (segment.relation == ROW_AFTER_COLUMN) first = max(first, column + c + 1 - row);
        const int low = max(first, (int64)0), high = min(max(stop, (int64)0), (int64)SWEPT);
        term_type partial[SUMS];
        UNROLLED for (int r = 0; r < SWEPT; r++) {
            real outputs[OUTPUTS];
            term_type terms[SUMS];
            outputs_at(program, tiles, c, r, outputs);
            multiply(outputs, program.row_weights, row + r, terms);
            UNROLLED for (int s = 0; s < SUMS; s++) {
                const term_type term = !EDGE || (low <= r && r < high) ? terms[s] : 0;
                partial[s] = r ? partial[s] + term : term;
            }
        }
        UNROLLED for (int s = 0; s < SUMS; s++) totals[c][s] += partial[s];
    }
}

// out[segment's layer, sum, column] += the sum over the segment's rows.
extern "C" __global__ void __launch_bounds__(32 * OWNERS * SWEEPERS, BLOCKS)
run(const __grid_constant__ Program program, const Segment* segments, int64 n_columns, double* out) {
    const Segment segment = segments[blockIdx.y];
    const int lane = threadIdx.x % 32, owner = threadIdx.x / 32 % OWNERS, sweeper = threadIdx.x / 32 / OWNERS;
    const int64 block_tile = segment.column_start / TILE + (int64)blockIdx.x * OWNERS;
    if (block_tile * TILE >= segment.column_stop) return;
    const int column_tile = block_tile + owner;
    const int64 left = (int64)column_tile * TILE, column = left + lane / 4 * OWN;

    // Row tiles to visit, and among them those that need no mask.
    int64 begin = segment.row_start, end = left < segment.column_stop ? segment.row_stop : 0;
    int64 whole_begin = begin, whole_end = end;
    if (segment.relation == ROW_BEFORE_COLUMN) end = min(end, left + TILE), whole_end = min(end, left);
    if (segment.relation == ROW_AFTER_COLUMN) begin = max(begin, left), whole_begin = max(begin, left + TILE);
    const int stop = (end + TILE - 1) / TILE, whole_start = (whole_begin + TILE - 1) / TILE, whole_stop = whole_end / TILE;

    double totals[OWN][SUMS] = {};
    for (int row_tile = begin / TILE + sweeper; row_tile < stop; row_tile += SWEEPERS) {
        Values tiles[METRICS];
        fill(program, row_tile, column_tile, tiles);
        const int64 row = (int64)row_tile * TILE + lane % 4 * SWEPT;
        if (whole_start <= row_tile && row_tile < whole_stop) add_tile<false>(program, tiles, segment, row, column, totals);
        else add_tile<true>(program, tiles, segments[blockIdx.y], row, column, totals);
    }

    __shared__ double shares[SWEEPERS][OWNERS * TILE];
    UNROLLED for (int s = 0; s < SUMS; s++) {
        UNROLLED for (int c = 0; c < OWN; c++) {
            double total = totals[c][s] + __shfl_xor_sync(~0u, totals[c][s], 1);
            total += __shfl_xor_sync(~0u, total, 2);
            if (lane % 4 == 0) shares[sweeper][owner * TILE + lane / 4 * OWN + c] = total;
        }
        __syncthreads();
        const int64 j = block_tile * TILE + threadIdx.x;
        if (sweeper == 0 && segment.column_start <= j && j < segment.column_stop) {
            double total = 0;
            UNROLLED for (int w = 0; w < SWEEPERS; w++) total += shares[w][threadIdx.x];
            out[(segment.layer * SUMS + s) * n_columns + j] += total;
        }
        __syncthreads();
    }
}

// out[line, group] = the sum of lines[line, edges[group]:edges[group + 1]].
extern "C" __global__ void fold(const double* lines, int64 n_columns, const int64* edges, double* out) {
    __shared__ double shares[1024];
    double total = 0;
    for (int64 j = edges[blockIdx.x] + threadIdx.x; j < edges[blockIdx.x + 1]; j += blockDim.x)
        total += lines[blockIdx.y * n_columns + j];
    shares[threadIdx.x] = total;
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) shares[threadIdx.x] += shares[threadIdx.x + half];
    }
    if (threadIdx.x == 0) out[(int64)blockIdx.y * gridDim.x + blockIdx.x] = shares[0];
}
#endif
