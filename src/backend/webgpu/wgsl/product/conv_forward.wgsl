// The GEMM operands of a convolution: A is the input as [output pixels, taps * inputs], and B the
// weight as [taps * inputs, outputs].

fn a_is_deep() -> bool { return true; }
fn a_line(group: u32, pixel: u32) -> Half { return window(pixel) + Half(group * args.group_inputs, 0u, 0u, 0u); }
fn a_depth(k: u32) -> Half { return window_offset(k); }

fn a_load(line: Half, depth: Half) -> f32 {
    return select(0.0, read_a(input_address(line + depth)), is_in_input(line + depth));
}

fn b_is_deep() -> bool { return true; }
fn b_line(group: u32, output: u32) -> Half { return weight_address(group * args.group_outputs + output, 0u, vec3(0u)); }

fn b_depth(k: u32) -> Half {
    let at = channel_and_tap(k, args.group_inputs);
    return weight_address(0u, at.x, at.yzw);
}

fn b_load(line: Half, depth: Half) -> f32 { return read_b(args.weight_offset + line.x + depth.x); }
