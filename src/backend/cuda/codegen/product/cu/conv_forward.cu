// The GEMM operands of a convolution: A is the input as [output pixels, taps * inputs], and B the
// weight as [taps * inputs, outputs].

DEVICE bool a_address(const Arguments *arguments, idx group, idx pixel, idx k, idx *address) {
    return input_address(arguments, group, output_pixel(pixel), tap_of(arguments, k, args.group_inputs), address);
}

DEVICE bool b_address(const Arguments *arguments, idx group, idx output, idx k, idx *address) {
    const Place tap = tap_of(arguments, k, args.group_inputs);
    return weight_address(arguments, group, output, tap.which, tap, address);
}
