// A pattern: the dot products of the own lines of $0 with a tile of lines of $1.

fn fetch_$0_and_$1(other_first: u32, first_column: u32) -> mat2x4<f32> {
    let own = min(own_first + 4u * fetcher.x + vec4(0u, 1u, 2u, 3u), vec4(args.$0_lines - 1u));
    let other = min(other_first + fetcher.x + SPREAD, vec4(args.$1_lines - 1u));
    let column = min(first_column + fetcher.y, args.$0_columns - 1u);
    return mat2x4(vec4($0_at(own.x, column), $0_at(own.y, column), $0_at(own.z, column), $0_at(own.w, column)),
                  vec4($1_at(other.x, column), $1_at(other.y, column), $1_at(other.z, column), $1_at(other.w, column)));
}

fn $0_by_$1(other_first: u32) -> mat4x4<f32> {
    var sums = mat4x4<f32>();
    var fetched: mat2x4<f32>;
    if IS_PIPELINED { fetched = fetch_$0_and_$1(other_first, 0u); }
    for (var first = 0u; first < args.$0_columns; first += LANES) {
        if !IS_PIPELINED { fetched = fetch_$0_and_$1(other_first, first); }
        workgroupBarrier();
        own_slab[fetcher.y][fetcher.x] = select(vec4(0.0), fetched[0], first + fetcher.y < args.$0_columns);
        other_slab[fetcher.y][fetcher.x] = select(vec4(0.0), fetched[1], first + fetcher.y < args.$0_columns);
        workgroupBarrier();
        if IS_PIPELINED && first + LANES < args.$0_columns { fetched = fetch_$0_and_$1(other_first, first + LANES); }
        if !has_lines { continue; }
        if IS_PIPELINED {
            unroll k < 16 { sums = add_outer(sums, own_slab[k][lane.x], other_slab[k][lane.y]); }
        } else {
            for (var k = 0u; k < LANES; k++) { sums = add_outer(sums, own_slab[k][lane.x], other_slab[k][lane.y]); }
        }
    }
    return sums;
}
