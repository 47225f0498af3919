// The tiled GEMM. A workgroup of LANES_M by LANES_N threads computes one tile over one chunk of k. A
// quad is four rows or columns in one vec4; they lie a quarter of the tile apart, so that
// neighbouring threads load and store neighbouring addresses. A thread computes QUADS_M by QUADS_N
// quads. It fetches the same quad of lines at every depth: if IS_PIPELINED, for the next slab of
// DEPTH before it multiplies this one.

const QUARTER_M = LANES_M * QUADS_M;
const QUARTER_N = LANES_N * QUADS_N;

// The spare lane spreads a line's writes over the memory banks. Each index is clamped by the
// compiler, which costs nothing for one that is constant or the same in every trip.
var<workgroup> slab_a: array<array<array<vec4<f32>, LANES_M + 1u>, DEPTH>, QUADS_M>;
var<workgroup> slab_b: array<array<array<vec4<f32>, LANES_N + 1u>, DEPTH>, QUADS_N>;

var<private> sums: array<array<vec4<f32>, QUADS_N>, ROWS>; // ROWS is 4 * QUADS_M
var<private> fetched_a: array<vec4<f32>, FETCHES_A>;
var<private> fetched_b: array<vec4<f32>, FETCHES_B>;

// What a thread fetches of an operand.
struct Share { quad: u32, depth: u32, x: Half, y: Half, z: Half, w: Half }

// The quad and the first depth, numbered along whichever is closer in memory.
fn place(thread: u32, quarter: u32, is_deep: bool) -> vec2<u32> {
    let depths = THREADS / quarter;
    return select(vec2(thread % quarter, thread / quarter), vec2(thread / depths, thread % depths), is_deep);
}

// Lines past the edge repeat the last one; their results are dropped.
fn share_of_a(batch: u32, first: u32, thread: u32) -> Share {
    let at = place(thread, QUARTER_M, a_is_deep());
    let r = min(first + at.x + vec4(0u, 1u, 2u, 3u) * QUARTER_M, vec4(args.m - 1u));
    return Share(at.x, at.y, a_line(batch, r.x), a_line(batch, r.y), a_line(batch, r.z), a_line(batch, r.w));
}

fn share_of_b(batch: u32, first: u32, thread: u32) -> Share {
    let at = place(thread, QUARTER_N, b_is_deep());
    let c = min(first + at.x + vec4(0u, 1u, 2u, 3u) * QUARTER_N, vec4(args.n - 1u));
    return Share(at.x, at.y, b_line(batch, c.x), b_line(batch, c.y), b_line(batch, c.z), b_line(batch, c.w));
}

fn fetch(a: Share, b: Share, start: u32, end: u32) {
    unroll i < FETCHES_A {
        let depth = a_depth(min(start + a.depth + i * (DEPTH / FETCHES_A), end - 1u));
        fetched_a[i] = vec4(a_load(a.x, depth), a_load(a.y, depth), a_load(a.z, depth), a_load(a.w, depth));
    }
    unroll i < FETCHES_B {
        let depth = b_depth(min(start + b.depth + i * (DEPTH / FETCHES_B), end - 1u));
        fetched_b[i] = vec4(b_load(b.x, depth), b_load(b.y, depth), b_load(b.z, depth), b_load(b.w, depth));
    }
}

fn fill(a: Share, b: Share, depths: u32) {
    unroll i < FETCHES_A {
        let k = a.depth + i * (DEPTH / FETCHES_A);
        slab_a[a.quad / LANES_M][k][a.quad % LANES_M] = select(vec4(0.0), fetched_a[i], k < depths);
    }
    unroll i < FETCHES_B {
        let k = b.depth + i * (DEPTH / FETCHES_B);
        slab_b[b.quad / LANES_N][k][b.quad % LANES_N] = select(vec4(0.0), fetched_b[i], k < depths);
    }
}

fn add_depth(k: u32, lane: vec2<u32>) {
    unroll i < QUADS_M {
        let a = slab_a[i][k][lane.x];
        unroll j < QUADS_N {
            let b = slab_b[j][k][lane.y];
            unroll r < 4 { sums[4u * i + r][j] = fma(vec4(a[r]), b, sums[4u * i + r][j]); }
        }
    }
}

fn multiply(batch: u32, corner: vec2<u32>, thread: u32, lane: vec2<u32>, first: u32, end: u32) {
    let a = share_of_a(batch, corner.x, thread);
    let b = share_of_b(batch, corner.y, thread);
    if IS_PIPELINED { fetch(a, b, first, end); }
    for (var start = first; start < end; start += DEPTH) {
        if !IS_PIPELINED { fetch(a, b, start, end); }
        workgroupBarrier();
        fill(a, b, end - start);
        workgroupBarrier();
        if IS_PIPELINED {
            if QUADS_M * QUADS_N > 1u || start + DEPTH < end { fetch(a, b, start + DEPTH, end); }
            unroll k < DEPTH { add_depth(k, lane); }
        } else {
            for (var k = 0u; k < DEPTH; k++) { add_depth(k, lane); }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id, grid);
    let layer = group / args.tiles_n / args.tiles_m;
    let batch = layer % args.batches;
    let chunk = layer / args.batches;
    let corner = vec2(group / args.tiles_n % args.tiles_m * QUARTER_M, group % args.tiles_n * QUARTER_N) * 4u;
    let lane = lane_in_squares(thread, LANES_N);
    let is_summing = stage_of(id) == 1u;
    if is_summing {
        sums[0][0] = sums_of_parts(summed_positions(group, thread));
    } else {
        if chunk >= args.chunks { return; }
        let first = chunk * args.chunk_depth;
        let end = min(first + args.chunk_depth, enter_batch(batch));
        if first < end { multiply(batch, corner, thread, lane, first, end); }
    }

    // Both stages leave through one loop, so that the epilogue is compiled once. It shifts the sums
    // to the front, where indexing would move them all out of registers.
    for (var i = 0u; i < ROWS; i++) {
        let start = row_position(batch, corner.x + lane.x + i / 4u * LANES_M + i % 4u * QUARTER_M);
        var row = sums[0];
        for (var j = 0u; j < QUADS_N; j++) {
            let columns = corner.y + lane.y + j * LANES_N + vec4(0u, 1u, 2u, 3u) * QUARTER_N;
            let positions = select(vec4(NOWHERE), start + columns, columns < vec4(select(args.n, 0u, start == NOWHERE)));
            deliver(select(positions, summed_positions(group, thread), is_summing), chunk, row[0], is_summing);
            if is_summing { return; }
            unroll q < QUADS_N { row[q] = row[min(q + 1u, QUADS_N - 1u)]; }
        }
        unroll r < ROWS { sums[r] = sums[min(r + 1u, ROWS - 1u)]; }
    }
}
