// What the GEMM templates share. Each multiplies `batches` pairs of an [m, k] matrix A and a [k, n]
// matrix B.
//
// An element's address is the sum of two halves that are worked out apart: one from its line (a row
// of A or a column of B) and one from its depth along k. A matmul or a convolution supplies a_line,
// a_depth, a_load, b_line, b_depth and b_load; an operand "is deep" if it is K-major. Generated:
// read_a(address), read_b(address), epilogue(p, product).
//
// Split-K: with several chunks of k, stage 0 saves each one's sums, and stage 1 adds them in a
// fixed order.

alias Half = vec4<u32>; // an address, and three spatial coordinates

fn four_parts(p: u32, first: u32) -> vec4<f32> {
    let chunks = first + vec4(0u, 1u, 2u, 3u);
    let at = min(chunks, vec4(args.chunks - 1u)) * args.count + p;
    let parts = vec4(workspace[at.x], workspace[at.y], workspace[at.z], workspace[at.w]);
    return select(vec4(0.0), parts, chunks < vec4(args.chunks));
}

// Eight loads at a time, since the few threads here spend their time waiting for memory.
fn sum_of_parts(p: u32) -> f32 {
    var sums = vec4(0.0);
    for (var chunk = 0u; chunk < args.chunks; chunk += 8u) {
        sums += four_parts(p, chunk) + four_parts(p, chunk + 4u);
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
}

fn deliver(p: u32, chunk: u32, sum: f32) {
    if args.stage == 0u && args.chunks > 1u {
        workspace[chunk * args.count + p] = sum;
    } else {
        epilogue(p, sum);
    }
}

// Brings the next sum to the front, where indexing would move them all out of registers.
fn shifted(sums: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(vec4(sums[0].yzw, sums[1].x), vec4(sums[1].yzw, sums[2].x),
                  vec4(sums[2].yzw, sums[3].x), sums[3].yzwx);
}
