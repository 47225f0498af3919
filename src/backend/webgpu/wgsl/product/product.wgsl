// What the templates of matmul and convolution share. A GEMM multiplies `batches` pairs of an [m, k]
// matrix A and a [k, n] matrix B.
//
// An element's address is the sum of two halves that are worked out apart: one from its line (a row
// of A or a column of B) and one from its depth along k. A matmul or a convolution supplies a_line,
// a_depth, a_load, b_line, b_depth and b_load; an operand "is deep" if it is K-major. It also
// supplies the functions of product_order.wgsl. Generated: read_a(address), read_b(address).
//
// Split-K: with several chunks of k, stage 0 saves each one's sums, and stage 1 adds them in a
// fixed order.

alias Half = vec4<u32>; // an address, and three spatial coordinates

fn parts_at(positions: vec4<u32>, chunk: u32) -> vec4<f32> {
    if chunk >= args.chunks { return vec4(0.0); }
    let at = chunk * args.count + min(positions, vec4(args.count - 1u));
    return vec4(workspace[at.x], workspace[at.y], workspace[at.z], workspace[at.w]);
}

// Several chunks at a time, since the few threads here spend their time waiting for memory.
fn sums_of_parts(positions: vec4<u32>) -> vec4<f32> {
    var sums = vec4(0.0);
    for (var chunk = 0u; chunk < args.chunks; chunk += PARTS_AT_ONCE) {
        var parts: array<vec4<f32>, PARTS_AT_ONCE>;
        unroll i < PARTS_AT_ONCE { parts[i] = parts_at(positions, chunk + i); }
        unroll i < PARTS_AT_ONCE { sums += parts[i]; }
    }
    return sums;
}

// What a thread of stage 1 takes.
fn summed_positions(group: u32, thread: u32) -> vec4<u32> {
    return (4u * group + vec4(0u, 1u, 2u, 3u)) * THREADS + thread;
}

fn deliver(positions: vec4<u32>, chunk: u32, sums: vec4<f32>, is_summed: bool) {
    if is_summed || args.chunks == 1u {
        finish_four(positions, sums);
        return;
    }
    unroll i < 4 { if positions[i] < args.count { workspace[chunk * args.count + positions[i]] = sums[i]; } }
}
