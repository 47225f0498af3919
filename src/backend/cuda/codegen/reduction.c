/* Writes reduce kernels and row kernels (softmax, norms); cu/reduce_lane.cu says how threads share
 * the work. A fold is one reduction, and a walk one loop over the reduced axis. The shape and the
 * GPU fix the order of every sum. */
#include "backend/codegen/reduction.h"
#include "backend/codegen/scalar.h"
#include "backend/cuda/codegen/vectorized.h"

#define MOST_PER_LANE 2048 /* short runs keep sums accurate */
#define LONG_ROW_PACKS 4096
#define LONG_ROW_THREADS 512 /* few rows are then in flight, and later walks find them in cache */
#define WARP_BITS 5
#define SECTOR_BYTES 128
#define MOST_ITEMS 4
#define EVEN_WAVES 12 /* blocks for a multiprocessor, which suit one that holds 2, 3, 4 or 6 */
#define MOST_SUMMED_COLUMNS 16 /* of a thread */
#define SUMMING_BLOCKS 2       /* for each multiprocessor; each saves its column sums */

typedef struct reduction_layout {
    int width, outputs, items; /* of a thread */
    int lane_bits;
    bool is_resident;                  /* a thread's whole share is loaded into registers once */
    bool is_kept[KN_MAX_INSTRUCTIONS]; /* in registers too, by an earlier walk */
} reduction_layout;

static reduction_layout plan(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_reduction_shape shape = kernel->reduction;
    const bool is_innermost = shape.inner == 1;
    reduction_layout chosen = {.width =
                                   kn_cuda_width(code, is_innermost ? shape.extent : shape.inner)};
    chosen.outputs = is_innermost ? 1 : chosen.width;
    const int64_t packs = shape.extent * chosen.outputs / chosen.width;
    const int64_t teams = shape.outer * shape.inner / chosen.outputs;
    const int64_t busy = code->target->resident_threads / 2;
    const bool sums_columns = kn_column_sum_count(kernel) > 0;
    kn_cuda_mark_hoisted(code, shape.extent, shape.inner);
    /* Narrow packs need more of them in flight. */
    const int most = is_innermost || chosen.width > 2 ? MOST_ITEMS : 4 * MOST_ITEMS / chosen.width;
    int items = kn_cuda_affordable_items(code, chosen.width, most);
    if (sums_columns) {
        /* Each thread keeps to its columns. */
        items = KN_MAX(KN_MIN(items, MOST_SUMMED_COLUMNS / chosen.width),
                       (int)kn_ceil_div(packs, code->threads));
    } else if (kernel->kind == KN_KERNEL_ROW && packs >= LONG_ROW_PACKS) {
        code->threads = LONG_ROW_THREADS;
        code->resident_blocks = 2;
    }

    int64_t neighbours = 1; /* teams that read one sector together */
    const int64_t run = SECTOR_BYTES / (chosen.width == 8 && shape.inner % 64 == 0 ? 2 : 4);
    while (neighbours * chosen.outputs < KN_MIN(shape.inner, run)) neighbours *= 2;
    const int64_t most_per_lane = is_innermost ? items : MOST_PER_LANE;
    int64_t lanes = 1;
    while (lanes * neighbours < code->threads && lanes < packs &&
           (packs > lanes * most_per_lane || teams * lanes < busy)) {
        lanes *= 2;
        chosen.lane_bits++;
    }
    const int64_t trips = kn_ceil_div(packs, lanes);
    chosen.items = (int)KN_MIN(trips, items);
    chosen.is_resident = kernel->kind == KN_KERNEL_ROW && trips <= items;
    code->blocks = (uint32_t)kn_ceil_div(teams * lanes, code->threads);

    /* The last block reads all partial results alone, which costs about as much as three trips of
     * the loop. */
    const int64_t most_splits = KN_MIN(kn_ceil_div(trips, items), 32 * lanes);
    const int64_t filling = busy / ((int64_t)code->blocks * code->threads);
    const int64_t even = KN_MIN((int64_t)EVEN_WAVES * code->target->multiprocessors / code->blocks,
                                trips / items / 2);
    const int64_t splits = KN_MIN(KN_MAX(filling, even), most_splits);
    const bool is_split = kernel->kind == KN_KERNEL_REDUCE && most_splits > 3 && splits > 1;
    const int64_t chunk_trips = is_split ? kn_ceil_div(trips, splits) : trips;
    code->splits = (uint32_t)kn_ceil_div(trips, chunk_trips);
    kn_cuda_index(code, "chunk_extent", chunk_trips * lanes * chosen.width / chosen.outputs);
    return chosen;
}

static void write_folds(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    const size_t parts = (size_t)(kernel->reduction.outer * kernel->reduction.inner) * code->splits;
    bool has_wide_sums = false;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *fold = &kernel->instructions[i];
        has_wide_sums |= fold->op == KN_OP_REDUCE && kn_dtype_size(fold->type) == 8;
    }
    KN_EMIT(code, "typedef %s Exchanged;\n%s%s", has_wide_sums ? "u64" : "u32", kn_cu_reduce_lane,
            code->splits > 1 ? kn_cu_arrival : "");
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *fold = &kernel->instructions[i];
        if (fold->op != KN_OP_REDUCE) continue;
        if (code->splits > 1) {
            kn_cuda_index(code, kn_term_of("parts%d", i).text, (int64_t)code->workspace_bytes);
            code->workspace_bytes += kn_round_up(parts * kn_dtype_size(fold->type), KN_ALIGNMENT);
        }
        const kn_term start = kn_constant_term(&code->source, fold->type,
                                               kn_identity_bits(fold->combine, fold->type));
        const kn_term combination = fold->combine == KN_OP_MAX && fold->type == KN_F32
                                        ? kn_term_of("largest_f32(a, b)")
                                        : kn_cuda_combination(code, fold->combine, fold->type);
        kn_source_expand(&code->source.body, kn_cu_reduce_fold, kn_dtype_name(fold->type),
                         kn_term_of("%d", i).text, combination.text, start.text);
    }
}

/* Writes `pattern` for each of the round's reductions, with its number as $0, its operand's as $1.
 */
static void for_each_fold(kn_text *text, const kn_kernel *kernel, const kn_folds *folds,
                          const char *pattern) {
    for (int i = 0; i < folds->count; i++) {
        kn_source_expand(text, pattern, NULL, kn_term_of("%d", folds->items[i]).text,
                         kn_term_of("%d", kernel->instructions[folds->items[i]].operands[0]).text,
                         NULL);
    }
}

static void write_item_fetches(kn_cuda_code *code, const reduction_layout *chosen,
                               const kn_cuda_section *section) {
    kn_cuda_declare_fetches(code, section, chosen->items);
    KN_EMIT(code, "EACH_ITEM {\nconst idx p = ITEM_POSITION;\n");
    kn_cuda_write_fetches(code, section);
    KN_EMIT(code, "}\n");
}

/* A resident row's values are computed by the first walk that needs them. */
static void write_resident_walk(kn_cuda_code *code, reduction_layout *chosen,
                                kn_cuda_section section) {
    const kn_kernel *kernel = code->source.kernel;
    bool saves[KN_MAX_INSTRUCTIONS], takes[KN_MAX_INSTRUCTIONS];
    kn_cuda_section shared = {.level = KN_LEVEL_FULL, .width = chosen->width};
    for (int i = 0; i < kernel->instruction_count; i++) {
        takes[i] = section.computes[i] && chosen->is_kept[i];
        section.computes[i] &= !takes[i];
        shared.computes[i] = section.computes[i] && kn_cuda_loads_shared_row(kernel, i);
        saves[i] = section.computes[i] && !section.has_stores && !kn_cuda_is_fetched(kernel, i);
        chosen->is_kept[i] |= saves[i];
        if (saves[i])
            KN_EMIT(code, "%s c%d[ITEMS][WIDTH];\n", kn_dtype_name(kernel->instructions[i].type),
                    i);
    }
    section.saves = saves;
    section.takes = takes;
    KN_EMIT(code, "EACH_ITEM {\nconst idx p = ITEM_POSITION;\n");
    kn_cuda_declare_fetches(code, &shared, chosen->items);
    kn_cuda_write_fetches(code, &shared);
    kn_cuda_write_pack(code, &section);
    KN_EMIT(code, "}\n");
}

static void write_walk(kn_cuda_code *code, reduction_layout *chosen, const kn_folds *folds,
                       bool stores) {
    const kn_kernel *kernel = code->source.kernel;
    kn_text sums = {0};
    for_each_fold(&sums, kernel, folds, "r$0[j % OUTPUTS] = fold$0(r$0[j % OUTPUTS], v$1);\n");
    kn_cuda_section section = {.level = KN_LEVEL_FULL,
                               .width = chosen->width,
                               .has_stores = stores,
                               .closing = kn_text_string(&sums)};
    kn_mark_walked(kernel, folds, stores, chosen->is_kept, section.computes);
    if (chosen->is_resident) {
        write_resident_walk(code, chosen, section);
    } else {
        KN_EMIT(code, "ROLLED WALK {\n");
        write_item_fetches(code, chosen, &section);
        KN_EMIT(code, "EACH_ITEM {\nconst idx p = ITEM_POSITION;\n");
        kn_cuda_write_pack(code, &section);
        KN_EMIT(code, "}\n}\n");
    }
    code->source.is_out_of_memory |= sums.failed;
    kn_text_free(&sums);
}

static void write_round(kn_cuda_code *code, reduction_layout *chosen, const kn_folds *folds) {
    const kn_kernel *kernel = code->source.kernel;
    kn_text *body = &code->source.body;
    for_each_fold(body, kernel, folds, "start$0(arguments, r$0);\n");
    write_walk(code, chosen, folds, kernel->kind == KN_KERNEL_REDUCE);
    for_each_fold(body, kernel, folds, "exchange$0(arguments, &lane, r$0);\n");
    if (code->splits == 1) return;
    for_each_fold(body, kernel, folds, "save$0(arguments, &lane, r$0);\n");
    KN_EMIT(code, "if (!arrives_last(args.counters)) return;\n");
    for_each_fold(body, kernel, folds, "collect$0(arguments, &lane, r$0);\n");
}

static void write_rounds(kn_cuda_code *code, reduction_layout *chosen) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_rounds order = kn_rounds_of(kernel);
    for (int round = 0; round <= order.count; round++) {
        const kn_folds folds = kn_folds_of(kernel, &order, round);
        if (folds.count) write_round(code, chosen, &folds);
        kn_cuda_section section = {.level = KN_LEVEL_REDUCED, .width = chosen->outputs};
        for (int i = 0; i < kernel->instruction_count; i++) {
            const kn_instruction *instruction = &kernel->instructions[i];
            section.computes[i] = order.known_after[i] == round &&
                                  instruction->op != KN_OP_REDUCE &&
                                  instruction->level == KN_LEVEL_REDUCED;
        }
        kn_cuda_write_section(code, &section, "lane.output");
    }
    /* A row kernel stores last, so that every earlier walk reads the old values of a buffer that is
     * updated in place. */
    if (kernel->kind == KN_KERNEL_ROW || order.count == 0)
        write_walk(code, chosen, &(kn_folds){.count = 0}, true);
    KN_EMIT(code, "if (lane.finishes) ");
    const kn_cuda_section stores = {
        .level = KN_LEVEL_REDUCED, .width = chosen->outputs, .has_stores = true};
    kn_cuda_write_section(code, &stores, "lane.output");
}

void kn_cuda_write_reduction(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_reduction_shape shape = kernel->reduction;
    reduction_layout chosen = plan(code);
    kn_cuda_define(code, "WIDTH", chosen.width);
    kn_cuda_define(code, "ITEMS", chosen.items);
    kn_cuda_define(code, "IS_INNERMOST", shape.inner == 1);
    kn_cuda_define(code, "IS_SPLIT", code->splits > 1);
    /* Short rows spend much of their time on exchanges, which a constant lets the compiler unroll.
     */
    const bool has_short_rows = shape.inner == 1 && chosen.lane_bits <= WARP_BITS &&
                                kernel->count > code->target->resident_threads;
    kn_source_named(&code->source, "lane_bits", chosen.lane_bits);
    KN_EMIT(code, "#define LANE_BITS %s\n",
            has_short_rows ? kn_term_of("%d", chosen.lane_bits).text : "args.lane_bits");
    kn_cuda_index(code, "outputs", shape.outer * shape.inner);
    kn_cuda_index(code, "extent", shape.extent);
    kn_cuda_divisor(code, "inner", shape.inner);
    write_folds(code);

    const bool sums_columns = kn_column_sum_count(kernel) > 0;
    if (sums_columns) {
        kn_cuda_index(code, "row_blocks", code->blocks);
        code->blocks =
            KN_MIN(code->blocks, (uint32_t)code->target->multiprocessors * SUMMING_BLOCKS);
        code->resident_blocks = 2;
        kn_cuda_write_column_sums(code, code->blocks);
    }
    KN_EMIT(code,
            "DEVICE void run_block(const Arguments *arguments, u32 block%s) {\n"
            "const Lane lane = find_lane(arguments, block);\n",
            sums_columns ? ", ColumnSums *column_sums" : "");
    kn_cuda_write_uniforms(code);
    kn_cuda_section full = {.level = KN_LEVEL_FULL, .width = chosen.width};
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *instruction = &kernel->instructions[i];
        full.computes[i] =
            instruction->level == KN_LEVEL_FULL && !kn_cuda_loads_shared_row(kernel, i);
        if (instruction->level == KN_LEVEL_REDUCED)
            KN_EMIT(code, "%s r%d[OUTPUTS];\n", kn_dtype_name(instruction->type), i);
    }
    KN_EMIT(code, "await_earlier_kernels();\n");
    kn_cuda_write_hoisted(code, chosen.width, "lane.base");
    if (chosen.is_resident) {
        KN_EMIT(code, "const idx r = lane.first;\n");
        write_item_fetches(code, &chosen, &full);
    }
    write_rounds(code, &chosen);
    KN_EMIT(code, "}\n%s", kn_cu_reduce_entry);
}
