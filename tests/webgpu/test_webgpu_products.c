/* Matmuls and convolutions against plain loops. The data makes every sum exact. */
#include "rig.h"

#include "base/system/disk_cache.h"
#include "support/default_device.h"

#include <kiln/settings.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The epilogue adds the position, which shows that it ran once and at the right place. */
static void check_product(rig *r, float *expected) {
    const int64_t count = r->kernel.count;
    float *actual = zeros(count);
    const int product =
        rig_add(r, (kn_instruction){.op = KN_OP_PRODUCT, .type = KN_F32, .level = KN_LEVEL_FULL});
    const int position = rig_add(r, (kn_instruction){.op = KN_OP_IOTA,
                                                     .type = KN_I32,
                                                     .level = KN_LEVEL_FULL,
                                                     .access = rig_access(r, strided(count, 1))});
    const int addend = rig_op(r, KN_OP_CAST, KN_F32, position, -1);
    rig_output(r, rig_op(r, KN_OP_ADD, KN_F32, product, addend), KN_F32, actual);
    assert_ok(rig_run(r));
    for (int64_t i = 0; i < count; i++) expected[i] += (float)i;
    assert_same_floats(actual, expected, count);
    test_free(actual);
    test_free(expected);
}

/* With `is_turned`, a is transposed and b's columns run backwards. */
static void check_matmul(gpu_kind gpu, int64_t batches, int64_t m, int64_t n, int64_t k,
                         bool is_turned) {
    rig r;
    rig_start(&r, gpu, KN_KERNEL_MATMUL, batches * m * n);
    float *a = eighths(batches * m * k, 1), *b = eighths(batches * k * n, 2);
    kn_matmul_shape s = {.batches = batches,
                         .m = m,
                         .n = n,
                         .k = k,
                         .a = {0, strided(batches, m * k), k, 1},
                         .b = {1, strided(batches, k * n), n, 1}};
    if (is_turned) {
        s.a = (kn_matrix){0, s.a.batch, 1, m};
        s.b = (kn_matrix){1, s.b.batch, 1, -k};
        s.b.batch.offset = (n - 1) * k;
    }
    r.kernel.matmul = s;
    rig_buffer(&r, KN_F32, batches * m * k, a, NULL);
    rig_buffer(&r, KN_F32, batches * k * n, b, NULL);
    float *expected = zeros(r.kernel.count);
    for (int64_t p = 0; p < r.kernel.count; p++) {
        const float *row = a + p / n / m * m * k + p / n % m * s.a.row_stride;
        const float *column = b + p / n / m * k * n + s.b.batch.offset + p % n * s.b.column_stride;
        for (int64_t i = 0; i < k; i++)
            expected[p] += row[i * s.a.column_stride] * column[i * s.b.row_stride];
    }
    check_product(&r, expected);
    test_free(a);
    test_free(b);
}

static void matmul_matches(void **state) {
    (void)state;
    static const int64_t shapes[][4] = {{1, 70, 67, 33}, {3, 5, 17, 300},  {2, 130, 9, 1},
                                        {1, 1, 1, 5000}, {1, 2, 5, 40000}, {900, 1, 2, 3}};
    for (gpu_kind gpu = 0; gpu < GPU_KIND_COUNT; gpu++) {
        for (size_t i = 0; i < 2 * KN_COUNT_OF(shapes); i++) {
            const int64_t *s = shapes[i / 2];
            check_matmul(gpu, s[0], s[1], s[2], s[3], i % 2);
        }
    }
    for (int i = 0; i < 2; i++) {
        check_matmul(GPU_PLAIN, 1, 1, 515, 520, i);
        check_matmul(GPU_CRAMPED, 1 + i, 131, 259, i ? 13 : 75, i); /* wide tiles */
    }
}

static void a_tuned_matmul_matches_and_is_tuned_once(void **state) {
    (void)state;
    void *device = gpu_of(GPU_TUNED)->device;
    char folder[] = "/tmp/kiln-tuning-XXXXXX";
    assert_non_null(mkdtemp(folder));
    assert_ok(kn_set_cache_dir(folder));
    kn_set_autotune(true);
    const uint64_t start = kn_host_allocations();
    check_matmul(GPU_TUNED, 1, 70, 67, 130, false);
    assert_int_equal(kn_webgpu_pipelines_built(device), 6); /* one for each shape of tile */
    const uint64_t before = kn_host_allocations();
    check_matmul(GPU_TUNED, 1, 71, 67, 130, false);
    assert_true(kn_host_allocations() - before < (before - start) / 4); /* no trials */
    kn_disk_cache_trim(0);
    assert_int_equal(rmdir(folder), 0);
    assert_ok(kn_set_cache_dir(NULL));
}

static void a_new_batch_size_compiles_nothing(void **state) {
    (void)state;
    check_matmul(GPU_PLAIN, 1, 1, 64, 64, false);
    const uint64_t built = kn_webgpu_pipelines_built(gpu_of(GPU_PLAIN)->device);
    assert_true(built > 0);
    for (int64_t m = 2; m <= 200; m += 11) check_matmul(GPU_PLAIN, 1, m, 64, 64, false);
    for (int64_t k = 1; k <= 2000; k *= 3) check_matmul(GPU_PLAIN, 1, 64, 64, k, true);
    assert_int_equal(kn_webgpu_pipelines_built(gpu_of(GPU_PLAIN)->device), built);
}

static int64_t volume(const int64_t size[3]) {
    return size[0] * size[1] * size[2];
}

/* The input pixel of an output pixel and a tap, or -1 in the padding. */
static int64_t input_pixel(const kn_conv_shape *s, int64_t pixel, int64_t tap) {
    int64_t result = 0, step = 1;
    for (int axis = 2; axis >= 0; axis--) {
        const int64_t at = pixel % s->output_size[axis] * s->stride[axis] - s->padding[axis] +
                           tap % s->kernel_size[axis] * s->dilation[axis];
        if (at < 0 || at >= s->input_size[axis]) return -1;
        result += at * step;
        step *= s->input_size[axis];
        pixel /= s->output_size[axis];
        tap /= s->kernel_size[axis];
    }
    return result + pixel * step;
}

enum { OUTPUT, INPUT, WEIGHT };

/* The weight is read as [output][input][taps], and computed as [output][taps][input]. */
static void convolve(const kn_conv_shape *s, int computed, float *const tensors[3]) {
    const int64_t inputs = s->input_channels / s->groups, taps = volume(s->kernel_size);
    for (int64_t y = 0; y < s->batch * volume(s->output_size) * s->output_channels; y++) {
        const int64_t channel = y % s->output_channels;
        const int64_t group = channel / (s->output_channels / s->groups);
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t pixel = input_pixel(s, y / s->output_channels, tap);
            for (int64_t c = 0; pixel >= 0 && c < inputs; c++) {
                const int64_t at[3] = {y, pixel * s->input_channels + group * inputs + c,
                                       computed == WEIGHT ? (channel * taps + tap) * inputs + c
                                                          : (channel * inputs + c) * taps + tap};
                const int a = (computed + 1) % 3, b = (computed + 2) % 3;
                tensors[computed][at[computed]] += tensors[a][at[a]] * tensors[b][at[b]];
            }
        }
    }
}

static void check_conv(gpu_kind gpu, kn_conv_shape s, int computed) {
    const int64_t inputs = s.input_channels / s.groups, taps = volume(s.kernel_size);
    for (int i = 0; i < 3; i++) {
        const int64_t reach = s.dilation[i] * (s.kernel_size[i] - 1) + 1;
        s.output_size[i] = (s.input_size[i] + 2 * s.padding[i] - reach) / s.stride[i] + 1;
    }
    memcpy(s.weight_stride,
           (int64_t[5]){inputs * taps, taps, taps / s.kernel_size[0], s.kernel_size[2], 1},
           sizeof s.weight_stride);
    const int64_t counts[3] = {s.batch * volume(s.output_size) * s.output_channels,
                               s.batch * volume(s.input_size) * s.input_channels,
                               s.output_channels * inputs * taps};
    rig r;
    rig_start(&r, gpu, (kn_kernel_kind)(KN_KERNEL_CONV_FORWARD + computed), counts[computed]);
    float *tensors[3];
    int *const buffers[3] = {&s.output, &s.input, &s.weight};
    for (int i = 0; i < 3; i++) {
        tensors[i] = i == computed ? zeros(counts[i]) : eighths(counts[i], (uint32_t)i);
        *buffers[i] = i == computed ? -1 : rig_buffer(&r, KN_F32, counts[i], tensors[i], NULL);
    }
    r.kernel.conv = s;
    convolve(&s, computed, tensors);
    check_product(&r, tensors[computed]);
    test_free(tensors[(computed + 1) % 3]);
    test_free(tensors[(computed + 2) % 3]);
}

#define CONV(n, g, in, out, ...)                                                                   \
    { .batch = (n), .groups = (g), .input_channels = (in), .output_channels = (out), __VA_ARGS__ }

static void convolutions_match(void **state) {
    (void)state;
    static const kn_conv_shape shapes[] = {
        CONV(3, 1, 8, 16, .input_size = {1, 12, 11}, .kernel_size = {1, 3, 3}, .stride = {1, 1, 1},
             .padding = {0, 1, 0}, .dilation = {1, 1, 1}),
        CONV(2, 2, 10, 14, .input_size = {5, 8, 9}, .kernel_size = {2, 3, 2}, .stride = {2, 1, 3},
             .padding = {1, 2, 0}, .dilation = {1, 2, 3}),
        CONV(2, 6, 6, 6, .input_size = {1, 15, 17}, .kernel_size = {1, 3, 3}, .stride = {1, 1, 2},
             .padding = {0, 1, 1}, .dilation = {1, 1, 1}),
    };
    for (size_t i = 0; i < KN_COUNT_OF(shapes); i++) {
        for (int computed = 0; computed < 3; computed++)
            check_conv((gpu_kind)((i + (size_t)computed) % GPU_KIND_COUNT), shapes[i], computed);
    }
    static const kn_conv_shape fills_wide_tiles =
        CONV(2, 1, 130, 129, .input_size = {1, 9, 9}, .kernel_size = {1, 2, 1}, .stride = {1, 1, 1},
             .padding = {0, 1, 0}, .dilation = {1, 1, 1});
    for (int computed = 0; computed < 3; computed++)
        check_conv(GPU_CRAMPED, fills_wide_tiles, computed);
}

/* The last `axes` are drawn. The padding may be negative, and the stride pass the kernel. */
static kn_conv_shape drawn_conv(uint32_t *seed, int64_t groups, int64_t most_channels, int axes) {
    kn_conv_shape s = {.batch = draw(seed, 1, 2), .groups = groups};
    s.input_channels = groups * draw(seed, 1, most_channels);
    s.output_channels = groups * draw(seed, 1, most_channels);
    for (int i = 0; i < 3; i++) {
        const bool is_used = i >= 3 - axes;
        s.kernel_size[i] = is_used ? draw(seed, 1, i == 2 ? 21 / axes : 3) : 1;
        s.stride[i] = is_used ? draw(seed, 1, 4) : 1;
        s.dilation[i] = is_used ? draw(seed, 1, 3) : 1;
        s.padding[i] = is_used ? draw(seed, -1, 3) : 0;
        const int64_t least = s.dilation[i] * (s.kernel_size[i] - 1) + 1 - 2 * s.padding[i];
        s.input_size[i] = KN_MAX(least, 1) + (is_used ? draw(seed, 0, i == 2 ? 40 / axes : 4) : 0);
    }
    return s;
}

static void check_drawn_convs(uint32_t seed, int64_t most_groups, int64_t most_channels) {
    seed += (uint32_t)number_from_environment("KILN_TEST_SEED", 0);
    for (int i = 0; i < (int)number_from_environment("KILN_TEST_COUNT", 6); i++) {
        const int64_t groups = draw(&seed, most_groups / 2, most_groups);
        const kn_conv_shape s = drawn_conv(&seed, groups, i % 4 ? most_channels : 1, 1 + i % 3);
        for (int computed = 0; computed < 3; computed++)
            check_conv((gpu_kind)((i + computed) % GPU_KIND_COUNT), s, computed);
    }
}

static void depthwise_and_small_groups_match(void **state) {
    (void)state;
    check_drawn_convs(1, 9, 4);
}

static void any_stride_and_dilation_matches(void **state) {
    (void)state;
    check_drawn_convs(2, 2, 14);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_matches),
        cmocka_unit_test(a_new_batch_size_compiles_nothing),
        cmocka_unit_test(convolutions_match),
        cmocka_unit_test(depthwise_and_small_groups_match),
        cmocka_unit_test(any_stride_and_dilation_matches),
        cmocka_unit_test(a_tuned_matmul_matches_and_is_tuned_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
