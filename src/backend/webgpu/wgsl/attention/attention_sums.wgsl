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
    var fetched: vec4<f32>;
    let slabs = min((end - other_first + LANES - 1u) / LANES, 4u);
    if IS_PIPELINED { fetched = fetch_for_$0(other_first, first_column); }
    for (var slab = 0u; slab < slabs; slab++) {
        let first = other_first + slab * LANES;
        if !IS_PIPELINED { fetched = fetch_for_$0(first, first_column); }
        workgroupBarrier();
        other_slab[fetcher.x][fetcher.y] = select(vec4(0.0), fetched, first + fetcher.x < end);
        workgroupBarrier();
        if IS_PIPELINED && slab + 1u < slabs { fetched = fetch_for_$0(first + LANES, first_column); }
        if !has_lines { continue; }
        if IS_PIPELINED {
            unroll k < 16 { sums = add_outer(sums, posted[slab][k][lane.x], other_slab[k][lane.y]); }
        } else {
            for (var k = 0u; k < LANES; k++) { sums = add_outer(sums, posted[slab][k][lane.x], other_slab[k][lane.y]); }
        }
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
