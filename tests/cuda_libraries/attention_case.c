/* Builds an attention claim and its gradient's with the strides that a case asks for, and works out
 * the expected values row by row. */
#include "attention_case.h"

#include <math.h>
#include <stdlib.h>

enum { Q, K, V, Y, LSE, DY, BIAS, KEPT, DQ, DK, DV, TENSOR_COUNT };
static const char *const names[] = {"q",    "k",    "v",  "y",  "lse", "dy",
                                    "bias", "kept", "dq", "dk", "dv"};

static int64_t parameter_of(const attention_case *test) {
    return test->layout == SHIFTED ? 23 : 24;
}

typedef struct tensor {
    kn_claim_tensor claimed;
    int64_t count, start;
    void *data;
    double *expected; /* row-major; of an input, its values */
} tensor;

static int64_t address_of(const tensor *t, int b, int h, int row, int column) {
    const kn_claim_tensor *c = &t->claimed;
    return t->start + b * c->strides[0] + h * c->strides[1] + row * c->strides[2] +
           column * c->strides[3];
}

static double at(const tensor *t, int b, int h, int row, int column) {
    return element_of(t->data, t->claimed.dtype, address_of(t, b, h, row, column));
}

static double *expected_row(const tensor *t, int b, int h, int row) {
    const int64_t *dims = t->claimed.dims;
    return t->expected + ((b * dims[1] + h) * dims[2] + row) * dims[3];
}

static tensor make_tensor(const attention_case *test, int role) {
    const bool is_key = role == K || role == V || role == DK || role == DV;
    const bool is_value = role == V || role == Y || role == DY || role == DV;
    const bool is_output = role == Y || role == LSE || role >= DQ;
    const int width = is_value ? test->value_width : test->key_width;
    kn_claim_tensor c = {
        .offset_parameter = KN_NO_PARAMETER,
        .dtype = role == LSE || (role == BIAS && test->bias == F32_BIAS) ? KN_F32 : test->dtype,
        .rank = role == LSE ? 3 : 4,
        .dims = {test->batches, is_key ? test->groups : test->heads,
                 is_key ? test->keys : test->queries,
                 role == LSE    ? 1
                 : role == BIAS ? test->keys
                 : role == KEPT ? kn_ceil_div(test->keys, KN_KEYS_IN_WORD)
                                : width}};
    static const int innermost_first[][4] = {
        {3, 2, 1, 0}, {3, 1, 2, 0}, {2, 3, 0, 1}, {3, 1, 2, 0}, {3, 2, 1, 0}};
    const int *order = innermost_first[test->layout == AWKWARD && role % 2 ? DENSE : test->layout];
    int64_t count = 1;
    for (int i = 0; i < 4; i++) {
        c.strides[order[i]] = c.dims[order[i]] > 1 ? count : 0;
        count *= c.dims[order[i]];
    }
    if (!is_output && (test->layout == HEADS_INSIDE || test->layout == SHIFTED)) {
        c.offset_parameter = 0;
        count += parameter_of(test);
    } else if (!is_output && test->layout == AWKWARD) {
        c.offset = 1 + (c.dims[2] - 1) * c.strides[2];
        c.strides[2] *= -1;
        if (role == BIAS || role == DY) c.strides[1] = 0;
        count++;
    }
    if ((role == K || role == V) && test->layout == BROADCAST) c.strides[0] = 0;
    if (role == BIAS && test->shares_bias) c.strides[2] = 0;
    void *data = random_array(role == KEPT ? KN_F32 : c.dtype, count, 1000);
    if (role == KEPT) c.dtype = KN_I32;
    for (int64_t i = 0; role == KEPT && i < 2 * count; i++)
        ((uint16_t *)data)[i] = (uint16_t)random_between(0, UINT16_MAX);
    const int64_t start =
        c.offset + (c.offset_parameter == KN_NO_PARAMETER ? 0 : parameter_of(test));
    return (tensor){c, count, start, data, test_calloc((size_t)count, sizeof(double))};
}

static void read_values(const tensor *t) {
    const int64_t *dims = t->claimed.dims;
    for (int i = 0; i < dims[0] * dims[1] * dims[2] * dims[3]; i++) {
        const int head = i / dims[3] / dims[2];
        t->expected[i] = at(t, head / dims[1], head % dims[1], i / dims[3] % dims[2], i % dims[3]);
    }
}

static double dot(const tensor *a, int b, int h, int row, const tensor *other, int g, int key) {
    const double *left = expected_row(a, b, h, row), *right = expected_row(other, b, g, key);
    double sum = 0;
    for (int i = 0; i < a->claimed.dims[3]; i++) sum += left[i] * right[i];
    return sum;
}

static void add_row(double *sums, double factor, const double *row, int width) {
    for (int i = 0; i < width; i++) sums[i] += factor * row[i];
}

static double dropout_factor(const attention_case *test, const tensor *kept, int b, int h, int row,
                             int key) {
    const uint32_t word = ((uint32_t *)kept->data)[address_of(kept, b, h, row, key / 32)];
    return test->dropout == 0 ? 1 : (word >> key % 32 & 1) / (1 - test->dropout);
}

static void expect_row(const attention_case *test, const tensor *t, double scale, int b, int h,
                       int row) {
    const int g = h / (test->heads / test->groups);
    const int window = test->window ? test->window : test->queries + test->keys;
    const int first = KN_MAX(row - window + 1, 0),
              keys = KN_MIN(test->keys, row + (test->is_causal ? 1 : window));
    const double first_bias = test->bias ? at(&t[BIAS], b, h, row, 0) : 0;
    const double sunk = isfinite(first_bias) && first_bias < -1 ? first_bias : NAN;
    double weights[keys], slopes[keys], cap_slopes[keys], total = 0, mean_slope = 0;
    for (int key = first; key < keys; key++) {
        const double bias = test->bias ? at(&t[BIAS], b, h, row, key) : 0;
        double score = scale * dot(&t[Q], b, h, row, &t[K], g, key);
        cap_slopes[key] = test->softcap > 0 ? pow(cosh(score / test->softcap), -2) : 1;
        if (test->softcap > 0) score = test->softcap * tanh(score / test->softcap);
        /* In an f32, such a bias leaves nothing of the product. */
        weights[key] = bias == sunk ? 1 : exp(score + bias);
        slopes[key] =
            dot(&t[DY], b, h, row, &t[V], g, key) * dropout_factor(test, &t[KEPT], b, h, row, key);
        total += weights[key];
        mean_slope += weights[key] * slopes[key];
    }
    *expected_row(&t[LSE], b, h, row) =
        total > 0 ? log(total) + (isnan(sunk) ? 0 : sunk) : INFINITY;
    for (int key = first; total > 0 && key < keys; key++) {
        const double weight = weights[key] / total;
        const double slope = scale * cap_slopes[key] * weight * (slopes[key] - mean_slope / total);
        const double left = weight * dropout_factor(test, &t[KEPT], b, h, row, key);
        add_row(expected_row(&t[Y], b, h, row), left, expected_row(&t[V], b, g, key),
                test->value_width);
        add_row(expected_row(&t[DV], b, g, key), left, expected_row(&t[DY], b, h, row),
                test->value_width);
        add_row(expected_row(&t[DQ], b, h, row), slope, expected_row(&t[K], b, g, key),
                test->key_width);
        add_row(expected_row(&t[DK], b, g, key), slope, expected_row(&t[Q], b, h, row),
                test->key_width);
    }
}

static void compare(const attention_case *test, const tensor *t, int role) {
    const int64_t *dims = t->claimed.dims;
    const bool is_exact = test->dtype == KN_F32 && !test->allows_tf32;
    const double tolerance = is_exact ? 2e-5 : test->dtype == KN_BF16 && role != LSE ? 3e-2 : 6e-3;
    /* Where few keys carry the weight of many queries, the queries' rounding errors add up. */
    const double weight = (double)test->queries * test->heads / test->groups / test->keys;
    const double growth = role == DK || role == DV ? fmax(1, sqrt(weight) / 2) : 1;
    for (int i = 0; i < dims[0] * dims[1] * dims[2] * dims[3]; i++) {
        const int column = i % dims[3], row = i / dims[3] % dims[2], head = i / dims[3] / dims[2];
        const double actual = at(t, head / dims[1], head % dims[1], row, column);
        if (is_close(actual, t->expected[i], tolerance * growth)) continue;
        fail_msg("%s attention of %d by %d, widths %d and %d: %s[%d, %d, %d] is %g, not %g",
                 kn_dtype_name(test->dtype), test->queries, test->keys, test->key_width,
                 test->value_width, names[role], head, row, column, actual, t->expected[i]);
    }
}

/* `roles` lists the inputs, and then the outputs. */
static void check_claim(const attention_case *test, const tensor *tensors, kn_claim claim,
                        const int *roles, int count, attention_runner *run) {
    kn_kernel_buffer buffers[TENSOR_COUNT];
    void *arrays[TENSOR_COUNT];
    kn_kernel kernel = {.kind = KN_KERNEL_CLAIM, .claim = &claim, .buffers = buffers};
    for (int i = 0; i < count; i++) {
        if ((roles[i] == BIAS && !test->bias) || (roles[i] == KEPT && test->dropout == 0)) continue;
        const tensor *t = &tensors[roles[i]];
        const bool is_read = i < count - claim.output_count;
        const int next = kernel.buffer_count++;
        claim.input_count += is_read;
        claim.tensors[next] = t->claimed;
        claim.tensors[next].buffer = next;
        buffers[next] = (kn_kernel_buffer){t->claimed.dtype, t->count, is_read, !is_read};
        arrays[next] = t->data;
    }
    run(&kernel, test->allows_tf32, arrays, (const uint64_t[]){(uint64_t)parameter_of(test)});
    for (int i = count - claim.output_count; i < count; i++)
        compare(test, &tensors[roles[i]], roles[i]);
}

void check_attention(attention_case test, attention_runner *run) {
    tensor tensors[TENSOR_COUNT];
    for (int role = 0; role < TENSOR_COUNT; role++) tensors[role] = make_tensor(&test, role);
    const tensor *bias = &tensors[BIAS];
    for (int64_t i = 0; i < bias->count; i += 5)
        set_element(bias->data, bias->claimed.dtype, i, -INFINITY);
    for (int key = 0; !test.shares_bias && key < test.keys; key++)
        set_element(bias->data, bias->claimed.dtype, address_of(bias, 0, 0, test.queries / 2, key),
                    -INFINITY);
    for (int key = 0; !test.shares_bias && test.queries > 1 && key < test.keys; key++)
        set_element(bias->data, bias->claimed.dtype,
                    address_of(bias, 0, 0, test.queries > 2 ? test.queries - 1 : 0, key), -1e9);
    for (int role = Q; role <= V; role++) read_values(&tensors[role]);
    read_values(&tensors[DY]);
    /* Large enough that a few keys carry each row, so that one lost key shows. */
    const double scale = (test.layout == AWKWARD ? -6 : 6) / sqrt(test.key_width);
    for (int head = 0; head < test.batches * test.heads; head++) {
        for (int row = 0; row < test.queries; row++)
            expect_row(&test, tensors, scale, head / test.heads, head % test.heads, row);
    }
    kn_claim claim = {.kind = KN_CLAIM_ATTENTION,
                      .output_count = 2,
                      .setting_count = KN_ATTENTION_SETTING_COUNT,
                      .settings = {scale, test.is_causal, test.dropout, test.window, test.softcap}};
    check_claim(&test, tensors, claim, (const int[]){Q, K, V, BIAS, KEPT, Y, LSE}, 7, run);
    claim.kind = KN_CLAIM_ATTENTION_GRADIENT;
    claim.output_count = 3;
    check_claim(&test, tensors, claim, (const int[]){Q, K, V, Y, LSE, DY, BIAS, KEPT, DQ, DK, DV},
                11, run);
    for (int role = 0; role < TENSOR_COUNT; role++) {
        free(tensors[role].data);
        test_free(tensors[role].expected);
    }
}
