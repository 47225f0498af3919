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
    var fetched: array<mat2x4<f32>, PARTS>;
    if IS_PIPELINED { unroll i < PARTS { fetched[i] = fetch_$0_and_$1(other_first, i * LANES); } }
    for (var first = 0u; first < args.$0_columns; first += PARTS * LANES) {
        if !IS_PIPELINED { unroll i < PARTS { fetched[i] = fetch_$0_and_$1(other_first, first + i * LANES); } }
        workgroupBarrier();
        unroll i < PARTS {
            let is_inside = first + i * LANES + fetcher.y < args.$0_columns;
            parts[i][fetcher.y][fetcher.x] = select(vec4(0.0), fetched[i][0], is_inside);
            parts[2u + i][fetcher.y][fetcher.x] = select(vec4(0.0), fetched[i][1], is_inside);
        }
        workgroupBarrier();
        if IS_PIPELINED && first + PARTS * LANES < args.$0_columns {
            unroll i < PARTS { fetched[i] = fetch_$0_and_$1(other_first, first + (PARTS + i) * LANES); }
        }
        for (var i = 0u; i < PARTS && has_lines && first + i * LANES < args.$0_columns; i++) { sums = add_part(sums, i, 2u + i); }
    }
    return sums;
}
