// A pattern: the result $0 sums lines of $1, weighted by the posted factors, in $2 blocks of 64
// columns.

var<private> $0_sums: array<mat4x4<f32>, $2>;

fn fetch_for_$0(first_line: u32, first_column: u32) -> vec4<f32> {
    let line = min(first_line + fetcher.x, args.$1_lines - 1u);
    let at = min(first_column + fetcher.y + SPREAD, vec4(args.$1_columns - 1u));
    return vec4($1_at(line, at.x), $1_at(line, at.y), $1_at(line, at.z), $1_at(line, at.w));
}

fn add_block_to_$0(block: mat4x4<f32>, other_first: u32, end: u32, first_column: u32) -> mat4x4<f32> {
    var sums = block;
    var fetched: array<vec4<f32>, PARTS>;
    let count = min((end - other_first + LANES - 1u) / LANES, 4u);
    if IS_PIPELINED { unroll i < PARTS { fetched[i] = fetch_for_$0(other_first + i * LANES, first_column); } }
    for (var done = 0u; done < count; done += PARTS) {
        let first = other_first + done * LANES;
        if !IS_PIPELINED { unroll i < PARTS { fetched[i] = fetch_for_$0(first + i * LANES, first_column); } }
        workgroupBarrier();
        unroll i < PARTS { parts[4u + i][fetcher.x][fetcher.y] = select(vec4(0.0), fetched[i], first + i * LANES + fetcher.x < end); }
        workgroupBarrier();
        if IS_PIPELINED && done + PARTS < count {
            unroll i < PARTS { fetched[i] = fetch_for_$0(first + (PARTS + i) * LANES, first_column); }
        }
        for (var i = 0u; i < PARTS && has_lines && done + i < count; i++) { sums = add_part(sums, done + i, 4u + i); }
    }
    return sums;
}

fn add_to_$0(factors: mat4x4<f32>, other_first: u32, end: u32) {
    post(factors);
    unroll block < $2 { $0_sums[block] = add_block_to_$0($0_sums[block], other_first, end, block * TILE); }
}

fn store_$0() {
    unroll block < $2 {
        unroll r < 4 {
            var row = $0_sums[block][r];
            let end = select(0u, min(args.$0_columns, (block + 1u) * TILE), own_lines[r] < args.$0_lines);
            for (var column = block * TILE + lane.y; column < end; column += LANES) {
                set_$0(own_lines[r], column, row.x);
                row = row.yzwx;
            }
        }
    }
}
