// What every shader needs and WGSL lacks: 64-bit numbers as pairs of words, Philox random bits, and
// wrapping to the narrow integer types.

alias wide = vec2<u32>; // low, high

fn wide_add(a: wide, b: wide) -> wide {
    let low = a.x + b.x;
    return wide(low, a.y + b.y + u32(low < a.x));
}

fn wide_scale(a: wide, factor: u32) -> wide {
    return wide_product(a.x, factor) + wide(0u, a.y * factor);
}

fn pack_f32(value: f32) -> wide { return wide(bitcast<u32>(value), 0u); }
fn pack_i32(value: i32) -> wide { return wide(bitcast<u32>(value), 0u); }
fn pack_u32(value: u32) -> wide { return wide(value, 0u); }
fn unpack_f32(words: wide) -> f32 { return bitcast<f32>(words.x); }
fn unpack_i32(words: wide) -> i32 { return bitcast<i32>(words.x); }
fn unpack_u32(words: wide) -> u32 { return words.x; }

fn narrow_i8(value: i32) -> i32 { return (value << 24u) >> 24u; }
fn narrow_i16(value: i32) -> i32 { return (value << 16u) >> 16u; }
fn narrow_u8(value: i32) -> i32 { return value & 0xFF; }
fn narrow_u16(value: i32) -> i32 { return value & 0xFFFF; }

// Word `address % 4` of Philox-4x32-10.
fn philox(address: wide, seed: wide, stream: wide) -> u32 {
    var counter = vec4((address.x >> 2u) | (address.y << 30u), address.y >> 2u, stream);
    var key = seed;
    for (var pass_number = 0u; pass_number < 10u; pass_number++) {
        let first = wide_product(0xD2511F53u, counter.x);
        let second = wide_product(0xCD9E8D57u, counter.z);
        counter = vec4(second.y ^ counter.y ^ key.x, second.x, first.y ^ counter.w ^ key.y, first.x);
        key += wide(0x9E3779B9u, 0xBB67AE85u);
    }
    let pair = select(counter.xy, counter.zw, (address.x & 2u) != 0u);
    return select(pair.x, pair.y, (address.x & 1u) != 0u);
}

// A launch may need more workgroups than one axis holds, so they are numbered over two. A long one
// is cut into several dispatches.
fn group_number(id: vec3<u32>, grid: vec3<u32>) -> u32 { return args.first_group + id.y * grid.x + id.x; }

// id.z is 0. Mesa's software driver compiles a shader again at every dispatch if an argument alone
// decides that half of it is not run.
fn stage_of(id: vec3<u32>) -> u32 { return args.stage + id.z; }

// A thread's row and column in a workgroup. Four neighbours take two rows by two columns: NVIDIA's
// workgroup memory serves a vec4 faster if a neighbour reads the same one.
fn lane_in_squares(thread: u32, columns: u32) -> vec2<u32> {
    let square = thread / 4u;
    return 2u * vec2(square / (columns / 2u), square % (columns / 2u)) + vec2(thread / 2u % 2u, thread % 2u);
}
