// Fused attention, after FlashAttention: the scores are never stored. A workgroup owns 64 lines,
// queries or keys, and walks over the lines on the other side in tiles of 64. A thread holds a block
// of 4 by 4 in a mat4x4: own lines that are neighbours, by other lines or columns that lie 16 apart.
// Operands pass through slabs of PARTS * 16, so workgroup memory does not grow with a head.
// Generated for each tensor: NAME_at(line, column) or set_NAME(line, column, value).

const TILE = 64u;
const LANES = 16u;
const SPREAD = vec4(0u, 16u, 32u, 48u);

// A part is indexed [depth][lane]; the spare lane spreads a line's writes over the memory banks.
// Products have a slab of each operand in the first four. Sums have the posted factors there, and a
// slab in the last two.
var<workgroup> parts: array<array<array<vec4<f32>, LANES + 1u>, LANES>, 6>;

var<private> batch: u32;
var<private> head: u32;
var<private> key_head: u32;
var<private> own_first: u32;
var<private> own_lines: vec4<u32>; // of this thread
var<private> has_lines: bool;      // a thread without any only fetches for the others
var<private> lane: vec2<u32>;      // along the own side, and along the other
var<private> fetcher: vec2<u32>;   // likewise, but with y running through neighbouring threads

// The workgroups of a head are neighbours. Gives its number, which may lie past the last.
fn take_tile(group: u32, thread: u32, lines: u32, is_backwards: bool) -> u32 {
    let tiles = (lines + TILE - 1u) / TILE;
    own_first = select(group % tiles, tiles - 1u - group % tiles, is_backwards) * TILE;
    lane = lane_in_squares(thread, LANES);
    fetcher = vec2(thread / LANES, thread % LANES);
    own_lines = own_first + 4u * lane.x + vec4(0u, 1u, 2u, 3u);
    has_lines = own_lines.x < lines;
    return group / tiles;
}

fn take_head(number: u32) {
    batch = number / args.heads;
    head = number % args.heads;
    key_head = head / args.group_heads;
}

// The last queries come first, since under a causal mask they see the most keys.
fn take_queries(group: u32, thread: u32) -> u32 { return take_tile(group, thread, args.q_lines, true); }

// The first and the end of the other lines that the own ones meet.
fn reach(back: u32, ahead: u32, lines: u32) -> vec2<u32> {
    return vec2(own_first - min(own_first, back), min(own_first + TILE + ahead, lines));
}

fn add_outer(sums: mat4x4<f32>, a: vec4<f32>, b: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(fma(a.xxxx, b, sums[0]), fma(a.yyyy, b, sums[1]),
                  fma(a.zzzz, b, sums[2]), fma(a.wwww, b, sums[3]));
}

fn add_part(block: mat4x4<f32>, own_part: u32, other_part: u32) -> mat4x4<f32> {
    var sums = block;
    if IS_PIPELINED {
        unroll k < 16 { sums = add_outer(sums, parts[own_part][k][lane.x], parts[other_part][k][lane.y]); }
    } else {
        for (var k = 0u; k < LANES; k++) { sums = add_outer(sums, parts[own_part][k][lane.x], parts[other_part][k][lane.y]); }
    }
    return sums;
}

// Shares a block of factors for the next weighted sum.
fn post(factors: mat4x4<f32>) {
    workgroupBarrier();
    unroll c < 4 { parts[c][lane.y][lane.x] = vec4(factors[0][c], factors[1][c], factors[2][c], factors[3][c]); }
}

// Over the threads that have the same own lines.
fn across_lanes(values: vec4<f32>, takes_largest: bool) -> vec4<f32> {
    workgroupBarrier();
    parts[4][lane.y][lane.x] = values;
    workgroupBarrier();
    var total = parts[4][0][lane.x];
    for (var other = 1u; other < LANES; other++) {
        let next = parts[4][other][lane.x];
        total = select(total + next, max(total, next), takes_largest);
    }
    return total;
}

fn capped(product: f32) -> f32 {
    let score = product * float_of(args.scale);
    if !HAS_SOFTCAP { return score; }
    return float_of(args.softcap) * tanh_f32(score / float_of(args.softcap));
}

fn sees(query: u32, key: u32) -> bool {
    return (query < args.q_lines) & (key < args.k_lines) & (key + args.before >= query) & (key <= query + args.after);
}

fn masked(score: f32, query: u32, key: u32) -> f32 {
    var biased = score;
    if HAS_BIAS { biased += bias_at(min(query, args.q_lines - 1u), min(key, args.k_lines - 1u)); }
    return select(neg_f32(infinity()), biased, sees(query, key));
}

fn after_dropout(x: f32, query: u32, key: u32) -> f32 {
    if !HAS_DROPOUT { return x; }
    let word = kept_at(min(query, args.q_lines - 1u), min(key, args.k_lines - 1u) / 32u);
    return select(0.0, x * float_of(args.kept_scale), ((word >> (key % 32u)) & 1) != 0);
}

// e^x for x <= 0. The hardware's own is accurate enough where the weight is not negligible.
fn weight_of(x: f32) -> f32 { return nan_if(is_nan(x), select(exp2(max(x, -104.0) * (1.0 / LN2)), 0.0, x < -104.0)); }
