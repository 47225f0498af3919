/* Finds the dependencies between steps from the byte ranges that they read and write, looking back
 * over a bounded number of steps. */
#include "backend/cuda/schedule.h"

#include <string.h>

#define BATCH_WINDOW 128
#define MOST_BATCHED_BLOCKS (1 << 20)
#define SHARED_WORKSPACE_BYTES ((size_t)32 << 20)

/* A step looks this far back for others to run beside, which bounds the time to find them. */
#define ORDER_WINDOW 64

typedef struct use {
    int region;
    size_t start, end;
    bool is_written;
} use;

static use use_of(const kn_program *program, const kn_kernel_buffer *buffer) {
    const kn_slot *slot = &program->slots[buffer->slot];
    return (use){slot->region, slot->offset, slot->offset + slot->bytes, buffer->is_written};
}

static bool conflict(use a, use b) {
    return a.region == b.region && (a.is_written || b.is_written) &&
           KN_MAX(a.start, b.start) < KN_MIN(a.end, b.end);
}

static bool pieces_conflict(size_t a, size_t a_size, size_t b, size_t b_size) {
    return conflict((use){0, a, a + a_size, true}, (use){0, b, b + b_size, true});
}

static bool steps_conflict(const kn_program *program, const kn_cuda_step *a,
                           const kn_cuda_step *b) {
    for (int i = 0; i < a->kernel->buffer_count; i++) {
        const use first = use_of(program, &a->kernel->buffers[i]);
        for (int j = 0; j < b->kernel->buffer_count; j++)
            if (conflict(first, use_of(program, &b->kernel->buffers[j]))) return true;
    }
    return pieces_conflict(a->workspace_offset, a->workspace_bytes, b->workspace_offset,
                           b->workspace_bytes) ||
           pieces_conflict(a->counter_offset, a->counter_count, b->counter_offset,
                           b->counter_count);
}

static bool is_batchable(const kn_cuda_step *step) {
    return step->kernel->kind == KN_KERNEL_MAP &&
           step->launches[0].code.blocks <= MOST_BATCHED_BLOCKS;
}

static bool join(kn_cuda_step *first, kn_cuda_step *step) {
    const kn_text *text = &first->launches[0].code.text, *own = &step->launches[0].code.text;
    if (first->follows || text->length != own->length || strcmp(text->data, own->data) != 0)
        return false;
    const int capacity = kn_cuda_batch_capacity(&first->launches[0]);
    int members = 1;
    kn_cuda_step *last = first;
    for (; last->next_in_batch; last = last->next_in_batch) members++;
    if (members >= capacity) return false;
    first->launches[0].batch_capacity = step->launches[0].batch_capacity = capacity;
    last->next_in_batch = step;
    step->follows = true;
    return true;
}

void kn_cuda_form_batches(const kn_program *program, kn_cuda_step *steps) {
    for (int i = 0; i < program->kernel_count; i++) {
        for (int j = i - 1; j >= KN_MAX(i - BATCH_WINDOW, 0) && is_batchable(&steps[i]); j--) {
            if (!is_batchable(&steps[j]) || steps_conflict(program, &steps[j], &steps[i]) ||
                join(&steps[j], &steps[i])) {
                break;
            }
        }
    }
}

/* Pieces follow each other, and start again at 0 when they reach the capacity. */
static size_t take_piece(size_t *next, size_t size, size_t capacity) {
    const size_t offset = *next + size <= capacity ? *next : 0;
    *next = offset + size;
    return offset;
}

size_t kn_cuda_share_workspace(const kn_program *program, kn_cuda_step *steps) {
    size_t capacity = SHARED_WORKSPACE_BYTES, next_byte = 0, next_counter = 0, needed = 0;
    for (int i = 0; i < program->kernel_count; i++)
        capacity = KN_MAX(capacity, steps[i].workspace_bytes);
    for (int i = 0; i < program->kernel_count; i++) {
        kn_cuda_step *step = &steps[i];
        step->workspace_offset =
            take_piece(&next_byte, kn_round_up(step->workspace_bytes, KN_CUDA_ALIGNMENT), capacity);
        step->counter_offset = take_piece(&next_counter, step->counter_count, KN_CUDA_COUNTERS);
        needed = KN_MAX(needed, next_byte);
    }
    return needed;
}

static bool batches_conflict(const kn_program *program, const kn_cuda_step *a,
                             const kn_cuda_step *b) {
    for (; a; a = a->next_in_batch) {
        for (const kn_cuda_step *member = b; member; member = member->next_in_batch)
            if (steps_conflict(program, a, member)) return true;
    }
    return false;
}

/* A recent step; the list has the newest first. Bit d of `after` says that it waits, directly or
 * not, for the one d + 1 places before it. */
typedef struct turn {
    int step;
    uint64_t after;
} turn;

kn_status kn_cuda_find_order(const kn_program *program, const kn_cuda_step *steps,
                             kn_cuda_order *order) {
    *order = (kn_cuda_order){.first = kn_alloc((size_t)program->kernel_count + 1, sizeof(size_t))};
    if (!order->first) return KN_ERROR_MEMORY;
    turn recent[ORDER_WINDOW];
    int count = 0;
    for (int i = 0; i < program->kernel_count; i++) {
        uint64_t after = 0;
        for (int back = 0; back < count && !steps[i].follows; back++) {
            /* The older half of the list is always waited for, and so is all that lies beyond. */
            const bool is_far = back + 1 >= ORDER_WINDOW / 2;
            if ((after >> back & 1) ||
                !(is_far || batches_conflict(program, &steps[recent[back].step], &steps[i])))
                continue;
            after |= (recent[back].after << 1 | 1) << back;
            if (!KN_PUSH(order->steps, recent[back].step)) return KN_ERROR_MEMORY;
        }
        order->first[i + 1] = order->steps.count;
        if (steps[i].follows) continue;
        count = KN_MIN(count + 1, ORDER_WINDOW);
        memmove(recent + 1, recent, (size_t)(count - 1) * sizeof *recent);
        recent[0] = (turn){i, after};
    }
    return KN_OK;
}

void kn_cuda_free_order(kn_cuda_order *order) {
    kn_free(order->first);
    kn_free(order->steps.items);
}
