// The tiled GEMM. A workgroup computes 4 * QUADS_M rows by 4 * QUADS_N columns over one chunk of k,
// and each thread 4 by 4 of those. A quad is four rows or columns in one vec4; they lie QUADS
// apart, so that neighbouring threads load and store neighbouring addresses.

const DEPTH = 16u;

// Indexed [depth][quad]; the spare quad spreads a column's writes over the memory banks.
var<workgroup> tile_a: array<vec4<f32>, DEPTH * (QUADS_M + 1u)>;
var<workgroup> tile_b: array<vec4<f32>, DEPTH * (QUADS_N + 1u)>;
var<workgroup> rows: array<Half, 4u * QUADS_M>;
var<workgroup> columns: array<Half, 4u * QUADS_N>;

struct Tile { batch: u32, row: u32, column: u32 }

// Lines past the edge repeat the last one; their results are dropped.
fn find_row(tile: Tile, i: u32) -> Half { return a_line(tile.batch, min(tile.row + i, args.m - 1u)); }
fn find_column(tile: Tile, i: u32) -> Half { return b_line(tile.batch, min(tile.column + i, args.n - 1u)); }

fn row_of(tile: Tile, i: u32) -> Half {
    if TABULATES_LINES { return rows[i]; }
    return find_row(tile, i);
}

fn column_of(tile: Tile, i: u32) -> Half {
    if TABULATES_LINES { return columns[i]; }
    return find_column(tile, i);
}

// The quad and depth of a tile's element, numbered along whichever is closer in memory.
fn place(element: u32, quads: u32, is_deep: bool) -> vec2<u32> {
    return select(vec2(element % quads, element / quads), vec2(element / DEPTH, element % DEPTH), is_deep);
}

fn fill_a(tile: Tile, element: u32, start: u32, end: u32) {
    let at = place(element, QUADS_M, a_is_deep());
    let depth = a_depth(min(start + at.y, end - 1u));
    let quad = vec4(a_load(row_of(tile, at.x), depth),
                    a_load(row_of(tile, at.x + QUADS_M), depth),
                    a_load(row_of(tile, at.x + 2u * QUADS_M), depth),
                    a_load(row_of(tile, at.x + 3u * QUADS_M), depth));
    tile_a[at.y * (QUADS_M + 1u) + at.x] = select(vec4(0.0), quad, start + at.y < end);
}

fn fill_b(tile: Tile, element: u32, start: u32, end: u32) {
    let at = place(element, QUADS_N, b_is_deep());
    let depth = b_depth(min(start + at.y, end - 1u));
    let quad = vec4(b_load(column_of(tile, at.x), depth),
                    b_load(column_of(tile, at.x + QUADS_N), depth),
                    b_load(column_of(tile, at.x + 2u * QUADS_N), depth),
                    b_load(column_of(tile, at.x + 3u * QUADS_N), depth));
    tile_b[at.y * (QUADS_N + 1u) + at.x] = select(vec4(0.0), quad, start + at.y < end);
}

// Element i of the result holds the thread's row i.
fn multiply(tile: Tile, thread: u32, first: u32, end: u32) -> mat4x4<f32> {
    if TABULATES_LINES {
        for (var i = thread; i < 4u * QUADS_M; i += THREADS) { rows[i] = find_row(tile, i); }
        for (var i = thread; i < 4u * QUADS_N; i += THREADS) { columns[i] = find_column(tile, i); }
    }
    var sums = mat4x4<f32>();
    for (var start = first; start < end; start += DEPTH) {
        workgroupBarrier();
        for (var i = 0u; i < DEPTH / QUADS_N; i++) { fill_a(tile, thread + i * THREADS, start, end); }
        for (var i = 0u; i < DEPTH / QUADS_M; i++) { fill_b(tile, thread + i * THREADS, start, end); }
        workgroupBarrier();
        for (var k = 0u; k < DEPTH; k++) {
            let a = tile_a[k * (QUADS_M + 1u) + thread / QUADS_N];
            let b = tile_b[k * (QUADS_N + 1u) + thread % QUADS_N];
            sums = mat4x4(fma(a.xxxx, b, sums[0]), fma(a.yyyy, b, sums[1]),
                          fma(a.zzzz, b, sums[2]), fma(a.wwww, b, sums[3]));
        }
    }
    return sums;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id, grid);
    let layer = group / args.tiles_n / args.tiles_m;
    let tile = Tile(layer % args.batches, group / args.tiles_n % args.tiles_m * 4u * QUADS_M,
                    group % args.tiles_n * 4u * QUADS_N);
    let chunk = layer / args.batches;
    let multiplies = args.stage == 0u && chunk < args.chunks;
    let end = select(0u, min((chunk + 1u) * args.chunk_depth, args.k), multiplies);
    var sums = multiply(tile, thread, chunk * args.chunk_depth, end);

    // Both stages leave through one loop, so that the epilogue is compiled once. Stage 1 takes one
    // position a thread.
    let flat = group * THREADS + thread;
    let results = select(u32(args.stage == 1u && flat < args.count), 16u, multiplies);
    if results == 1u { sums[0].x = sum_of_parts(flat); }
    for (var i = 0u; i < results; i++) {
        let row = tile.row + thread / QUADS_N + i / 4u * QUADS_M;
        let column = tile.column + thread % QUADS_N + i % 4u * QUADS_N;
        if !multiplies || (row < args.m && column < args.n) {
            let p = tile.batch * args.batch_step + row * args.row_step + column;
            deliver(select(flat, p, multiplies), chunk, sums[0].x);
        }
        sums = shifted(sums);
    }
}
