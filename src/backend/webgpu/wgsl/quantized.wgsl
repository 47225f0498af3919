// x times a weight quantized to int8 or int4. LANES neighbouring threads share one result, and read
// neighbouring words. Generated: read_x(p), read_word(p), read_scale(p), write_y(p, value).

const PER_WORD = 32u / BITS;

var<workgroup> sums: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id, grid);
    let row = group % args.m;
    let column = group / args.m * (THREADS / LANES) + thread / LANES;
    let lane = thread % LANES;
    // A spare thread cannot leave, as it must meet the barrier.
    let end = select(0u, args.words, column < args.n);
    var sum = 0.0;
    for (var w = lane; w < end; w += LANES) {
        let word = read_word(column * args.words + w);
        var part = 0.0;
        for (var i = 0u; i < PER_WORD; i++) {
            let field = (word << (32u - BITS - i * BITS)) >> (32u - BITS);
            part += f32(field) * read_x((row * args.words + w) * PER_WORD + i);
        }
        sum += part * read_scale((column * args.words + w) / args.block_words);
    }
    sums[thread] = sum;
    workgroupBarrier();
    if lane != 0u || column >= args.n { return; }
    for (var other = 1u; other < LANES; other++) { sum += sums[thread + other]; }
    write_y(row * args.n + column, sum);
}
