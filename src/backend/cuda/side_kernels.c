/* Builds each side kernel from the main one's instructions, accesses and stores. */
#include "backend/cuda/side_kernels.h"

#include <string.h>

static void begin(kn_side_kernel *side, const kn_kernel *kernel, int64_t count) {
    side->kernel = (kn_kernel){.kind = KN_KERNEL_MAP,
                               .count = count,
                               .instructions = side->instructions,
                               .accesses = side->accesses,
                               .stores = side->stores,
                               .buffers = side->buffers,
                               .buffer_count = kernel->buffer_count};
    side->staged_bytes = 0;
    memcpy(side->buffers, kernel->buffers, (size_t)kernel->buffer_count * sizeof *side->buffers);
}

static int add_staged_buffer(kn_side_kernel *side, kn_dtype dtype, int64_t count) {
    side->buffers[side->kernel.buffer_count] = (kn_kernel_buffer){.dtype = dtype, .count = count};
    side->staged_bytes = (size_t)count * kn_dtype_size(dtype);
    return side->kernel.buffer_count++;
}

static int add_access(kn_side_kernel *side, kn_access access) {
    side->accesses[side->kernel.access_count] = access;
    return side->kernel.access_count++;
}

static int add_run(kn_side_kernel *side, int64_t offset, int64_t count) {
    return add_access(side, (kn_access){1, KN_NO_PARAMETER, offset, {count}, {1}, false});
}

static int add_instruction(kn_side_kernel *side, kn_instruction instruction) {
    side->instructions[side->kernel.instruction_count] = instruction;
    return side->kernel.instruction_count++;
}

static kn_instruction load_of(int buffer, int access, kn_dtype type) {
    return (kn_instruction){
        .op = KN_OP_LOAD, .type = type, .level = KN_LEVEL_FULL, .buffer = buffer, .access = access};
}

/* Stores a column sum as a reduction over the rows of the side kernel. */
static void add_column_sum(kn_side_kernel *side, kn_store store, int64_t columns) {
    side->kernel.kind = KN_KERNEL_REDUCE;
    side->kernel.reduction = (kn_reduction_shape){1, side->kernel.count / columns, columns};
    store.level = KN_LEVEL_REDUCED;
    store.value = add_instruction(side, (kn_instruction){.op = KN_OP_REDUCE,
                                                         .type = KN_F32,
                                                         .level = KN_LEVEL_REDUCED,
                                                         .operands = {store.value},
                                                         .combine = KN_OP_ADD});
    side->stores[side->kernel.store_count++] = store;
}

/* A store whose buffer can hold the routine's result, and then be overwritten in place. One that
 * stores the result itself is best. */
static int choose_result_store(const kn_kernel *kernel, const kn_cuda_routine *routine) {
    int chosen = -1;
    for (int i = 0; i < kernel->store_count; i++) {
        const kn_store *store = &kernel->stores[i];
        if (store->level != KN_LEVEL_FULL ||
            kernel->buffers[store->buffer].dtype != routine->result_dtype ||
            !kn_access_is_identity(&kernel->accesses[store->access])) {
            continue;
        }
        if (chosen < 0 || store->value == routine->result_instruction) chosen = i;
    }
    return chosen;
}

/* Turns what no store needs into constants, which cost nothing. */
static void drop_unused(kn_kernel *map) {
    bool is_used[KN_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < map->store_count; i++) is_used[map->stores[i].value] = true;
    for (int i = map->instruction_count - 1; i >= 0; i--) {
        kn_instruction *instruction = &map->instructions[i];
        if (!is_used[i]) *instruction = (kn_instruction){.op = KN_OP_CONSTANT, .type = KN_U32};
        for (int j = 0; j < kn_op_operand_count(instruction->op); j++)
            is_used[instruction->operands[j]] = true;
    }
}

int kn_rest_of_epilogue(kn_side_kernel *rest, const kn_kernel *kernel,
                        const kn_cuda_routine *routine) {
    begin(rest, kernel, kernel->count);
    for (int i = 0; i < kernel->instruction_count; i++)
        add_instruction(rest, kernel->instructions[i]);
    for (int i = 0; i < kernel->access_count; i++) add_access(rest, kernel->accesses[i]);
    const int holder = choose_result_store(kernel, routine);
    for (int i = 0; i < kernel->store_count; i++) {
        const kn_store store = kernel->stores[i];
        if (store.level == KN_LEVEL_COLUMN)
            add_column_sum(rest, store, kn_summed_columns(kernel));
        else if (i != holder || store.value != routine->result_instruction)
            rest->stores[rest->kernel.store_count++] = store;
    }
    const int buffer = holder < 0 ? add_staged_buffer(rest, routine->result_dtype, kernel->count)
                                  : kernel->stores[holder].buffer;
    kn_instruction *result = &rest->instructions[routine->result_instruction];
    *result = load_of(buffer, add_run(rest, 0, kernel->count), result->type);
    drop_unused(&rest->kernel);
    return buffer;
}

void kn_total_of_column_sums(kn_side_kernel *total, const kn_kernel *kernel, int64_t parts) {
    const int64_t columns = kn_summed_columns(kernel), count = parts * columns;
    begin(total, kernel, count);
    const int staged = add_staged_buffer(total, KN_F32, kn_column_sum_count(kernel) * count);
    for (int i = 0; i < kernel->store_count; i++) {
        kn_store store = kernel->stores[i];
        if (store.level != KN_LEVEL_COLUMN) continue;
        const int access = add_run(total, total->kernel.store_count * count, count);
        store.value = add_instruction(total, load_of(staged, access, KN_F32));
        store.access = add_access(total, kernel->accesses[store.access]);
        add_column_sum(total, store, columns);
    }
}

void kn_copy_of_base(kn_side_kernel *copy, const kn_kernel *scatter) {
    const kn_scatter_shape *shape = &scatter->scatter;
    const kn_dtype dtype = kn_compute_dtype(scatter->buffers[shape->destination_buffer].dtype);
    begin(copy, scatter, shape->outer * shape->extent * shape->inner);
    const int load =
        add_instruction(copy, load_of(shape->base_buffer, add_access(copy, shape->base), dtype));
    copy->stores[copy->kernel.store_count++] = (kn_store){
        load, KN_LEVEL_FULL, shape->destination_buffer, add_run(copy, 0, copy->kernel.count)};
}
