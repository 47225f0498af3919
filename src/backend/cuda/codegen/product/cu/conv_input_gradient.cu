// The GEMM operands of a convolution's input gradient, which is also a transposed convolution.
//
// Along an axis, the input is cut into cells of `stride` pixels, from `shift` before its start, and a
// pixel's place in its cell is its phase. Only one tap in each `period` reaches a phase, so the sum
// runs over those alone. A is the output's gradient as [cells, taps of a phase * outputs], and B the
// weight as [taps of a phase * outputs, inputs]. Each phase has a GEMM of its own, or some of the
// columns of a shared one.

typedef struct { idx group, input; Place phase; } Column;

DEVICE Column column_of(const Arguments *arguments, idx batch, idx n) {
    Column column = {batch, n};
    if (!IS_STRIDED) return column;
    if (PHASES_ARE_COLUMNS) column.input = take_digit(n, args.group_inputs);
    column.phase = place_of(PHASES_ARE_COLUMNS ? n : batch, args.phases_x, args.phases_y, args.phases_z);
    if (!PHASES_ARE_COLUMNS) column.group = column.phase.which;
    return column;
}

#define cell_of(number) place_of(number, args.cells_x, args.cells_y, args.cells_z)

DEVICE Place phase_tap_of(const Arguments *arguments, idx k) {
    const idx output = take_digit(k, args.group_outputs);
    Place step = place_of(k, args.phase_taps_x, args.phase_taps_y, args.phase_taps_z);
    step.which = output;
    return step;
}

// The first tap that reaches a phase, and the output pixel from which it reaches cell 0.
typedef struct { idx tap, output; bool exists; } Reach;

// `padded` counts from the start of the padding. The tap solves tap * dilation = padded, modulo the stride.
DEVICE Reach first_reach(idx padded, Divisor stride, Divisor period, idx dilation, idx inverse) {
    Reach reach = {0, padded, true};
    if (STRIDES_DILATED_AXIS) {
        const idx common_factor = divide(stride.size, period);
        reach.exists = padded % common_factor == 0;
        reach.tap = (u64)(padded / common_factor) * inverse % period.size;
        reach.output = ((i64)padded - (i64)reach.tap * (i64)dilation) / (i64)stride.size;
    } else if (IS_STRIDED) {
        reach.tap = take_digit(reach.output, stride);
    }
    return reach;
}

#define REACH(axis) first_reach(column.phase.axis + args.padding_##axis - args.shift_##axis, args.stride_##axis, args.period_##axis, args.dilation_##axis, args.inverse_##axis)
#define TAP(axis) (reach_##axis.tap + step.axis * args.period_##axis.size)
#define IS_TAP(axis) (reach_##axis.exists & (TAP(axis) < args.kernel_##axis.size))
#define TAP_EXISTS (PHASES_ARE_COLUMNS || (IS_TAP(x) & (!HAS_Y || IS_TAP(y)) & (!HAS_Z || IS_TAP(z))))

DEVICE bool a_address(const Arguments *arguments, idx batch, idx number, idx k, idx *address) {
    const Column column = column_of(arguments, batch, 0);
    const Reach reach_x = REACH(x), reach_y = REACH(y), reach_z = REACH(z);
    const Place cell = cell_of(number), step = phase_tap_of(arguments, k);
    const idx x = cell.x + reach_x.output - step.x * args.spacing_x;
    const idx y = cell.y + reach_y.output - step.y * args.spacing_y;
    const idx z = cell.z + reach_z.output - step.z * args.spacing_z;
    const idx plane = HAS_Z ? cell.which * args.output_z.size + z : cell.which;
    const idx row = HAS_Y ? plane * args.output_y.size + y : plane;
    *address = (row * args.output_x.size + x) * args.output_channels + column.group * args.group_outputs.size + step.which;
    return TAP_EXISTS & (x < args.output_x.size) & (!HAS_Y || y < args.output_y.size) & (!HAS_Z || z < args.output_z.size);
}

DEVICE bool b_address(const Arguments *arguments, idx batch, idx n, idx k, idx *address) {
    const Column column = column_of(arguments, batch, n);
    const Reach reach_x = REACH(x), reach_y = REACH(y), reach_z = REACH(z);
    const Place step = phase_tap_of(arguments, k), tap = {0, TAP(x), TAP(y), TAP(z)};
    return weight_address(arguments, column.group, step.which, column.input, tap, address) & TAP_EXISTS;
}

#define PIXEL(axis) (cell.axis * args.stride_##axis.size + column.phase.axis - args.shift_##axis)

DEVICE idx position_of(const Arguments *arguments, idx batch, idx m, idx n) {
    if (!IS_STRIDED) return m * args.input_channels + batch * args.group_inputs.size + n;
    const Column column = column_of(arguments, batch, n);
    const Place cell = cell_of(m);
    const idx x = PIXEL(x), y = PIXEL(y), z = PIXEL(z);
    const idx plane = HAS_Z ? cell.which * args.input_z.size + z : cell.which;
    const idx row = HAS_Y ? plane * args.input_y.size + y : plane;
    const bool exists = (x < args.input_x.size) & (!HAS_Y || y < args.input_y.size) & (!HAS_Z || z < args.input_z.size);
    return exists ? (row * args.input_x.size + x) * args.input_channels + column.group * args.group_inputs.size + column.input : NOWHERE;
}
