/* Finds the dependencies between calls from the byte ranges that they read and write, looking back
 * over a bounded number of them. */
#include "backend/cuda/schedule.h"

#include "base/hash.h"

#include <string.h>

#define BATCH_WINDOW 128
#define MOST_BATCHED_BLOCKS (1 << 20)
#define SHARED_WORKSPACE_BYTES ((size_t)32 << 20)

static bool overlap(size_t a, size_t a_size, size_t b, size_t b_size) {
    return KN_MAX(a, b) < KN_MIN(a + a_size, b + b_size);
}

static bool slots_overlap(const kn_slot *a, const kn_slot *b) {
    return a->region == b->region && overlap(a->offset, a->bytes, b->offset, b->bytes);
}

/* A loop's state may be in either of its slots. */
static bool may_overlap(const kn_slot *a, const kn_slot *b) {
    const kn_slot *other_a = a + a->twin_distance, *other_b = b + b->twin_distance;
    return slots_overlap(a, b) || (other_a != a && slots_overlap(other_a, b)) ||
           (other_b != b && (slots_overlap(a, other_b) || slots_overlap(other_a, other_b)));
}

static bool calls_conflict(const kn_cuda_schedule *schedule, int first, int second) {
    const kn_program *program = schedule->program;
    const kn_cuda_step *a = kn_cuda_step_of(schedule, first),
                       *b = kn_cuda_step_of(schedule, second);
    const int *a_slots = program->operands + program->calls[first].first_operand;
    const int *b_slots = program->operands + program->calls[second].first_operand;
    for (int i = 0; i < a->kernel->buffer_count; i++) {
        for (int j = 0; j < b->kernel->buffer_count; j++) {
            if ((a->kernel->buffers[i].is_written || b->kernel->buffers[j].is_written) &&
                may_overlap(&program->slots[a_slots[i]], &program->slots[b_slots[j]]))
                return true;
        }
    }
    const kn_cuda_turn *one = &schedule->turns[first], *other = &schedule->turns[second];
    return overlap(one->workspace_offset, a->workspace_bytes, other->workspace_offset,
                   b->workspace_bytes) ||
           overlap(one->counter_offset, a->counter_count, other->counter_offset, b->counter_count);
}

/* Sets each kernel's entry to the first with the same text, or to -1 if it is in no batch. */
static bool group_by_text(const kn_cuda_schedule *schedule, int *groups) {
    kn_string_map first_with = {0};
    bool fits = true;
    for (int i = 0; fits && i < schedule->program->kernel_count; i++) {
        const kn_cuda_code *code = &schedule->steps[i].launches[0].code;
        groups[i] = -1;
        if (schedule->steps[i].kernel->kind != KN_KERNEL_MAP || code->blocks > MOST_BATCHED_BLOCKS)
            continue;
        groups[i] = (int)kn_string_map_get(&first_with, code->text.data, code->text.length);
        if (groups[i] >= 0) continue;
        groups[i] = i;
        fits = kn_string_map_put(&first_with, code->text.data, code->text.length, i);
    }
    kn_string_map_free(&first_with);
    return fits;
}

/* The last member of the batch that `first` leads, or -1 if that is full. */
static int end_of_batch(const kn_cuda_schedule *schedule, int first) {
    int room = kn_cuda_batch_capacity(&kn_cuda_step_of(schedule, first)->launches[0]) - 1;
    for (; schedule->turns[first].next_in_batch; room--)
        first = schedule->turns[first].next_in_batch;
    return room > 0 ? first : -1;
}

static void join_earlier_batch(const kn_cuda_schedule *schedule, const int *groups, int call) {
    const kn_call *calls = schedule->program->calls;
    int first = call - 1, last = -1;
    for (; first >= KN_MAX(call - BATCH_WINDOW, 0); first--) {
        const int group = groups[calls[first].kernel];
        if (group < 0 || calls[first].loop != calls[call].loop) return;
        if (group != groups[calls[call].kernel] || schedule->turns[first].follows) continue;
        last = end_of_batch(schedule, first);
        break;
    }
    if (last < 0) return;
    for (int between = call - 1; between >= first; between--) {
        if (calls_conflict(schedule, between, call)) return;
    }
    schedule->turns[last].next_in_batch = call;
    schedule->turns[call].follows = true;
}

kn_status kn_cuda_form_batches(const kn_cuda_schedule *schedule) {
    const kn_program *program = schedule->program;
    int *groups = kn_alloc((size_t)program->kernel_count, sizeof *groups);
    const bool fits = groups && group_by_text(schedule, groups);
    for (int i = 0; fits && i < program->call_count; i++) {
        if (groups[program->calls[i].kernel] >= 0) join_earlier_batch(schedule, groups, i);
    }
    kn_free(groups);
    for (int i = 0; i < program->call_count; i++) {
        kn_cuda_launch *launch = &kn_cuda_step_of(schedule, i)->launches[0];
        if (schedule->turns[i].follows || schedule->turns[i].next_in_batch)
            launch->runs_in_batches = launch->runs_only_in_batches = true;
    }
    for (int i = 0; i < program->call_count; i++) {
        if (!schedule->turns[i].follows && !schedule->turns[i].next_in_batch)
            kn_cuda_step_of(schedule, i)->launches[0].runs_only_in_batches = false;
    }
    return fits ? KN_OK : KN_ERROR_MEMORY;
}

/* Pieces follow each other, and start again at 0 when they reach the capacity. */
static size_t take_piece(size_t *next, size_t size, size_t capacity) {
    const size_t offset = *next + size <= capacity ? *next : 0;
    *next = offset + size;
    return offset;
}

size_t kn_cuda_share_workspace(const kn_cuda_schedule *schedule) {
    size_t capacity = SHARED_WORKSPACE_BYTES, next_byte = 0, next_counter = 0, needed = 0;
    for (int i = 0; i < schedule->program->kernel_count; i++)
        capacity = KN_MAX(capacity, schedule->steps[i].workspace_bytes);
    for (int i = 0; i < schedule->program->call_count; i++) {
        const kn_cuda_step *step = kn_cuda_step_of(schedule, i);
        kn_cuda_turn *turn = &schedule->turns[i];
        turn->workspace_offset =
            take_piece(&next_byte, kn_round_up(step->workspace_bytes, KN_CUDA_ALIGNMENT), capacity);
        turn->counter_offset = take_piece(&next_counter, step->counter_count, KN_CUDA_COUNTERS);
        needed = KN_MAX(needed, next_byte);
    }
    return needed;
}

void kn_cuda_find_frame(const kn_cuda_schedule *schedule, int call, const kn_run *run,
                        const kn_cuda_lane *lane, kn_cuda_frame *frame) {
    const kn_program *program = schedule->program;
    const kn_cuda_step *step = kn_cuda_step_of(schedule, call);
    const kn_cuda_turn *turn = &schedule->turns[call];
    for (int i = 0; i < step->kernel->buffer_count; i++) {
        const kn_slot *slot = kn_call_slot(program, &program->calls[call], i, run->parameters);
        frame->buffers[i] = (uintptr_t)run->regions[slot->region] + slot->offset;
    }
    kn_cuda_set_workspace(step, (uintptr_t)run->workspace + turn->workspace_offset,
                          lane->counters + turn->counter_offset * sizeof(uint32_t), frame);
    kn_call_parameters(program, &program->calls[call], run->parameters, frame->parameters);
}

void kn_cuda_find_arguments(const kn_cuda_schedule *schedule, int call, int launch, uint32_t pass,
                            const kn_run *run, const kn_cuda_lane *lane, kn_cuda_frame *frame,
                            kn_cuda_arguments *arguments) {
    if (!schedule->turns[call].next_in_batch) {
        kn_cuda_fill_arguments(kn_cuda_step_of(schedule, call), launch, pass, frame, arguments);
        return;
    }
    kn_cuda_begin_batch(kn_cuda_step_of(schedule, call), arguments);
    for (int member = 0; !member || call; call = schedule->turns[call].next_in_batch, member++) {
        if (member) kn_cuda_find_frame(schedule, call, run, lane, frame);
        kn_cuda_add_to_batch(kn_cuda_step_of(schedule, call), member, frame, arguments);
    }
}

static bool batches_conflict(const kn_cuda_schedule *schedule, int a, int b) {
    do {
        int member = b;
        do {
            if (calls_conflict(schedule, a, member)) return true;
        } while ((member = schedule->turns[member].next_in_batch));
    } while ((a = schedule->turns[a].next_in_batch));
    return false;
}

uint64_t kn_cuda_add_turn(const kn_cuda_schedule *schedule, kn_cuda_order *order, int call) {
    uint64_t after = 0, awaited = 0;
    for (int back = 0; back < order->count; back++) {
        /* The older half of the list is always waited for, and so is all that lies beyond. */
        const bool is_far = back + 1 >= KN_CUDA_ORDER_WINDOW / 2;
        if ((after >> back & 1) ||
            !(is_far || batches_conflict(schedule, order->recent[back].call, call)))
            continue;
        after |= (order->recent[back].after << 1 | 1) << back;
        awaited |= (uint64_t)1 << back;
    }
    order->count = KN_MIN(order->count + 1, KN_CUDA_ORDER_WINDOW);
    memmove(order->recent + 1, order->recent, (size_t)(order->count - 1) * sizeof *order->recent);
    order->recent[0].call = call;
    order->recent[0].after = after;
    return awaited;
}
