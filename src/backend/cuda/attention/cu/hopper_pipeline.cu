// The flow of tiles in Hopper's attention kernels, which are persistent and warp-specialized.
//
// A task is OWN_ROWS rows of one side (queries or keys) of one head. One thread, the producer,
// takes tasks from a counter and copies their tiles to shared memory: first the OWN_TILES of those
// rows, and then for each STEP rows of the other side two tiles, into a ring of SLOTS. The query
// gradient needs its rows of y only briefly, so they go through the ring first. Each of the
// WARPGROUPS consumers computes 64 of the rows. Every slot has a barrier for when it is full and
// one for when it is empty. The order of the tasks does not change any sum.

#define PANELS ((HEAD + 63) / 64)
#define OWN_ROWS (64 * WARPGROUPS)
#define OWN_PANEL_BYTES (64 * 128)
#define OWN_TILE_BYTES (PANELS * OWN_PANEL_BYTES) // of one warpgroup
#define OWN_BYTES (WARPGROUPS * OWN_TILES * OWN_TILE_BYTES)
#define PANEL_BYTES (STEP * 128)
#define TILE_BYTES (PANELS * PANEL_BYTES)
#define Y_TILES (FINDS_DQ ? (OWN_ROWS + STEP - 1) / STEP : 0)
#define SCRATCH_BYTES (16 * 128) // of one warp
#define STATISTICS_BYTES (OWNS_KEYS ? STEP / 8 * (int)sizeof(eight_statistics) : 0)

// Shared memory. The barriers of the own slots follow those of the ring.
#define RING (OWN_SLOTS * OWN_BYTES)
#define SCRATCH (RING + SLOTS * TILE_BYTES)
#define STATISTICS (SCRATCH + 4 * WARPGROUPS * SCRATCH_BYTES)
#define TASKS (STATISTICS + SLOTS * STATISTICS_BYTES)
#define FULL(slot) (TASKS + 16 * OWN_SLOTS + 16 * (int)(slot))
#define EMPTY(slot) (FULL(slot) + 8)

typedef struct task {
    int batch, head; // the latter is a group if the kernel owns keys
    int row;         // which may be negative
    int exists;
} task;

DEVICE int own_length(const attention_arguments *a) {
    return OWNS_KEYS ? a->keys : a->queries;
}

// What those of `count` own rows that exist meet of the other side.
DEVICE span span_of_rows(const attention_arguments *a, int row, int count) {
    const int first = max(row, 0), present = min(row + count, own_length(a)) - first;
    const span none = {0, 0};
    if (present <= 0) return none;
    return OWNS_KEYS ? span_of(first, present, a->after, a->before, a->queries)
                     : span_of(first, present, a->before, a->after, a->keys);
}

DEVICE int steps_in(span rows) {
    return (int)((unsigned)max(rows.end - rows.first + STEP - 1, 0) / STEP);
}

// The statistics go on past the last query, for as far as a warpgroup or a step may reach.
DEVICE int padded_queries(const attention_arguments *a) {
    return (a->queries + STATISTICS_MARGIN + 63) & ~63;
}

DEVICE eight_statistics *statistics_at(const attention_arguments *a, int batch, int head,
                                       int query) {
    const int64_t first = ((int64_t)batch * a->heads + head) * (padded_queries(a) >> 3);
    return (eight_statistics *)a->statistics + first + (query >> 3);
}

// A map has one element along an axis that is broadcast.
DEVICE void start_tile(int to, int panel_bytes, const tensor_map *map, const attention_tensor *of,
                       int batch, int head, int row, int barrier) {
    FOR(panel, PANELS) {
        start_panel(to + panel * panel_bytes, map, 64 * panel, row, of->head_stride ? head : 0,
                    of->batch_stride ? batch : 0, barrier);
    }
}

DEVICE void start_own_tiles(const hopper_arguments *h, task at, int slot) {
    const attention_arguments *a = &h->common;
    const int barrier = FULL(SLOTS + slot);
    const int first = max(-at.row, 0) / 64;
    const int end = min(WARPGROUPS, (own_length(a) - at.row + 63) / 64);
    arrive_and_expect(barrier, (end - first) * OWN_TILES * OWN_TILE_BYTES);
    KEEP_ROLLED for (int group = first; group < end; group++) {
        FOR(i, OWN_TILES) {
            const attention_tensor *of = OWNS_KEYS ? (i ? &a->v : &a->k) : (i ? &a->dy : &a->q);
            start_tile(slot * OWN_BYTES + (group * OWN_TILES + i) * OWN_TILE_BYTES, OWN_PANEL_BYTES,
                       &h->own[i], of, at.batch, at.head, at.row + 64 * group, barrier);
        }
    }
}

// The ring's tiles are numbered from the kernel's start. Returns the slot.
DEVICE int fill_slot(unsigned number, const tensor_map *map, const attention_tensor *of, int batch,
                     int head, int row, int more_bytes) {
    const int slot = (int)(number % SLOTS);
    await_phase(EMPTY(slot), number / SLOTS - 1);
    arrive_and_expect(FULL(slot), TILE_BYTES + more_bytes);
    start_tile(RING + slot * TILE_BYTES, PANEL_BYTES, map, of, batch, head, row, FULL(slot));
    return slot;
}

DEVICE void start_step(const hopper_arguments *h, int batch, int head, int row, unsigned number) {
    const attention_arguments *a = &h->common;
    const int slot = fill_slot(number, &h->streamed[0], OWNS_KEYS ? &a->q : &a->k, batch, head, row,
                               STATISTICS_BYTES);
    if (OWNS_KEYS) {
        start_bytes(STATISTICS + slot * STATISTICS_BYTES, statistics_at(a, batch, head, row),
                    STATISTICS_BYTES, FULL(slot));
    }
    fill_slot(number + 1, &h->streamed[1], OWNS_KEYS ? &a->dy : &a->v, batch, head, row, 0);
}

// Under a causal mask the last queries and the first keys have the most work, so they go first.
DEVICE task task_numbered(const hopper_arguments *h, int number) {
    const attention_arguments *a = &h->common;
    const assignment at = assignment_of(number, a->batches, OWNS_KEYS ? a->groups : a->heads,
                                        h->tiles, h->section_heads);
    const int tile = OWNS_KEYS ? at.tile : h->tiles - 1 - at.tile;
    const task result = {at.batch, at.head, tile * OWN_ROWS - h->padding, 1};
    return result;
}

DEVICE void produce(const hopper_arguments *h) {
    const attention_arguments *a = &h->common;
    const int group_heads = a->group_heads;
    unsigned tiles = 0;
    for (unsigned round = 0, number = BLOCK;; round++) {
        const int slot = (int)(round % OWN_SLOTS);
        task *posted = (task *)(shared_memory + TASKS) + slot;
        if ((int)number >= h->tasks) {
            await_phase(EMPTY(SLOTS + slot), round / OWN_SLOTS - 1);
            posted->exists = 0;
            arrive_if(true, FULL(SLOTS + slot));
            return;
        }
        const task at = task_numbered(h, (int)number);
        const span rows = span_of_rows(a, at.row, OWN_ROWS);
        const int first = OWNS_KEYS ? at.head * group_heads : at.head / group_heads;
        await_phase(EMPTY(SLOTS + slot), round / OWN_SLOTS - 1);
        *posted = at;
        start_own_tiles(h, at, slot);
        KEEP_ROLLED for (int i = 0; i < Y_TILES; i++)
            fill_slot(tiles++, &h->y, &a->y, at.batch, at.head, at.row + i * STEP, 0);
        KEEP_ROLLED for (int head = first; head < first + (OWNS_KEYS ? group_heads : 1); head++) {
            KEEP_ROLLED for (int row = rows.first; row < rows.end; row += STEP, tiles += 2)
                start_step(h, at.batch, head, row, tiles);
        }
        // Each task draws one number, so the counter ends at 0.
        number = GRID + take_number(h->counter, h->tasks - 1);
    }
}

// Where a consumer is in the stream of tasks and tiles.
typedef struct consumer {
    int group, warp;                   // the latter counts within the group
    int scratch, own;                  // where this warp's scratch and the own tiles are
    unsigned round, tiles;             // how many tasks and tiles of the ring it is done with
    task at;                           // with the first row of this warpgroup
    int warp_row;                      // and that of this warp
    span rows;                         // of the other side, for this warpgroup
    int skipped_before, skipped_after; // steps that only other warpgroups need
} consumer;

// False after the last one.
DEVICE bool await_task(const attention_arguments *a, consumer *c) {
    const int slot = (int)(c->round % OWN_SLOTS);
    await_phase(FULL(SLOTS + slot), c->round / OWN_SLOTS);
    const task posted = ((const task *)(shared_memory + TASKS))[slot];
    if (!uniform(posted.exists)) return false;
    const int row = uniform(posted.row);
    c->at = posted;
    c->at.row = row + 64 * c->group;
    c->warp_row = c->at.row + 16 * c->warp;
    c->own = slot * OWN_BYTES + c->group * OWN_TILES * OWN_TILE_BYTES;
    c->rows = span_of_rows(a, c->at.row, 64);
    const span all = span_of_rows(a, row, OWN_ROWS);
    const int steps = steps_in(c->rows);
    c->skipped_before = steps ? (int)((unsigned)(c->rows.first - all.first) / STEP) : 0;
    c->skipped_after = steps_in(all) - steps - c->skipped_before;
    return true;
}

DEVICE bool has_rows(const attention_arguments *a, const consumer *c) {
    return c->at.row >= 0 && c->at.row < own_length(a);
}

DEVICE void release_slot(int slot) {
    synchronize_warp();
    arrive_if(LANE == 0, EMPTY(slot));
}

DEVICE void release_own_tiles(consumer *c) {
    release_slot(SLOTS + (int)(c->round++ % OWN_SLOTS));
}

// Returns its slot.
DEVICE int await_tile(unsigned number) {
    await_phase(FULL(number % SLOTS), number / SLOTS);
    return (int)(number % SLOTS);
}

// The assembler moves a wait for products ahead of any arithmetic, but not ahead of a loop. This is
// one that ends at once, for a tile that the warp holds.
DEVICE void keep_wait_below(unsigned held_tile) {
    await_tile(held_tile);
}

// If TAKES_TURNS, the warpgroups start their products in turn, so that one's softmax runs beside
// another's products.
DEVICE void await_turn(const consumer *c) {
    if (TAKES_TURNS) await_signal(1 + c->group);
}

DEVICE void end_turn(const consumer *c) {
    if (TAKES_TURNS) send_signal(c->group == WARPGROUPS - 1 ? 1 : 2 + c->group);
}

DEVICE void skip_steps(consumer *c, int count) {
    KEEP_ROLLED for (int step = 0; step < count; step++) {
        await_turn(c);
        end_turn(c);
        FOR(i, 2) release_slot(await_tile(c->tiles++));
    }
}

// Each pass has its own.
DEVICE void run_task(const attention_arguments *a, consumer *c);

KERNEL void kiln_kernel(const IN_CONSTANT_MEMORY hopper_arguments arguments) {
    if (THREAD == 0) {
        FOR(i, OWN_TILES) prefetch_map(&arguments.own[i]);
        FOR(i, 2) prefetch_map(&arguments.streamed[i]);
        if (FINDS_DQ) prefetch_map(&arguments.y);
        FOR(slot, SLOTS + OWN_SLOTS) {
            create_barrier(FULL(slot), 1);
            create_barrier(EMPTY(slot), 4 * WARPGROUPS);
        }
        show_barriers_to_copies();
    }
    synchronize_block();
    await_earlier_kernels();
    const int warp = uniform(WARP), group = (warp >> 2) - 1;
    if (group < 0) {
        keep_only_registers(PRODUCER_REGISTERS);
        if (THREAD == 0) produce(&arguments);
    } else {
        take_registers(CONSUMER_REGISTERS);
        consumer c;
        c.group = group;
        c.warp = warp & 3;
        c.scratch = SCRATCH + (warp - 4) * SCRATCH_BYTES;
        c.round = c.tiles = 0;
        if (group == WARPGROUPS - 1) end_turn(&c);
        while (await_task(&arguments.common, &c)) {
            run_task(&arguments.common, &c);
            synchronize_warp(); // which lets the compiler keep the loop in uniform registers
        }
    }
}
