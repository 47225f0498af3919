/* Works out which addresses of an oversize buffer each access touches, and halves elementwise
 * kernels until those ranges fit one binding. */
#include "compile/split/binding_range.h"

#include "base/error.h"
#include "compile/passes.h"

/* Of one elementwise kernel. Only a transposing copy comes near it. */
#define MAX_PIECES 16384

/* Addresses, both ends included. */
typedef struct address_range {
    int64_t first, last;
    bool is_known;
} address_range;

typedef struct cutter {
    const kn_target *target;
    kn_placed_kernels kernels;
    KN_VECTOR(kn_slot) slots;
    const kn_placed_kernel *whole; /* that is being cut */
    size_t first_piece;
} cutter;

static void stretch(address_range *range, int64_t size, int64_t stride) {
    *(stride < 0 ? &range->first : &range->last) += (size - 1) * stride;
}

static address_range span_of_access(const kn_access *access) {
    address_range range = {access->offset, access->offset,
                           access->offset_parameter == KN_NO_PARAMETER};
    for (int i = 0; i < access->rank; i++) stretch(&range, access->size[i], access->stride[i]);
    return range;
}

static address_range span_of_matrix(const kn_matrix *matrix, int64_t rows, int64_t columns) {
    address_range range = span_of_access(&matrix->batch);
    stretch(&range, rows, matrix->row_stride);
    stretch(&range, columns, matrix->column_stride);
    return range;
}

/* The one access to an oversize buffer, and what it spans; NULL if the kernel takes it whole. */
static kn_access *access_to(kn_kernel *kernel, int buffer, address_range *range) {
    kn_matmul_shape *matmul = kernel->kind == KN_KERNEL_MATMUL ? &kernel->matmul : NULL;
    kn_scatter_shape *scatter = kernel->kind == KN_KERNEL_SCATTER ? &kernel->scatter : NULL;
    kn_access *access = NULL;
    if (matmul && matmul->a.buffer == buffer) {
        *range = span_of_matrix(&matmul->a, matmul->m, matmul->k);
        return &matmul->a.batch;
    }
    if (matmul && matmul->b.buffer == buffer) {
        *range = span_of_matrix(&matmul->b, matmul->k, matmul->n);
        return &matmul->b.batch;
    }
    if (scatter && scatter->base_buffer == buffer) access = &scatter->base;
    if (scatter && scatter->index_buffer == buffer) access = &scatter->index;
    if (scatter && scatter->source_buffer == buffer) access = &scatter->source;
    const kn_instruction *load = NULL;
    for (int i = 0; i < kernel->instruction_count; i++) {
        if (kernel->instructions[i].buffer != buffer) continue;
        load = &kernel->instructions[i];
        access = &kernel->accesses[load->access];
    }
    for (int i = 0; i < kernel->store_count; i++) {
        if (kernel->stores[i].buffer == buffer)
            access = &kernel->accesses[kernel->stores[i].access];
    }
    if (access) *range = span_of_access(access);
    if (access && load && load->op == KN_OP_GATHER)
        stretch(range, load->index_limit, load->index_stride);
    return access;
}

int64_t kn_range_room(const kn_target *target, kn_dtype dtype) {
    return (int64_t)((target->limits.max_binding_bytes - target->limits.alignment) /
                     target->limits.storage_bytes[dtype]);
}

static bool has_oversize(const kn_target *target, const kn_kernel *kernel, int buffer) {
    return kn_is_oversize(target, kernel->buffers[buffer].dtype, kernel->buffers[buffer].count);
}

bool kn_ranges_fit(const kn_target *target, const kn_kernel *kernel) {
    for (int i = 0; i < kernel->buffer_count; i++) {
        if (!has_oversize(target, kernel, i)) continue;
        address_range range;
        kn_kernel shallow = *kernel;
        if (!access_to(&shallow, i, &range) || !range.is_known ||
            range.last - range.first >= kn_range_room(target, kernel->buffers[i].dtype)) {
            return false;
        }
    }
    return true;
}

static bool narrow_buffers(cutter *state, kn_placed_kernel *placed) {
    kn_kernel *kernel = &placed->kernel;
    for (int i = 0; i < kernel->buffer_count; i++) {
        if (!has_oversize(state->target, kernel, i)) continue;
        kn_kernel_buffer *buffer = &kernel->buffers[i];
        address_range range;
        kn_access *access = access_to(kernel, i, &range);
        if (!access) return false;
        const size_t size = state->target->limits.storage_bytes[buffer->dtype];
        const int64_t grain = (int64_t)KN_MAX(state->target->limits.alignment / size, 1);
        /* A guarded access may reach outside the buffer. */
        const int64_t first = KN_MIN(KN_MAX(range.first, 0), buffer->count - 1) / grain * grain;
        buffer->count = KN_MAX(KN_MIN(range.last, buffer->count - 1), first) - first + 1;
        access->offset -= first;
        kn_slot part = state->slots.items[placed->slots[i]];
        part.offset += (size_t)first * size;
        part.bytes = (size_t)buffer->count * size;
        placed->slots[i] = (int)state->slots.count;
        if (!KN_PUSH(state->slots, part)) return false;
    }
    return true;
}

static kn_status add_piece(cutter *state, const kn_kernel *kernel) {
    if (!KN_PUSH(state->kernels, *state->whole)) return KN_ERROR_MEMORY;
    kn_placed_kernel *piece = &state->kernels.items[state->kernels.count - 1];
    piece->values = (kn_value_list){0};
    return kn_kernel_copy(&piece->kernel, kernel) && narrow_buffers(state, piece) ? KN_OK
                                                                                  : KN_ERROR_MEMORY;
}

static int64_t greatest_divisor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Keeps the positions from `first` on, which must start and end with the outermost digit. */
static void keep_positions(kn_kernel *kernel, int64_t first, int64_t count) {
    for (int i = 0; i < kernel->access_count; i++) {
        kn_access *access = &kernel->accesses[i];
        const int64_t inner = kernel->count / access->size[0];
        access->offset += first / inner * access->stride[0];
        access->size[0] = count / inner;
        if (access->size[0] > 1 || access->rank == 1) continue;
        access->rank--;
        memmove(access->size, access->size + 1, (size_t)access->rank * sizeof *access->size);
        memmove(access->stride, access->stride + 1, (size_t)access->rank * sizeof *access->stride);
    }
    kernel->count = count;
}

/* Halves an elementwise kernel until its ranges fit. It recurses at most once for each bit of
 * its count. */
static kn_status add_pieces(cutter *state, const kn_kernel *kernel) {
    if (kernel->kind != KN_KERNEL_MAP || kn_ranges_fit(state->target, kernel))
        return add_piece(state, kernel);
    int64_t parts = kernel->count;
    for (int i = 0; i < kernel->access_count; i++)
        parts = greatest_divisor(parts, kernel->accesses[i].size[0]);
    if (parts < 2 || state->kernels.count - state->first_piece > MAX_PIECES) {
        return kn_fail(
            KN_ERROR_UNSUPPORTED,
            "a kernel on %s can bind %llu bytes of a tensor, and one op cannot be cut to "
            "fit that: use smaller tensors",
            state->target->name, (unsigned long long)state->target->limits.max_binding_bytes);
    }
    const int64_t middle = parts / 2 * (kernel->count / parts);
    kn_status status = KN_OK;
    for (int half = 0; half < 2 && status == KN_OK; half++) {
        kn_kernel piece = *kernel;
        piece.accesses =
            kn_alloc_copy(kernel->accesses, (size_t)kernel->access_count, sizeof(kn_access));
        if (!piece.accesses) return KN_ERROR_MEMORY;
        keep_positions(&piece, half ? middle : 0, half ? kernel->count - middle : middle);
        status = add_pieces(state, &piece);
        kn_free(piece.accesses);
    }
    return status;
}

static kn_status cut_kernels(cutter *state, const kn_placed_kernels *kernels, kn_plan *plan) {
    const int checked_calls = plan->checked_calls;
    for (int k = 0; k < (int)kernels->count; k++) {
        state->whole = &kernels->items[k];
        state->first_piece = state->kernels.count;
        KN_TRY(add_pieces(state, &state->whole->kernel));
        if (k < checked_calls) plan->checked_calls = (int)state->kernels.count;
    }
    return KN_OK;
}

static bool needs_ranges(const kn_target *target, const kn_program *program) {
    for (int i = 0; i < program->slot_count; i++) {
        if (program->slots[i].bytes > target->limits.max_binding_bytes) return true;
    }
    return false;
}

kn_status kn_bind_ranges(kn_compiler *compiler) {
    kn_plan *plan = compiler->plan;
    kn_program *program = &plan->program;
    if (!compiler->kernels.count || !needs_ranges(compiler->target, program)) return KN_OK;
    cutter state = {.target = compiler->target};
    state.slots.items = program->slots;
    state.slots.count = state.slots.capacity = (size_t)program->slot_count;
    const kn_status status = cut_kernels(&state, &compiler->kernels, plan);
    kn_free_placed_kernels(&compiler->kernels);
    compiler->kernels = state.kernels;
    program->slots = state.slots.items;
    program->slot_count = (int)state.slots.count;
    return status;
}
