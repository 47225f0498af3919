// The GEMM operands of a convolution's input gradient, or a transposed convolution. The input pixels
// whose coordinates leave the same remainders by the stride are a phase: the same taps land on them
// all. A batch is one group in one phase. A is the output's gradient as [the phase's pixels, its
// taps * outputs], and B the weight as [its taps * outputs, inputs].

var<private> phase: vec3<u32>;
var<private> landing: Landing;

fn phase_counts() -> vec3<u32> { return min(stride(), input_size()); }
fn phase_size() -> vec3<u32> { return vec3(args.phase_z, args.phase_y, args.phase_x); }

fn enter_batch(batch: u32) -> u32 {
    phase = unflatten(batch / args.groups, phase_counts()).yzw;
    landing = landing_on(phase);
    return volume(landing.count) * args.group_outputs;
}

fn row_position(batch: u32, row: u32) -> u32 {
    let at = unflatten(row, phase_size());
    let pixel = at.yzw * stride() + phase;
    let p = (at.x * volume(input_size()) + flatten(pixel, input_size())) * args.input_channels;
    return select(NOWHERE, p + batch % args.groups * args.n, row < args.m && all(pixel < input_size()));
}

fn batch_and_row(p: u32) -> vec2<u32> {
    let at = unflatten(p / args.input_channels, input_size());
    return vec2(flatten(at.yzw % stride(), phase_counts()) * args.groups + p / args.n % args.groups,
                at.x * volume(phase_size()) + flatten(at.yzw / stride(), phase_size()));
}

// A depth as its output channel, and its number along each axis among the taps that land.
fn output_and_tap(k: u32) -> vec4<u32> {
    let tap = k / args.group_outputs;
    return vec4(k - tap * args.group_outputs, unflatten(tap, landing.count).yzw);
}

fn a_is_deep() -> bool { return true; }

fn a_line(batch: u32, row: u32) -> Half {
    let at = unflatten(row, phase_size());
    let image = at.x * volume(output_size()) * args.output_channels;
    return Half(image + batch % args.groups * args.group_outputs, at.yzw + landing.output);
}

fn a_depth(k: u32) -> Half {
    let at = output_and_tap(k);
    return Half(at.x, vec3(0u) - at.yzw * output_step());
}

fn a_load(line: Half, depth: Half) -> f32 {
    let at = line + depth;
    let is_inside = all(at.yzw < output_size());
    let address = at.x + flatten(at.yzw, output_size()) * args.output_channels;
    return select(0.0, read_a(select(0u, address, is_inside)), is_inside);
}

fn b_is_deep() -> bool { return false; }
fn b_line(batch: u32, input: u32) -> Half { return weight_address(batch % args.groups * args.group_outputs, input, landing.tap); }

fn b_depth(k: u32) -> Half {
    let at = output_and_tap(k);
    return weight_address(at.x, 0u, at.yzw * tap_step());
}

fn b_load(line: Half, depth: Half) -> f32 { return read_b(args.weight_offset + line.x + depth.x); }
