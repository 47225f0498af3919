/* The GEMM's outer loops. A task packs what it needs, computes one tile of results in its thread's
 * scratch, and runs the epilogue while the tile is in cache. */
#include "backend/cpu/product/multiplier.h"

#include "backend/cpu/interpreter/combine.h"

#include <string.h>

/* Positions of one task of the staged epilogue. */
#define FINISH_TASK (8 * (int64_t)KN_TILE)

/* Fewer results are likely to be in the L2 cache already. */
#define MIN_FETCHED_RESULTS 32768

/* Prefetches the tile's part of each dense buffer that the epilogue reads or writes. Its rows are
 * too short for the hardware prefetcher. */
static void look_ahead_for_epilogue(const kn_multiplier *m, kn_lookahead *ahead) {
    const kn_vector_program *program = &m->launch->plan->program;
    if (m->c->is_staged || m->c->is_direct || program->kernel->count < MIN_FETCHED_RESULTS) return;
    const int64_t size = sizeof(float);
    for (int i = program->phase_start[KN_CPU_BODY]; i < program->phase_start[KN_CPU_FINISH]; i++) {
        const kn_cpu_step *step = &program->steps[i];
        if (!step->is_identity || step->size != size || ahead->count == KN_MAX_FETCHED_BUFFERS)
            continue;
        ahead->buffers[ahead->count++] = m->launch->buffers[step->buffer];
    }
    ahead->row = (m->first + m->rows.start * m->c->n) * size;
    ahead->rows = ahead->count ? m->rows.count : 0;
    ahead->row_stride = m->c->n * size;
    ahead->row_bytes = m->columns.count * size;
    ahead->lines_each = kn_ceil_div(m->c->panel * size, KN_ALIGNMENT) * m->c->strip;
}

static void multiply_packing_a(const kn_multiplier *m, kn_product_block block) {
    float *packed = (float *)(m->scratch + m->c->a_at);
    int64_t *row_offsets = m->more_offsets, *depth_offsets = row_offsets + KN_PACKED_ROWS;
    for (int64_t row = 0; row < KN_PACKED_ROWS; row += block.strip) {
        for (int i = 0; i < block.strip; i++) row_offsets[row + i] = row * block.depth + i;
    }
    for (int64_t p = 0; p < block.depth; p++) depth_offsets[p] = p * block.strip;
    for (int64_t row = 0; row < block.rows; row += KN_PACKED_ROWS) {
        kn_product_block part = block;
        part.rows = KN_MIN(KN_PACKED_ROWS, block.rows - row);
        part.row_offsets += row;
        part.c += row * block.c_row_stride;
        m->isa->pack_strips(packed, &part);
        part.a = packed;
        part.row_offsets = row_offsets;
        part.depth_offsets = depth_offsets;
        part.next.address = kn_first_fetch(&block, row, 0);
        m->isa->multiply(&part);
    }
}

/* `bytes` of the next weights go with each word of the depth and each panel. */
static int64_t fetch_step(const kn_multiplier *m, int64_t bytes) {
    const kn_contraction *c = m->c;
    const int64_t step = kn_ceil_div(bytes, kn_ceil_div(m->rows.count, c->strip));
    return c->gemm && c->gemm->strip ? step : KN_MIN(step, KN_ALIGNMENT);
}

static bool has_last_rows(const kn_multiplier *m) {
    return m->rows.start + m->c->row_block >= m->c->m;
}

/* Without help, the first strip would wait for kept weights and the others find them in the cache.
 * The next block is further along the depth, or else the first of the next columns. */
static kn_next_weights next_kept_block(const kn_multiplier *m, const kn_product_block *block,
                                       kn_position_run depth) {
    const kn_contraction *c = m->c;
    const bool has_more_depth = depth.start + depth.count < c->k;
    /* A later task of the same columns finds a few blocks in the cache. */
    if (has_more_depth ? m->rows.start > 0 && c->depth_block * 2 >= c->k : !has_last_rows(m))
        return (kn_next_weights){.address = (uintptr_t)block->b};
    const int64_t words = has_more_depth ? block->depth * c->panel
                                         : c->column_block * kn_packed_words(c, c->k) -
                                               kn_packed_words(c, depth.start) * c->panel;
    return (kn_next_weights){(uintptr_t)block->b + (uintptr_t)(4 * words),
                             4 * block->b_panel_stride, fetch_step(m, 4 * (int64_t)c->panel)};
}

/* Likewise packing would wait. Where the next columns are one run of memory, as in a linear layer's
 * weight, each pass along the depth fetches its share of them. */
static kn_next_weights next_columns(const kn_multiplier *m, const kn_product_block *block,
                                    kn_position_run depth) {
    const kn_contraction *c = m->c;
    const int64_t start = m->columns.start + c->column_block;
    if (c->b_column_stride != c->k || start >= c->n || c->splits > 1 || !has_last_rows(m))
        return (kn_next_weights){.address = (uintptr_t)block->b};
    const int64_t first = c->b_depth.offset + start * c->k + depth.start * c->column_block;
    const int64_t panel_bytes = kn_encoded_bytes(c->b_encoding, depth.count * c->panel);
    return (kn_next_weights){(uintptr_t)m->b + (uintptr_t)kn_encoded_bytes(c->b_encoding, first),
                             panel_bytes, fetch_step(m, kn_ceil_div(panel_bytes, block->depth))};
}

kn_product_block kn_begin_block(kn_multiplier *m, kn_position_run depth, bool adds,
                                kn_lookahead *ahead) {
    const kn_contraction *c = m->c;
    const int64_t panel = c->panel;
    kn_product_block block = {.c = (float *)m->tile,
                              .row_offsets = m->row_offsets,
                              .depth_offsets = m->depth_offsets,
                              .b_row_stride = panel,
                              .c_row_stride = m->tile_stride,
                              .rows = m->rows.count,
                              .vectors =
                                  kn_ceil_div(m->columns.count, c->is_narrow ? 1 : m->isa->lanes),
                              .depth = kn_packed_words(c, depth.count),
                              .strip = c->strip,
                              .adds_to_c = adds};
    if (m->launch->kept_panels) {
        const int64_t words = kn_packed_words(c, c->k);
        const int64_t column = m->batch * kn_ceil_div(c->n, panel) * panel + m->columns.start;
        block.b =
            m->launch->kept_panels + (column * words + kn_packed_words(c, depth.start) * panel);
        block.b_panel_stride = panel * words;
        block.next = next_kept_block(m, &block, depth);
    } else if (c->packs_b) {
        float *panels = (float *)(m->scratch + c->b_at);
        if (kn_moves_to_block(&m->packed, m, depth.start))
            kn_pack_panels(c, m->isa, panels, m->b, depth, m->columns);
        block.b = panels;
        block.b_panel_stride = panel * block.depth;
        block.next = next_columns(m, &block, depth);
    } else if (c->uses_dots) {
        block.b_row_stride = c->b_column_stride;
        block.b = (const float *)m->b +
                  (c->b_depth.offset + depth.start + m->columns.start * c->b_column_stride);
        block.vectors = m->columns.count;
        return block;
    } else {
        block.b_row_stride = c->b_depth.stride[0];
        block.b_panel_stride = panel;
        block.b = (const float *)m->b +
                  (c->b_depth.offset + depth.start * block.b_row_stride + m->columns.start);
    }
    if (depth.start + depth.count == c->k) look_ahead_for_epilogue(m, ahead);
    block.ahead = ahead->rows ? ahead : NULL;
    return block;
}

static void multiply_f32(kn_multiplier *m, kn_position_run depth, bool adds) {
    const kn_contraction *c = m->c;
    kn_lookahead ahead = {0};
    kn_product_block block = kn_begin_block(m, depth, adds, &ahead);
    block.a = (const float *)m->a + (c->is_channelwise ? m->columns.start
                                     : c->uses_dots    ? c->a_depth.offset + depth.start
                                                       : 0);
    if (c->uses_dots)
        m->isa->multiply_by_dots(&block);
    else if (c->is_channelwise)
        m->isa->multiply_channelwise(&block);
    else if (c->is_narrow)
        m->isa->multiply_narrow(&block);
    else if (c->packs_a)
        multiply_packing_a(m, block);
    else
        m->isa->multiply(&block);
}

static void multiply_f64(const kn_multiplier *m, kn_position_run depth, bool adds) {
    const kn_contraction *c = m->c;
    const int64_t stride = c->b_column_stride;
    m->isa->list_addresses(m->more_offsets, &c->b_depth,
                           c->b_depth.offset + m->columns.start * stride, depth);
    for (int64_t row = 0; row < m->rows.count; row++) {
        double *sums = (double *)m->tile + row * m->tile_stride;
        if (!adds) memset(sums, 0, (size_t)m->columns.count * sizeof *sums);
        for (int64_t p = 0; p < depth.count; p++) {
            const double left = ((const double *)m->a)[m->row_offsets[row] + m->depth_offsets[p]];
            const double *right = (const double *)m->b + m->more_offsets[p];
            for (int64_t j = 0; j < m->columns.count; j++) sums[j] += left * right[j * stride];
        }
    }
}

void kn_multiply_listed_rows(kn_multiplier *m, kn_position_run depth) {
    const kn_contraction *c = m->c;
    for (int i = 0; i < KN_MAX_STRIP; i++)
        m->row_offsets[m->rows.count + i] = m->row_offsets[m->rows.count - 1];
    if (c->gemm) {
        kn_multiply_encoded(m, depth);
        return;
    }
    for (int64_t done = 0; done < depth.count; done += c->depth_block) {
        const kn_position_run part = {depth.start + done,
                                      KN_MIN(c->depth_block, depth.count - done)};
        if (m->listed_depth != part.start && !c->uses_dots)
            m->isa->list_addresses(m->depth_offsets, &c->a_depth, c->a_depth.offset, part);
        m->listed_depth = part.start;
        if (m->size == 8)
            multiply_f64(m, part, done > 0);
        else
            multiply_f32(m, part, done > 0);
    }
}

static void compute_tile(kn_multiplier *m, kn_position_run depth) {
    if (depth.count == 0) {
        memset(m->tile, 0, (size_t)(m->rows.count * m->tile_stride * m->size));
    } else if (m->c->tap_depth) {
        kn_multiply_inside_border(m, depth);
    } else {
        m->isa->list_addresses(m->row_offsets, &m->c->a_rows, m->c->a_rows.offset, m->rows);
        kn_multiply_listed_rows(m, depth);
    }
}

/* `first` is the position of the tile's first column in row 0 of its matrix. */
static void stage_tile(const kn_multiplier *m, char *staged, int64_t first) {
    const char *from = m->tile;
    kn_walk walk;
    kn_walk_begin(&walk, &m->c->c_rows, first, m->rows);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);) {
        const kn_grid grid = {patch.columns,         m->columns.count, patch.column_stride,
                              m->c->c_column_stride, m->tile_stride,   1,
                              (size_t)m->size};
        for (int64_t run = 0; run < patch.rows; run++) {
            m->isa->copy_grid(staged + (patch.address + run * patch.row_stride) * m->size, from,
                              &grid);
            from += patch.columns * m->tile_stride * m->size;
        }
    }
}

static void run_epilogue(const kn_multiplier *m, kn_cpu_frame *frame, int64_t first) {
    const int64_t n = m->c->n, row_bytes = m->tile_stride * m->size;
    first += m->rows.start * n;
    if (m->columns.count < n) {
        for (int64_t row = 0; row < m->rows.count; row++) {
            kn_frame_map(frame, (kn_position_run){first + row * n, m->columns.count},
                         m->tile + row * row_bytes);
        }
        return;
    }
    /* Whole rows are one range of positions, once the gaps between them are closed. */
    const int64_t words = m->size / 4;
    if (m->tile_stride != n)
        m->isa->close_gaps((float *)m->tile, m->rows.count, n * words, m->tile_stride * words);
    kn_frame_map(frame, (kn_position_run){first, m->rows.count * n}, m->tile);
}

static int64_t batch_address(const kn_access *access, const kn_cpu_launch *launch, int64_t batch) {
    return kn_access_address(access, kn_access_origin(access, launch->parameters), batch);
}

static void multiply_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_contraction *c = launch->argument;
    const kn_cpu_kernel *plan = launch->plan;
    char *scratch = kn_scratch_of(launch, worker);
    kn_multiplier m = {.c = c,
                       .launch = launch,
                       .isa = plan->isa,
                       .size = (int64_t)kn_register_size(plan->kernel->product_dtype),
                       .scratch = scratch,
                       .tile = scratch + c->tile_at,
                       .row_offsets = (int64_t *)(scratch + c->offsets_at),
                       .listed_depth = -1};
    m.depth_offsets = m.row_offsets + c->row_block + KN_MAX_STRIP;
    m.more_offsets = m.depth_offsets + kn_packed_words(c, c->depth_block);
    if (c->gemm && c->gemm->begin) c->gemm->begin();
    kn_cpu_frame frame;
    if (!c->is_staged && !c->is_direct) kn_launch_frame(launch, worker, &frame);
    const int64_t down = kn_ceil_div(c->m, c->row_block),
                  across = kn_ceil_div(c->n, c->column_block);
    for (int64_t task; kn_next_task(worker, &task);) {
        const int64_t matrix = task / (down * across);
        const int64_t split = matrix % c->splits, batch = matrix / c->splits;
        m.rows = kn_piece(task % down, c->row_block, c->m);
        if (c->grouped_axis == KN_GROUPS_OF_ROWS) {
            const kn_position_run group = kn_group_run(c, batch);
            m.rows = kn_piece(task % down, c->row_block, group.count);
            if (m.rows.count <= 0) continue;
            m.rows.start += group.start;
        }
        m.columns = kn_piece(task / down % across, c->column_block, c->n);
        m.tile_stride = (int64_t)kn_round_up((size_t)m.columns.count, (size_t)m.isa->lanes);
        m.batch = batch;
        m.a = launch->left +
              kn_encoded_bytes(c->a_encoding, batch_address(&c->a_batch, launch, batch));
        m.b = launch->right +
              kn_encoded_bytes(c->b_encoding, batch_address(&c->b_batch, launch, batch));

        const int64_t first = batch_address(&c->c_batch, launch, batch) + c->c_rows.offset +
                              m.columns.start * c->c_column_stride;
        m.first = first;
        if (c->is_direct) {
            m.tile = launch->buffers[plan->kernel->stores[0].buffer] +
                     (first + m.rows.start * c->n) * m.size;
            m.tile_stride = c->n;
        }
        compute_tile(&m, c->grouped_axis == KN_GROUPS_OF_DEPTH
                             ? kn_group_run(c, batch)
                             : kn_piece(split, c->split_depth, c->k));
        if (c->is_staged)
            stage_tile(&m, launch->shared + split * plan->kernel->count * m.size, first);
        else if (!c->is_direct)
            run_epilogue(&m, &frame, first);
    }
    if (c->gemm && c->gemm->end) c->gemm->end();
}

void kn_contraction_multiply(const kn_contraction *c, kn_cpu_launch *launch, const char *a,
                             const char *b) {
    const int64_t tiles = kn_ceil_div(c->m, c->row_block) * kn_ceil_div(c->n, c->column_block);
    launch->argument = c;
    launch->left = a;
    launch->right = b;
    kn_launch_job(launch, c->threads, c->batches * c->splits * tiles, multiply_tasks);
}

void kn_contraction_run(const kn_contraction *c, kn_cpu_launch *launch, const char *a, int b) {
    launch->kept_panels = kn_kept_panels(c, launch, b);
    kn_contraction_multiply(c, launch, a, launch->buffers[b]);
}

static void finish_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const int64_t splits = *(const int64_t *)launch->argument;
    const kn_kernel *kernel = launch->plan->kernel;
    const int64_t size = (int64_t)kn_register_size(kernel->product_dtype);
    kn_fold_function *fold =
        kn_find_fold(launch->plan->isa, kn_compute_dtype(kernel->product_dtype));
    kn_cpu_frame frame;
    kn_launch_frame(launch, worker, &frame);
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run span = kn_piece(task, FINISH_TASK, kernel->count);
        const kn_fold one_row = {1, 1, span.count, false};
        char *sums = launch->shared + span.start * size;
        for (int64_t split = 1; split < splits; split++)
            fold(sums, sums + split * kernel->count * size, &one_row, KN_OP_ADD);
        kn_frame_map(&frame, span, sums);
    }
}

void kn_finish_partial_sums(kn_cpu_launch *launch, int64_t splits) {
    launch->argument = &splits;
    kn_launch_job(launch, launch->plan->threads,
                  kn_ceil_div(launch->plan->kernel->count, FINISH_TASK), finish_tasks);
    launch->argument = NULL;
}

void kn_contraction_finish(const kn_contraction *c, kn_cpu_launch *launch) {
    if (c->is_staged) kn_finish_partial_sums(launch, c->splits);
}
