// The taps of a transposed convolution that land on an input pixel. Along each axis they lie
// tap_step() apart, and each comes from an output pixel that is output_step() before the last one's.

struct Landing { tap: vec3<u32>, count: vec3<u32>, output: vec3<u32> } // of the first tap

fn tap_step() -> vec3<u32> { return select(vec3(1u), vec3(args.tap_step_z, args.tap_step_y, args.tap_step_x), IS_STRIDED); }
fn output_step() -> vec3<u32> { return vec3(args.output_step_z, args.output_step_y, args.output_step_x); }

fn first_landing_tap(remainder: u32, stride: u32, dilation: u32, taps: u32) -> u32 {
    if dilation == 1u || !IS_STRIDED { return min(remainder, taps); }
    var tap = 0u;
    while tap < taps && tap * dilation % stride != remainder { tap++; }
    return tap;
}

// The padding comes as whole strides and a rest, so that no negative number is divided.
fn landing_on(pixel: vec3<u32>) -> Landing {
    let at = pixel + vec3(args.padding_rest_z, args.padding_rest_y, args.padding_rest_x);
    let remainder = at % stride();
    var tap: vec3<u32>;
    unroll axis < 3 { tap[axis] = first_landing_tap(remainder[axis], stride()[axis], dilation()[axis], kernel_size()[axis]); }
    let strides = vec3(args.padding_strides_z, args.padding_strides_y, args.padding_strides_x);
    return Landing(tap, (kernel_size() - tap + tap_step() - 1u) / tap_step(), at / stride() + strides - tap * dilation() / stride());
}
