// Addressing for a convolution as an implicit GEMM for each group: im2col happens as the tiles are
// filled. A tap is one element of the kernel. A negative coordinate wraps to a large one, so one
// comparison finds the padding on both sides.

fn input_size() -> vec3<u32> { return vec3(args.input_z, args.input_y, args.input_x); }
fn output_size() -> vec3<u32> { return vec3(args.output_z, args.output_y, args.output_x); }
fn kernel_size() -> vec3<u32> { return vec3(args.kernel_z, args.kernel_y, args.kernel_x); }
fn stride() -> vec3<u32> { return select(vec3(1u), vec3(args.stride_z, args.stride_y, args.stride_x), IS_STRIDED); }
fn padding() -> vec3<u32> { return vec3(args.padding_z, args.padding_y, args.padding_x); }
fn dilation() -> vec3<u32> { return vec3(args.dilation_z, args.dilation_y, args.dilation_x); }

// A flat number as its image and three coordinates.
fn unflatten(number: u32, size: vec3<u32>) -> vec4<u32> {
    let rows = number / size.z;
    let planes = rows / size.y;
    let image = planes / size.x;
    return vec4(image, planes - image * size.x, rows - planes * size.y, number - rows * size.z);
}

fn flatten(at: vec3<u32>, size: vec3<u32>) -> u32 { return (at.x * size.y + at.y) * size.z + at.z; }
fn volume(size: vec3<u32>) -> u32 { return size.x * size.y * size.z; }

// A number that runs over [taps][channels] as its channel and three tap coordinates.
fn channel_and_tap(number: u32, channels: u32) -> vec4<u32> {
    let tap = number / channels;
    return vec4(number - tap * channels, unflatten(tap, kernel_size()).yzw);
}

// An input element is an output pixel's window plus a tap's offset.
fn window(pixel: u32) -> Half {
    let at = unflatten(pixel, output_size());
    return Half(at.x * volume(input_size()) * args.input_channels, at.yzw * stride() - padding());
}

fn window_offset(number: u32) -> Half {
    return channel_and_tap(number, args.group_inputs) * vec4(1u, dilation());
}

fn is_in_input(at: Half) -> bool { return all(at.yzw < input_size()); }

fn input_address(at: Half) -> u32 {
    return select(0u, at.x + flatten(at.yzw, input_size()) * args.input_channels, is_in_input(at));
}

fn weight_address(output: u32, input: u32, tap: vec3<u32>) -> Half {
    let taps = tap.x * args.weight_z + tap.y * args.weight_y + tap.z * args.weight_x;
    return Half(output * args.weight_output + input * args.weight_input + taps, 0u, 0u, 0u);
}
