// The GEMM operands of a convolution's input gradient: A is the output's gradient as [input pixels,
// taps * outputs], and B the weight as [taps * outputs, inputs].

fn a_is_deep() -> bool { return true; }

fn a_line(group: u32, pixel: u32) -> Half {
    let at = unflatten(pixel, input_size());
    return Half(at.x * volume(output_size()) * args.output_channels + group * args.group_outputs, at.yzw + padding());
}

fn a_depth(k: u32) -> Half {
    let at = channel_and_tap(k, args.group_outputs);
    return Half(at.x, vec3(0u) - at.yzw * dilation());
}

// A tap counts only where it lands exactly on an output pixel.
fn a_load(line: Half, depth: Half) -> f32 {
    let at = line + depth;
    var pixel = at.yzw;
    if IS_STRIDED { pixel /= stride(); }
    let lands = all(pixel < output_size()) & (!IS_STRIDED || all(pixel * stride() == at.yzw));
    let address = at.x + flatten(pixel, output_size()) * args.output_channels;
    return select(0.0, read_a(select(0u, address, lands)), lands);
}

fn b_is_deep() -> bool { return false; }
fn b_line(group: u32, input: u32) -> Half { return weight_address(group * args.group_outputs, input, vec3(0u)); }

fn b_depth(k: u32) -> Half {
    let at = channel_and_tap(k, args.group_outputs);
    return weight_address(at.x, 0u, at.yzw);
}

fn b_load(line: Half, depth: Half) -> f32 { return read_b(args.weight_offset + line.x + depth.x); }
