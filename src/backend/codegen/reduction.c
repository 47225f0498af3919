/* Splits a reduction among threads and writes its statements. A fold is one KN_OP_REDUCE with its
 * accumulator, and a walk is one loop over the reduced axis. */
#include "backend/codegen/reduction.h"

#include "backend/codegen/scalar.h"

/* Short runs keep sums accurate, and stay far below the 65,535 loop passes after which Mesa's
 * software driver silently ends a thread's loops. */
#define MOST_PER_THREAD 512
#define LEAST_PER_LANE 4
#define LEAST_PER_CHUNK_LANE 16
#define PART_BYTES 8

static int reduction_count(const kn_kernel *kernel) {
    int count = 0;
    for (int i = 0; i < kernel->instruction_count; i++)
        count += kernel->instructions[i].op == KN_OP_REDUCE;
    return count;
}

static int64_t choose_lanes(kn_reduction_shape shape, int64_t busy_threads,
                            int64_t coalesced_threads) {
    const int64_t outputs = shape.outer * shape.inner;
    int64_t columns = 1;
    while (columns < KN_MIN(shape.inner, coalesced_threads)) columns *= 2;
    int64_t lanes = 1;
    while (lanes * columns < KN_REDUCTION_THREADS && lanes * LEAST_PER_LANE <= shape.extent &&
           (outputs * lanes < busy_threads || lanes * columns < coalesced_threads ||
            lanes * MOST_PER_THREAD < shape.extent)) {
        lanes *= 2;
    }
    return lanes;
}

kn_reduction_plan kn_plan_reduction(kn_source *source, int64_t busy_threads,
                                    int64_t coalesced_threads) {
    const kn_kernel *kernel = source->kernel;
    const kn_reduction_shape shape = kernel->reduction;
    const int64_t outputs = shape.outer * shape.inner;
    const int64_t lanes = choose_lanes(shape, busy_threads, coalesced_threads);
    kn_reduction_plan plan = {kn_ceil_div(outputs * lanes, KN_REDUCTION_THREADS), 1, 0};
    if (kernel->kind == KN_KERNEL_REDUCE) {
        const int64_t useful =
            KN_MIN(busy_threads / (outputs * lanes), shape.extent / (lanes * LEAST_PER_CHUNK_LANE));
        plan.chunks = KN_MAX(useful, kn_ceil_div(shape.extent, lanes * MOST_PER_THREAD));
    }
    if (plan.chunks > 1) {
        plan.workspace_bytes =
            (size_t)(outputs * plan.chunks * reduction_count(kernel) * PART_BYTES);
    }
    kn_source_named(source, "outputs", outputs);
    kn_source_named(source, "extent", shape.extent);
    kn_source_named(source, "inner", shape.inner);
    kn_source_named(source, "lanes", lanes);
    kn_source_named(source, "lane_step", shape.inner == 1 ? 1 : KN_REDUCTION_THREADS / lanes);
    kn_source_named(source, "groups", plan.groups);
    kn_source_named(source, "chunks", plan.chunks);
    kn_source_named(source, "chunk_extent", kn_ceil_div(shape.extent, plan.chunks));
    return plan;
}

uint64_t kn_identity_bits(kn_op combine, kn_dtype dtype) {
    if (combine == KN_OP_ADD) return 0;
    if (combine == KN_OP_MUL && dtype == KN_F64) return 0x3FF0000000000000ULL;
    if (combine == KN_OP_MUL) return dtype == KN_F32 ? 0x3F800000U : 1;
    const bool is_max = combine == KN_OP_MAX;
    switch (dtype) {
    case KN_F32: return is_max ? 0xFF800000U : 0x7F800000U;
    case KN_F64: return is_max ? 0xFFF0000000000000ULL : 0x7FF0000000000000ULL;
    case KN_I32: return is_max ? (uint32_t)INT32_MIN : INT32_MAX;
    case KN_I64: return is_max ? (uint64_t)INT64_MIN : INT64_MAX;
    default: return is_max ? 0 : UINT64_MAX;
    }
}

kn_rounds kn_rounds_of(const kn_kernel *kernel) {
    kn_rounds order = {0};
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *instruction = &kernel->instructions[i];
        int *round = &order.known_after[i];
        for (int j = 0; j < kn_op_operand_count(instruction->op); j++)
            *round = KN_MAX(*round, order.known_after[instruction->operands[j]]);
        *round += instruction->op == KN_OP_REDUCE;
        order.count = KN_MAX(order.count, *round);
    }
    return order;
}

kn_folds kn_folds_of(const kn_kernel *kernel, const kn_rounds *order, int round) {
    kn_folds open = {.count = 0};
    for (int i = 0; i < kernel->instruction_count; i++) {
        if (kernel->instructions[i].op == KN_OP_REDUCE && order->known_after[i] == round)
            open.items[open.count++] = i;
    }
    return open;
}

/* The full-level values that the folds and the stores take. */
static void mark_taken(const kn_kernel *kernel, const kn_folds *open, bool stores, bool *is_taken) {
    for (int i = 0; i < open->count; i++)
        is_taken[kernel->instructions[open->items[i]].operands[0]] = true;
    for (int i = 0; stores && i < kernel->store_count; i++)
        is_taken[kernel->stores[i].value] |= kernel->stores[i].level != KN_LEVEL_REDUCED;
    for (int i = 0; i < kernel->instruction_count; i++)
        is_taken[i] &= kernel->instructions[i].level == KN_LEVEL_FULL;
}

void kn_mark_walked(const kn_kernel *kernel, const kn_folds *open, bool stores, const bool *is_kept,
                    bool *is_needed) {
    mark_taken(kernel, open, stores, is_needed);
    for (int i = kernel->instruction_count - 1; i >= 0; i--) {
        const kn_instruction *instruction = &kernel->instructions[i];
        is_needed[i] &= instruction->level == KN_LEVEL_FULL;
        if (is_kept && is_kept[i]) continue;
        for (int j = 0; is_needed[i] && j < kn_op_operand_count(instruction->op); j++)
            is_needed[instruction->operands[j]] = true;
    }
}

static const char *type_of(const kn_source *source, int value) {
    return kn_dtype_name(kn_source_dtype(source, source->kernel->instructions[value].type));
}

static void write_fold(kn_source *source, int fold, kn_term operand) {
    const kn_instruction *instruction = &source->kernel->instructions[fold];
    const kn_term sum = kn_term_of("v%d", fold);
    kn_text_append(&source->body, "%s = ", sum.text);
    kn_write_op(source, instruction->combine, instruction->type, sum.text, operand.text, NULL);
    kn_text_append(&source->body, ";\n");
}

static kn_term item_of(int value, int item) {
    return kn_term_of("v%d_%d", value, item);
}

/* An item past the end repeats the last position. */
static void write_position(kn_source *source, int item) {
    const kn_term position =
        kn_term_of("lane.base + min_u32(r + %du * args.lanes, lane.end - 1u) * args.inner", item);
    kn_source_expand(&source->body, source->dialect->value, "u32", "p", position.text, NULL);
}

static void write_item_values(kn_source *source, const bool *is_needed, const bool *is_taken,
                              int item) {
    const int count = source->kernel->instruction_count;
    for (int i = 0; i < count; i++) {
        if (!is_taken[i]) continue;
        kn_source_expand(&source->body, source->dialect->variable, type_of(source, i),
                         item_of(i, item).text, kn_term_of("%s(0)", type_of(source, i)).text, NULL);
    }
    kn_text_append(&source->body, "{\n");
    write_position(source, item);
    for (int i = 0; i < count; i++) {
        if (is_needed[i]) kn_write_instruction(source, i, "p");
        if (is_taken[i]) kn_text_append(&source->body, "%s = v%d;\n", item_of(i, item).text, i);
    }
    kn_text_append(&source->body, "}\n");
}

/* One loop over the thread's share of the reduced axis. Values at the full level are recomputed in
 * each walk that uses them. A trip computes all its items before it uses any, so that their loads
 * wait for memory together. */
static void write_walk(kn_source *source, const kn_folds *open, bool stores, int items) {
    const kn_kernel *kernel = source->kernel;
    bool is_needed[KN_MAX_INSTRUCTIONS] = {0}, is_taken[KN_MAX_INSTRUCTIONS] = {0};
    kn_mark_walked(kernel, open, stores, NULL, is_needed);
    mark_taken(kernel, open, stores, is_taken);
    kn_text_append(&source->body, "for (r = lane.first; r < lane.end; r += %du * args.lanes) {\n",
                   items);
    for (int item = 0; item < items; item++) write_item_values(source, is_needed, is_taken, item);
    for (int item = 0; item < items; item++) {
        kn_text_append(&source->body, "if (r + %du * args.lanes < lane.end) {\n", item);
        write_position(source, item);
        for (int i = 0; i < kernel->instruction_count; i++) {
            if (!is_taken[i]) continue;
            kn_source_expand(&source->body, source->dialect->value, type_of(source, i),
                             kn_term_of("v%d", i).text, item_of(i, item).text, NULL);
        }
        for (int i = 0; i < open->count; i++) {
            const int fold = open->items[i];
            write_fold(source, fold, kn_term_of("v%d", kernel->instructions[fold].operands[0]));
        }
        if (stores) kn_write_stores(source, KN_LEVEL_FULL, "p");
        kn_text_append(&source->body, "}\n");
    }
    kn_text_append(&source->body, "}\n");
}

static void write_part_loads(kn_source *source, const kn_folds *open) {
    kn_text_append(&source->body,
                   "for (r = lane.first_part; r < lane.end_part; r += args.lanes) {\n");
    for (int i = 0; i < open->count; i++) {
        const int fold = open->items[i];
        write_fold(source, fold,
                   kn_term_of("unpack_%s(load_part(lane, %du, r))", type_of(source, fold), i));
    }
    kn_text_append(&source->body, "}\n");
}

static void write_part_saves(kn_source *source, const kn_folds *open) {
    kn_text_append(&source->body, "if (lane.saves) {\n");
    for (int i = 0; i < open->count; i++) {
        kn_text_append(&source->body, "save_part(lane, %du, pack_%s(v%d));\n", i,
                       type_of(source, open->items[i]), open->items[i]);
    }
    kn_text_append(&source->body, "}\n");
}

/* A butterfly all-reduce, which leaves the total in every lane. */
static void write_exchanges(kn_source *source, const kn_folds *open) {
    kn_text_append(&source->body, "for (r = 1u; r < args.lanes; r *= 2u) {\n");
    for (int i = 0; i < open->count; i++) {
        const int fold = open->items[i];
        const char *type = type_of(source, fold);
        write_fold(source, fold,
                   kn_term_of("unpack_%s(exchange(lane, pack_%s(v%d), r))", type, type, fold));
    }
    kn_text_append(&source->body, "}\n");
}

static void write_round(kn_source *source, const kn_rounds *order, int round, int items) {
    const kn_kernel *kernel = source->kernel;
    const kn_folds open = kn_folds_of(kernel, order, round);
    for (int number = 0; number < open.count; number++) {
        const int i = open.items[number];
        const kn_instruction *fold = &kernel->instructions[i];
        const kn_term start =
            kn_constant_term(source, fold->type, kn_identity_bits(fold->combine, fold->type));
        kn_source_expand(&source->body, source->dialect->variable, type_of(source, i),
                         kn_term_of("v%d", i).text, start.text, NULL);
    }
    const bool may_split = kernel->kind == KN_KERNEL_REDUCE;
    write_walk(source, &open, may_split, items);
    if (may_split) write_part_loads(source, &open);
    write_exchanges(source, &open);
    if (may_split) write_part_saves(source, &open);
}

void kn_write_reduction(kn_source *source, int items) {
    const kn_kernel *kernel = source->kernel;
    const kn_rounds order = kn_rounds_of(kernel);
    kn_source_expand(&source->body, source->dialect->variable, "u32", "r", "0u", NULL);
    for (int round = 0; round <= order.count; round++) {
        if (round > 0) write_round(source, &order, round, items);
        for (int i = 0; i < kernel->instruction_count; i++) {
            const kn_instruction *instruction = &kernel->instructions[i];
            if (order.known_after[i] == round && instruction->level != KN_LEVEL_FULL &&
                instruction->op != KN_OP_REDUCE) {
                kn_write_instruction(source, i, "lane.output");
            }
        }
    }
    /* A row kernel stores last, so that every earlier walk reads the old values of a buffer that is
     * updated in place. */
    if (kernel->kind == KN_KERNEL_ROW || order.count == 0) {
        write_walk(source, &(kn_folds){.count = 0}, true, items);
    }
    kn_text_append(&source->body, "if (lane.finishes) {\n");
    kn_write_stores(source, KN_LEVEL_REDUCED, "lane.output");
    kn_text_append(&source->body, "}\n");
}
