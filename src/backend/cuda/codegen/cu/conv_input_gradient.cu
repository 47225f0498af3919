// The GEMM operands of a convolution's input gradient: A is the output's gradient as [input pixels,
// taps * outputs], and B the weight as [taps * outputs, inputs].

// A tap counts only where it lands exactly on an output pixel.
DEVICE bool lands(idx *coordinate, Divisor stride, idx size) {
    const bool is_inside = *coordinate < size * stride.size;
    return is_inside & (!IS_STRIDED || take_digit(*coordinate, stride) == 0);
}

DEVICE bool a_address(const Arguments *arguments, idx group, idx number, idx k, idx *address) {
    const Place pixel = input_pixel(number), tap = tap_of(arguments, k, args.group_outputs);
    idx x = pixel.x + args.padding_x - tap.x * args.dilation_x;
    idx y = pixel.y + args.padding_y - tap.y * args.dilation_y;
    idx z = pixel.z + args.padding_z - tap.z * args.dilation_z;
    const bool exists = lands(&x, args.stride_x, args.output_x.size) &
                        (!HAS_Y || lands(&y, args.stride_y, args.output_y.size)) &
                        (!HAS_Z || lands(&z, args.stride_z, args.output_z.size));
    const idx plane = HAS_Z ? pixel.which * args.output_z.size + z : pixel.which;
    const idx row = HAS_Y ? plane * args.output_y.size + y : plane;
    *address = (row * args.output_x.size + x) * args.output_channels + group * args.group_outputs.size + tap.which;
    return exists;
}

DEVICE bool b_address(const Arguments *arguments, idx group, idx input, idx k, idx *address) {
    const Place tap = tap_of(arguments, k, args.group_outputs);
    return weight_address(arguments, group, tap.which, input, tap, address);
}
