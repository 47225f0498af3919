/* Builds the kernel descriptions by hand, epilogues included, and evaluates them one element at a
 * time. */
#include "product_case.h"

#include <math.h>
#include <stdlib.h>

#define PARAMETER_OFFSET 3

static int add_buffer(product_case *test, kn_dtype dtype, int64_t count, bool is_read) {
    const int index = test->kernel.buffer_count++;
    test->buffers[index] = (kn_kernel_buffer){dtype, count, is_read, !is_read};
    test->arrays[index] = random_array(dtype, count, 8);
    return index;
}

static int add_instruction(product_case *test, kn_instruction instruction) {
    instruction.type = kn_compute_dtype(test->kernel.product_dtype);
    instruction.level = instruction.op == KN_OP_CONSTANT ? KN_LEVEL_UNIFORM : KN_LEVEL_FULL;
    test->instructions[test->kernel.instruction_count] = instruction;
    return test->kernel.instruction_count++;
}

static void start(product_case *test, kn_kernel_kind kind, kn_dtype dtype, int64_t count) {
    *test = (product_case){.parameters = {PARAMETER_OFFSET}};
    test->kernel = (kn_kernel){.kind = kind,
                               .count = count,
                               .product_dtype = dtype,
                               .instructions = test->instructions,
                               .accesses = test->accesses,
                               .stores = test->stores,
                               .buffers = test->buffers,
                               .access_count = 1};
    test->accesses[0] = (kn_access){1, KN_NO_PARAMETER, 0, {count}, {1}, false};
    add_instruction(test, (kn_instruction){.op = KN_OP_PRODUCT});
}

void free_product_case(product_case *test) {
    for (int i = 0; i < test->kernel.buffer_count; i++) free(test->arrays[i]);
}

static kn_matrix add_matrix(product_case *test, int64_t rows, int64_t columns, bool is_transposed,
                            bool is_dense) {
    const int64_t batches = test->kernel.matmul.batches;
    const int64_t inner = is_dense ? 1 : ONE_OF(1, 1, 1, 1, 1, 2, 0);
    const int64_t lead =
        (is_transposed ? rows : columns) * inner + (is_dense ? 0 : ONE_OF(0, 0, 3, 8));
    const int64_t size = KN_MAX(lead, 1) * (is_transposed ? columns : rows);
    kn_matrix matrix = {.batch = {1, KN_NO_PARAMETER, 0, {batches}, {size}, false},
                        .row_stride = is_transposed ? inner : lead,
                        .column_stride = is_transposed ? lead : inner};
    kn_access *batch = &matrix.batch;
    switch (is_dense ? -1 : random_between(0, 9)) {
    case 0: batch->offset = ONE_OF(1, 2, 8); break;
    case 1: batch->offset_parameter = 0; break;
    case 2: batch->stride[0] = 0; break;
    case 3:
        batch->offset = (rows - 1) * matrix.row_stride;
        matrix.row_stride *= -1;
        break;
    case 4:
        if (batches % 2) break;
        *batch = (kn_access){2, KN_NO_PARAMETER, 0, {2, batches / 2}, {size, 2 * size}, false};
        break;
    default: break;
    }
    matrix.buffer =
        add_buffer(test, test->kernel.product_dtype, batches * size + (is_dense ? 0 : 8), true);
    return matrix;
}

void start_matmul(product_case *test, kn_dtype dtype, int64_t batches, int64_t m, int64_t n,
                  int64_t k, bool is_dense) {
    start(test, KN_KERNEL_MATMUL, dtype, batches * m * n);
    kn_matmul_shape *shape = &test->kernel.matmul;
    *shape = (kn_matmul_shape){.batches = batches, .m = m, .n = n, .k = k};
    shape->a = add_matrix(test, m, k, !is_dense && ONE_OF(0, 1), is_dense);
    shape->b = add_matrix(test, k, n, is_dense || ONE_OF(0, 1), is_dense);
}

static int64_t volume(const int64_t sizes[3]) {
    return sizes[0] * sizes[1] * sizes[2];
}

void start_conv(product_case *test, kn_dtype dtype, kn_kernel_kind kind, kn_conv_shape shape,
                bool is_dense) {
    for (int i = 0; i < 3; i++) {
        const int64_t extra_padding =
            is_dense || shape.input_size[i] == 1 ? 0 : ONE_OF(0, 0, 0, 0, 0, 1);
        const int64_t room = shape.input_size[i] + 2 * shape.padding[i] + extra_padding -
                             (shape.kernel_size[i] - 1) * shape.dilation[i];
        shape.output_size[i] = (room - 1) / shape.stride[i] + 1;
    }
    const int64_t channels = shape.input_channels / shape.groups, taps = volume(shape.kernel_size);
    const bool channels_last = is_dense || ONE_OF(0, 1);
    shape.weight_offset = is_dense ? 0 : ONE_OF(0, 0, 1, 8);
    shape.weight_stride[0] = channels * taps;
    shape.weight_stride[1] = channels_last ? 1 : taps;
    shape.weight_stride[4] = channels_last ? channels : 1;
    for (int i = 3; i >= 2; i--)
        shape.weight_stride[i] = shape.weight_stride[i + 1] * shape.kernel_size[i - 1];
    const int64_t counts[] = {shape.batch * volume(shape.output_size) * shape.output_channels,
                              shape.batch * volume(shape.input_size) * shape.input_channels,
                              shape.output_channels * channels * taps};
    int *const buffers[] = {&shape.output, &shape.input, &shape.weight};
    const int computed = kind == KN_KERNEL_CONV_FORWARD          ? 0
                         : kind == KN_KERNEL_CONV_INPUT_GRADIENT ? 1
                                                                 : 2;
    start(test, kind, dtype, counts[computed]);
    for (int i = 0; i < 3; i++) {
        const int64_t count = counts[i] + (i == 2 ? shape.weight_offset : 0);
        *buffers[i] = i == computed ? -1 : add_buffer(test, dtype, count, true);
    }
    test->kernel.conv = shape;
}

void start_random_conv(product_case *test, kn_dtype dtype, kn_kernel_kind kind) {
    kn_conv_shape shape = {.batch = random_between(1, 3), .groups = ONE_OF(1, 1, 1, 2, 4)};
    shape.input_channels = shape.groups * ONE_OF(1, 3, 8, 16);
    shape.output_channels = shape.groups * ONE_OF(1, 5, 8, 16);
    const int64_t unused = ONE_OF(0, 1, 1, 2);
    for (int i = 0; i < 3; i++) {
        shape.input_size[i] = i < unused ? 1 : random_between(5, 8);
        shape.kernel_size[i] = i < unused ? 1 : random_between(1, 3);
        shape.stride[i] = i < unused ? 1 : ONE_OF(1, 1, 2, 3);
        shape.dilation[i] = i < unused ? 1 : ONE_OF(1, 1, 2);
        shape.padding[i] = i < unused ? 0 : random_between(0, 2);
    }
    start_conv(test, dtype, kind, shape, false);
}

static void add_store(product_case *test, int value) {
    const int buffer = add_buffer(test, test->kernel.product_dtype, test->kernel.count, false);
    test->stores[test->kernel.store_count++] = (kn_store){value, KN_LEVEL_FULL, buffer, 0};
}

static int add_addend(product_case *test, char op) {
    kn_kernel *kernel = &test->kernel;
    const int64_t count = op == '+' ? kernel->count : kernel->matmul.n;
    const int access = op == '+' ? 0 : kernel->access_count++;
    if (op != '+') {
        test->accesses[access] = (kn_access){
            2, KN_NO_PARAMETER, ONE_OF(0, 1), {kernel->count / count, count}, {0, 1}, false};
    }
    const int buffer = add_buffer(test, op == 'B' ? KN_F32 : kernel->product_dtype,
                                  count + test->accesses[access].offset, true);
    return add_instruction(test,
                           (kn_instruction){.op = KN_OP_LOAD, .buffer = buffer, .access = access});
}

void add_epilogue(product_case *test, const char *ops) {
    const kn_dtype dtype = test->kernel.product_dtype;
    int value = 0;
    for (; *ops; ops++) {
        kn_instruction next = {.op = KN_OP_TANH, .operands = {value, -1, -1}, .narrow_to = dtype};
        if (*ops == 's') add_store(test, value);
        if (*ops == 's' || (*ops == 'n' && dtype == kn_compute_dtype(dtype))) continue;
        if (*ops == 'n') {
            next.op = KN_OP_NARROW;
        } else if (*ops == 'r') {
            next.op = KN_OP_MAX;
            next.operands[1] = add_instruction(test, (kn_instruction){.op = KN_OP_CONSTANT});
        } else if (*ops != 't') {
            next.op = KN_OP_ADD;
            next.operands[*ops == '+'] = value;
            next.operands[*ops != '+'] = add_addend(test, *ops);
        }
        value = add_instruction(test, next);
    }
    add_store(test, value);
}

int64_t plain_address(const product_case *test, const kn_access *access, int64_t position) {
    int64_t address = access->offset;
    if (access->offset_parameter != KN_NO_PARAMETER) address += (int64_t)test->parameters[0];
    for (int i = access->rank - 1; i >= 0; i--) {
        address += position % access->size[i] * access->stride[i];
        position /= access->size[i];
    }
    return address;
}

static double load(const product_case *test, int buffer, int64_t address) {
    assert_in_range(address, 0, test->buffers[buffer].count - 1);
    return element_of(test->arrays[buffer], test->buffers[buffer].dtype, address);
}

static double plain_matmul(const product_case *test, int64_t position) {
    const kn_matmul_shape *s = &test->kernel.matmul;
    const int64_t batch = position / s->n / s->m;
    const int64_t a =
        plain_address(test, &s->a.batch, batch) + position / s->n % s->m * s->a.row_stride;
    const int64_t b =
        plain_address(test, &s->b.batch, batch) + position % s->n * s->b.column_stride;
    double sum = 0;
    for (int64_t i = 0; i < s->k; i++) {
        sum += load(test, s->a.buffer, a + i * s->a.column_stride) *
               load(test, s->b.buffer, b + i * s->b.row_stride);
    }
    return sum;
}

/* The input's place that an output's place reads at a tap, or -1; and the tap's weight offset. */
static int64_t input_place(const kn_conv_shape *s, int64_t place, int64_t tap, int64_t *weight) {
    int64_t found = 0, scale = 1;
    *weight = s->weight_offset;
    for (int i = 2; i >= 0; i--) {
        const int64_t step = tap % s->kernel_size[i];
        const int64_t at =
            place % s->output_size[i] * s->stride[i] - s->padding[i] + step * s->dilation[i];
        if (at < 0 || at >= s->input_size[i]) return -1;
        found += at * scale;
        *weight += step * s->weight_stride[2 + i];
        scale *= s->input_size[i];
        place /= s->output_size[i];
        tap /= s->kernel_size[i];
    }
    return found + place * scale;
}

static double plain_conv(const product_case *test, int64_t position) {
    const kn_conv_shape *s = &test->kernel.conv;
    const int64_t ins = s->input_channels / s->groups, outs = s->output_channels / s->groups;
    const int64_t taps = volume(s->kernel_size), places = s->batch * volume(s->output_size);
    double sum = 0;
    for (int64_t i = 0; i < places * taps; i++) {
        const int64_t place = i / taps, tap = i % taps;
        if (s->output < 0 && place != position / s->output_channels) continue;
        if (s->weight < 0 && tap != position / ins % taps) continue;
        int64_t w;
        const int64_t from = input_place(s, place, tap, &w);
        if (from < 0 || (s->input < 0 && from != position / s->input_channels)) continue;
        const int64_t x = from * s->input_channels, y = place * s->output_channels;
        if (s->weight < 0) {
            const int64_t out = position / ins / taps;
            sum += load(test, s->output, y + out) *
                   load(test, s->input, x + out / outs * ins + position % ins);
        }
        for (int64_t in = 0, out = position % s->output_channels; s->output < 0 && in < ins; in++) {
            sum += load(test, s->input, x + out / outs * ins + in) *
                   load(test, s->weight, w + out * s->weight_stride[0] + in * s->weight_stride[1]);
        }
        for (int64_t j = 0, in = position % s->input_channels; s->input < 0 && j < outs; j++) {
            const int64_t out = in / ins * outs + j;
            sum += load(test, s->output, y + out) *
                   load(test, s->weight,
                        w + out * s->weight_stride[0] + in % ins * s->weight_stride[1]);
        }
    }
    return sum;
}

/* With no rounding at all. */
double plain_value(const product_case *test, int instruction, int64_t position) {
    const kn_instruction *it = &test->instructions[instruction];
    if (it->op == KN_OP_PRODUCT)
        return (test->kernel.kind == KN_KERNEL_MATMUL ? plain_matmul : plain_conv)(test, position);
    if (it->op == KN_OP_LOAD)
        return load(test, it->buffer, plain_address(test, &test->accesses[it->access], position));
    const double x = plain_value(test, it->operands[0], position);
    if (it->op == KN_OP_ADD) return x + plain_value(test, it->operands[1], position);
    return it->op == KN_OP_MAX ? fmax(x, 0) : it->op == KN_OP_TANH ? tanh(x) : x;
}
