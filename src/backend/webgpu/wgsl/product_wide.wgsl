// The tiled GEMM for large results: a workgroup computes a tile of 128 by 128, and each thread 8 by
// 8 of it, which halves the reads of shared memory. A thread fetches the same quad of lines at
// every depth, and does so for the next slab before it multiplies this one.

const DEPTH = 8u;
const QUADS = 32u; // the four lines of a quad lie this far apart
const PITCH = QUADS + 1u; // the spare quad spreads a column's writes over the memory banks

var<workgroup> slab_a: array<vec4<f32>, DEPTH * PITCH>;
var<workgroup> slab_b: array<vec4<f32>, DEPTH * PITCH>;

struct Quad { x: Half, y: Half, z: Half, w: Half }

// Each block is one of the thread's two quads of rows by one of its two of columns.
struct Sums { b0: mat4x4<f32>, b1: mat4x4<f32>, b2: mat4x4<f32>, b3: mat4x4<f32> }

// The quad and depth that a thread fetches, numbered along whichever is closer in memory.
fn place(thread: u32, is_deep: bool) -> vec2<u32> {
    return select(vec2(thread % QUADS, thread / QUADS), vec2(thread / DEPTH, thread % DEPTH), is_deep);
}

// Lines past the edge repeat the last one; their results are dropped.
fn lines_from(first: u32, count: u32) -> vec4<u32> {
    return min(first + vec4(0u, 1u, 2u, 3u) * QUADS, vec4(count - 1u));
}

fn fetch_a(rows: Quad, k: u32, end: u32) -> vec4<f32> {
    let depth = a_depth(min(k, end - 1u));
    return vec4(a_load(rows.x, depth), a_load(rows.y, depth), a_load(rows.z, depth), a_load(rows.w, depth));
}

fn fetch_b(columns: Quad, k: u32, end: u32) -> vec4<f32> {
    let depth = b_depth(min(k, end - 1u));
    return vec4(b_load(columns.x, depth), b_load(columns.y, depth), b_load(columns.z, depth),
                b_load(columns.w, depth));
}

fn add_outer(sums: mat4x4<f32>, a: vec4<f32>, b: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(fma(a.xxxx, b, sums[0]), fma(a.yyyy, b, sums[1]),
                  fma(a.zzzz, b, sums[2]), fma(a.wwww, b, sums[3]));
}

fn add_depth(sums: Sums, thread: u32, k: u32) -> Sums {
    let row = k * PITCH + thread / 16u % 16u;
    let column = k * PITCH + thread % 16u;
    let a0 = slab_a[row];
    let a1 = slab_a[row + 16u];
    let b0 = slab_b[column];
    let b1 = slab_b[column + 16u];
    return Sums(add_outer(sums.b0, a0, b0), add_outer(sums.b1, a0, b1),
                add_outer(sums.b2, a1, b0), add_outer(sums.b3, a1, b1));
}

fn add_four_depths(sums: Sums, thread: u32, k: u32) -> Sums {
    let two = add_depth(add_depth(sums, thread, k), thread, k + 1u);
    return add_depth(add_depth(two, thread, k + 2u), thread, k + 3u);
}

fn multiply(batch: u32, corner: vec2<u32>, thread: u32, first: u32, end: u32) -> Sums {
    let a_at = place(thread, a_is_deep());
    let b_at = place(thread, b_is_deep());
    let r = lines_from(corner.x + a_at.x, args.m);
    let c = lines_from(corner.y + b_at.x, args.n);
    let rows = Quad(a_line(batch, r.x), a_line(batch, r.y), a_line(batch, r.z), a_line(batch, r.w));
    let columns = Quad(b_line(batch, c.x), b_line(batch, c.y), b_line(batch, c.z), b_line(batch, c.w));
    var sums = Sums();
    var a = fetch_a(rows, first + a_at.y, args.k);
    var b = fetch_b(columns, first + b_at.y, args.k);
    for (var start = first; start < end; start += DEPTH) {
        workgroupBarrier();
        slab_a[a_at.y * PITCH + a_at.x] = select(vec4(0.0), a, start + a_at.y < end);
        slab_b[b_at.y * PITCH + b_at.x] = select(vec4(0.0), b, start + b_at.y < end);
        workgroupBarrier();
        a = fetch_a(rows, start + DEPTH + a_at.y, end);
        b = fetch_b(columns, start + DEPTH + b_at.y, end);
        sums = add_four_depths(add_four_depths(sums, thread, 0u), thread, 4u);
    }
    return sums;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id, grid);
    let layer = group / args.tiles_n / args.tiles_m;
    let batch = layer % args.batches;
    let corner = vec2(group / args.tiles_n % args.tiles_m, group % args.tiles_n) * 4u * QUADS;
    let chunk = layer / args.batches;
    let multiplies = args.stage == 0u && chunk < args.chunks;
    let end = select(0u, min((chunk + 1u) * args.chunk_depth, args.k), multiplies);
    var sums = multiply(batch, corner, thread, chunk * args.chunk_depth, end);

    // As in product_tiled.wgsl, both stages leave through one loop that shifts the sums.
    let flat = group * THREADS + thread;
    let results = select(u32(args.stage == 1u && flat < args.count), 64u, multiplies);
    var block = sums.b0;
    if results == 1u { block[0].x = sum_of_parts(flat); }
    for (var i = 0u; i < results; i++) {
        let row = corner.x + thread / 16u + i / 32u * 16u + i / 4u % 4u * QUADS;
        let column = corner.y + thread % 16u + i / 16u % 2u * 16u + i % 4u * QUADS;
        if !multiplies || (row < args.m && column < args.n) {
            let p = batch * args.batch_step + row * args.row_step + column;
            deliver(select(flat, p, multiplies), chunk, block[0].x);
        }
        block = shifted(block);
        if i % 16u == 15u {
            block = sums.b1;
            sums = Sums(sums.b0, sums.b2, sums.b3, sums.b3);
        }
    }
}
