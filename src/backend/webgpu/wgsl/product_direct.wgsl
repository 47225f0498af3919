// A GEMM without tiles: one thread for each result and chunk of k. For thin ones, such as depthwise
// convolutions, that would leave a tile nearly empty.

fn chunk_sum(p: u32, chunk: u32) -> f32 {
    let batch = p / args.batch_step % args.batches;
    let row = a_line(batch, p / args.row_step % args.m);
    let column = b_line(batch, p % args.n);
    let end = min((chunk + 1u) * args.chunk_depth, args.k);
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
    if chunk >= select(args.chunks, 1u, args.stage == 1u) { return; }
    var sum: f32;
    if args.stage == 1u { sum = sum_of_parts(p); } else { sum = chunk_sum(p, chunk); }
    deliver(p, chunk, sum);
}
