// A GEMM without tiles: one thread for each result and chunk of k. For thin ones, such as a matrix
// by a vector, that would leave a tile nearly empty.

fn chunk_sum(p: u32, chunk: u32) -> f32 {
    let at = batch_and_row(p);
    let end = min((chunk + 1u) * args.chunk_depth, enter_batch(at.x));
    let row = a_line(at.x, at.y);
    let column = b_line(at.x, p % args.n);
    var sum = 0.0;
    for (var k = chunk * args.chunk_depth; k < end; k++) {
        sum = fma(a_load(row, a_depth(k)), b_load(column, b_depth(k)), sum);
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let number = group_number(id, grid) * THREADS + thread;
    let p = number % args.count;
    let chunk = number / args.count;
    if chunk >= select(args.chunks, 1u, stage_of(id) == 1u) { return; }
    var sum: f32;
    if stage_of(id) == 1u { sum = sums_of_parts(vec4(p)).x; } else { sum = chunk_sum(p, chunk); }
    if stage_of(id) == 1u || args.chunks == 1u {
        store(p, compute(p, sum));
    } else {
        workspace[chunk * args.count + p] = sum;
    }
}
