// The GEMM operands of a convolution's weight gradient: A is the output's gradient as [outputs,
// output pixels], and B the input as [output pixels, taps * inputs].

DEVICE bool a_address(const Arguments *arguments, idx group, idx output, idx pixel, idx *address) {
    *address = pixel * args.output_channels + group * args.group_outputs.size + output;
    return true;
}

DEVICE bool b_address(const Arguments *arguments, idx group, idx column, idx pixel, idx *address) {
    return input_address(arguments, group, output_pixel(pixel), tap_of(arguments, column, args.group_inputs), address);
}
