// Addressing for a convolution as an implicit GEMM for each group: im2col happens as the tiles are
// filled. A tap is one element of the kernel. A negative coordinate wraps to a large one, so one
// comparison finds the padding on both sides.

// A pixel's image or a tap's channel, and its coordinates. Only the last AXES of them are used.
typedef struct { idx which, x, y, z; } Place;

#define HAS_Y (AXES > 1)
#define HAS_Z (AXES > 2)

DEVICE Place place_of(idx number, Divisor x, Divisor y, Divisor z) {
    Place place;
    place.x = take_digit(number, x);
    place.y = HAS_Y ? take_digit(number, y) : 0;
    place.z = HAS_Z ? take_digit(number, z) : 0;
    place.which = number;
    return place;
}

#define input_pixel(number) place_of(number, args.input_x, args.input_y, args.input_z)
#define output_pixel(number) place_of(number, args.output_x, args.output_y, args.output_z)

// Of a number that runs over [taps][channels].
DEVICE Place tap_of(const Arguments *arguments, idx number, Divisor channels) {
    const idx channel = take_digit(number, channels);
    Place tap = place_of(number, args.kernel_x, args.kernel_y, args.kernel_z);
    tap.which = channel;
    return tap;
}

DEVICE bool input_address(const Arguments *arguments, idx group, Place pixel, Place tap, idx *address) {
    const idx x = pixel.x * args.stride_x.size - args.padding_x + tap.x * args.dilation_x;
    const idx y = pixel.y * args.stride_y.size - args.padding_y + tap.y * args.dilation_y;
    const idx z = pixel.z * args.stride_z.size - args.padding_z + tap.z * args.dilation_z;
    const idx plane = HAS_Z ? pixel.which * args.input_z.size + z : pixel.which;
    const idx row = HAS_Y ? plane * args.input_y.size + y : plane;
    *address = (row * args.input_x.size + x) * args.input_channels + group * args.group_inputs.size + tap.which;
    return (x < args.input_x.size) & (!HAS_Y || y < args.input_y.size) & (!HAS_Z || z < args.input_z.size);
}

DEVICE bool weight_address(const Arguments *arguments, idx group, idx output, idx input, Place tap, idx *address) {
    *address = args.weight_offset + (group * args.group_outputs.size + output) * args.weight_output +
               input * args.weight_input + tap.x * args.weight_x + tap.y * args.weight_y + tap.z * args.weight_z;
    return true;
}
