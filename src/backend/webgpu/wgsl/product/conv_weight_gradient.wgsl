// The GEMM operands of a convolution's weight gradient: A is the output's gradient as [outputs,
// output pixels], and B the input as [output pixels, taps * inputs].

fn a_is_deep() -> bool { return false; }
fn a_line(group: u32, output: u32) -> Half { return Half(group * args.group_outputs + output, 0u, 0u, 0u); }
fn a_depth(pixel: u32) -> Half { return Half(pixel * args.output_channels, 0u, 0u, 0u); }
fn a_load(line: Half, depth: Half) -> f32 { return read_a(line.x + depth.x); }

fn b_is_deep() -> bool { return false; }
fn b_line(group: u32, column: u32) -> Half { return window_offset(column) + Half(group * args.group_inputs, 0u, 0u, 0u); }
fn b_depth(pixel: u32) -> Half { return window(pixel); }

fn b_load(line: Half, depth: Half) -> f32 {
    return select(0.0, read_b(input_address(line + depth)), is_in_input(line + depth));
}
