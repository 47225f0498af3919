/* The tables of scalar ops and of kinds of kernel, which code asks so that it never relies on an
 * order; and a kernel's size and copies. */
#include "kernel/kernel.h"

#include "base/memory.h"
#include "kernel/backend.h"

const kn_op_row kn_ops[KN_OP_COUNT] = {
    [KN_OP_NEG] = {"neg", 1, .is_elementwise = true},
    [KN_OP_ABS] = {"abs", 1, .is_elementwise = true},
    [KN_OP_SQRT] = {"sqrt", 1, .is_elementwise = true},
    [KN_OP_EXP] = {"exp", 1, .is_elementwise = true, .is_transcendental = true},
    [KN_OP_EXPM1] = {"expm1", 1, .is_elementwise = true, .is_transcendental = true},
    [KN_OP_LOG] = {"log", 1, .is_elementwise = true, .is_transcendental = true},
    [KN_OP_LOG1P] = {"log1p", 1, .is_elementwise = true, .is_transcendental = true},
    [KN_OP_SIN] = {"sin", 1, .is_elementwise = true, .is_transcendental = true},
    [KN_OP_COS] = {"cos", 1, .is_elementwise = true, .is_transcendental = true},
    [KN_OP_TANH] = {"tanh", 1, .is_elementwise = true, .is_transcendental = true},
    [KN_OP_SIGMOID] = {"sigmoid", 1, .is_elementwise = true, .is_transcendental = true},
    [KN_OP_ERF] = {"erf", 1, .is_elementwise = true, .is_transcendental = true},
    [KN_OP_FLOOR] = {"floor", 1, .is_elementwise = true},
    [KN_OP_ROUND] = {"round", 1, .is_elementwise = true},
    [KN_OP_CAST] = {"cast", 1, .is_elementwise = true},
    [KN_OP_ADD] = {"add", 2, .is_elementwise = true},
    [KN_OP_SUB] = {"sub", 2, .is_elementwise = true},
    [KN_OP_MUL] = {"mul", 2, .is_elementwise = true},
    [KN_OP_DIV] = {"div", 2, .is_elementwise = true},
    [KN_OP_FMOD] = {"fmod", 2, .is_elementwise = true},
    [KN_OP_POW] = {"pow", 2, .is_elementwise = true},
    [KN_OP_MAX] = {"max", 2, .is_elementwise = true},
    [KN_OP_MIN] = {"min", 2, .is_elementwise = true},
    [KN_OP_ATAN2] = {"atan2", 2, .is_elementwise = true},
    [KN_OP_EQ] = {"eq", 2, .is_elementwise = true, .is_comparison = true},
    [KN_OP_NE] = {"ne", 2, .is_elementwise = true, .is_comparison = true},
    [KN_OP_LT] = {"lt", 2, .is_elementwise = true, .is_comparison = true},
    [KN_OP_LE] = {"le", 2, .is_elementwise = true, .is_comparison = true},
    [KN_OP_AND] = {"and", 2, .is_elementwise = true, .is_bitwise = true, .takes_bool = true},
    [KN_OP_OR] = {"or", 2, .is_elementwise = true, .is_bitwise = true, .takes_bool = true},
    [KN_OP_XOR] = {"xor", 2, .is_elementwise = true, .is_bitwise = true, .takes_bool = true},
    [KN_OP_SHL] = {"shl", 2, .is_elementwise = true, .is_bitwise = true},
    [KN_OP_SHR] = {"shr", 2, .is_elementwise = true, .is_bitwise = true},
    [KN_OP_SELECT] = {"select", 3, .is_elementwise = true},
    [KN_OP_NARROW] = {.name = "narrow", .operands = 1},
    [KN_OP_CONSTANT] = {.name = "constant", .operands = 0},
    [KN_OP_PARAMETER] = {.name = "parameter", .operands = 0},
    [KN_OP_LOAD] = {"load", 0, .has_access = true},
    [KN_OP_GATHER] = {"gather", 1, .has_access = true},
    [KN_OP_IOTA] = {"iota", 0, .has_access = true},
    [KN_OP_RANDOM] = {"random", 0, .has_access = true},
    [KN_OP_PRODUCT] = {.name = "product", .operands = 0},
    [KN_OP_REDUCE] = {.name = "reduce", .operands = 1},
    [KN_OP_NONE] = {.name = "none"},
};

const kn_kernel_kind_row kn_kernel_kinds[KN_KERNEL_KIND_COUNT] = {
    [KN_KERNEL_MAP] = {.name = "map"},
    [KN_KERNEL_REDUCE] = {.name = "reduce"},
    [KN_KERNEL_ROW] = {.name = "row"},
    [KN_KERNEL_MATMUL] = {"matmul", .is_product = true},
    [KN_KERNEL_CONV_FORWARD] = {"conv", .is_product = true, .is_conv = true},
    [KN_KERNEL_CONV_INPUT_GRADIENT] = {"conv input gradient", .is_product = true, .is_conv = true},
    [KN_KERNEL_CONV_WEIGHT_GRADIENT] = {"conv weight gradient", .is_product = true,
                                        .is_conv = true},
    [KN_KERNEL_SCATTER] = {.name = "scatter"},
    [KN_KERNEL_CLAIM] = {.name = "claim"},
};

size_t kn_kernel_argument_bytes(const kn_kernel *kernel) {
    size_t words = 0;
    for (int i = 0; i < kernel->access_count; i++)
        words += 2 * (size_t)kernel->accesses[i].rank + 2;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_op op = kernel->instructions[i].op;
        if (op == KN_OP_PARAMETER) words += 1;
        if (op == KN_OP_RANDOM || op == KN_OP_GATHER) words += 2;
    }
    return 512 + 8 * words;
}

bool kn_kernel_copy(kn_kernel *copy, const kn_kernel *kernel) {
    *copy = *kernel;
    copy->instructions = kn_alloc_copy(kernel->instructions, (size_t)kernel->instruction_count,
                                       sizeof(kn_instruction));
    copy->accesses =
        kn_alloc_copy(kernel->accesses, (size_t)kernel->access_count, sizeof(kn_access));
    copy->stores = kn_alloc_copy(kernel->stores, (size_t)kernel->store_count, sizeof(kn_store));
    copy->buffers =
        kn_alloc_copy(kernel->buffers, (size_t)kernel->buffer_count, sizeof(kn_kernel_buffer));
    const bool is_claim = kernel->kind == KN_KERNEL_CLAIM;
    if (is_claim) copy->claim = kn_alloc_copy(kernel->claim, 1, sizeof(kn_claim));
    return copy->instructions && copy->accesses && copy->stores && copy->buffers &&
           (!is_claim || copy->claim);
}

void kn_kernel_free(kn_kernel *kernel) {
    if (kernel->kind == KN_KERNEL_CLAIM) kn_free(kernel->claim);
    kn_free(kernel->instructions);
    kn_free(kernel->accesses);
    kn_free(kernel->stores);
    kn_free(kernel->buffers);
}

size_t kn_kernel_bytes(const kn_kernel *kernel) {
    return sizeof *kernel + (kernel->kind == KN_KERNEL_CLAIM ? sizeof(kn_claim) : 0) +
           (size_t)kernel->instruction_count * sizeof(kn_instruction) +
           (size_t)kernel->access_count * sizeof(kn_access) +
           (size_t)kernel->store_count * sizeof(kn_store) +
           (size_t)kernel->buffer_count * sizeof(kn_kernel_buffer);
}

int kn_column_sum_count(const kn_kernel *kernel) {
    int count = 0;
    for (int i = 0; i < kernel->store_count; i++)
        count += kernel->stores[i].level == KN_LEVEL_COLUMN;
    return count;
}

bool kn_atomics_can_combine(kn_op combine, kn_dtype dtype) {
    return combine == KN_OP_SELECT || (combine == KN_OP_ADD && !kn_dtype_is_float(dtype)) ||
           (combine != KN_OP_MUL && kn_dtype_size(dtype) == sizeof(uint32_t));
}

kn_access kn_claim_tensor_rows(const kn_claim_tensor *tensor) {
    kn_access rows = {.rank = KN_MAX(tensor->rank - 1, 1),
                      .offset_parameter = tensor->offset_parameter,
                      .offset = tensor->offset,
                      .size = {1}};
    for (int axis = 0; axis < tensor->rank - 1; axis++) {
        rows.size[axis] = tensor->dims[axis];
        rows.stride[axis] = tensor->strides[axis];
    }
    return rows;
}
