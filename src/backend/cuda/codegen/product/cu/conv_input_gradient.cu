// The GEMM operands of a convolution's input gradient, which is also a transposed convolution.
//
// Along an axis, the input is cut into cells of `stride` pixels, and a pixel's place in its cell is
// its phase. Only one tap in each `period` reaches a phase, so the sum runs over those alone. A is
// the output's gradient as [cells, taps of a phase * outputs], and B the weight as [taps of a phase *
// outputs, inputs]. Each phase has a GEMM of its own, or some of the columns of a shared one.

typedef struct { idx group, input; Place phase; } Column;

DEVICE Column column_of(const Arguments *arguments, idx batch, idx n) {
    Column column = {batch, n};
    if (!IS_STRIDED) return column;
    if (PHASES_ARE_COLUMNS) column.input = take_digit(n, args.group_inputs);
    column.phase = place_of(PHASES_ARE_COLUMNS ? n : batch, args.stride_x, args.stride_y, args.stride_z);
    if (!PHASES_ARE_COLUMNS) column.group = column.phase.which;
    return column;
}

DEVICE Place cell_of(const Arguments *arguments, idx number) {
    Place cell = place_of(number, args.cells_x, args.cells_y, args.cells_z);
    cell.x += args.first_cell_x;
    cell.y += args.first_cell_y;
    cell.z += args.first_cell_z;
    return cell;
}

DEVICE Place phase_tap_of(const Arguments *arguments, idx k) {
    const idx output = take_digit(k, args.group_outputs);
    Place step = place_of(k, args.phase_taps_x, args.phase_taps_y, args.phase_taps_z);
    step.which = output;
    return step;
}

// If stride and dilation have a common factor, no tap reaches the phases from `period` on.
#define TAP(axis) (column.phase.axis + step.axis * args.period_##axis.size)
#define IS_TAP(axis) ((column.phase.axis < args.period_##axis.size) & (TAP(axis) < args.kernel_##axis.size))
#define TAP_EXISTS (PHASES_ARE_COLUMNS || (IS_TAP(x) & (!HAS_Y || IS_TAP(y)) & (!HAS_Z || IS_TAP(z))))

DEVICE bool a_address(const Arguments *arguments, idx batch, idx number, idx k, idx *address) {
    const Column column = column_of(arguments, batch, 0);
    const Place cell = cell_of(arguments, number), step = phase_tap_of(arguments, k);
    const idx x = cell.x - step.x * args.spacing_x;
    const idx y = cell.y - step.y * args.spacing_y;
    const idx z = cell.z - step.z * args.spacing_z;
    const idx plane = HAS_Z ? cell.which * args.output_z.size + z : cell.which;
    const idx row = HAS_Y ? plane * args.output_y.size + y : plane;
    *address = (row * args.output_x.size + x) * args.output_channels + column.group * args.group_outputs.size + step.which;
    return TAP_EXISTS & (x < args.output_x.size) & (!HAS_Y || y < args.output_y.size) & (!HAS_Z || z < args.output_z.size);
}

DEVICE bool b_address(const Arguments *arguments, idx batch, idx n, idx k, idx *address) {
    const Column column = column_of(arguments, batch, n);
    const Place step = phase_tap_of(arguments, k), tap = {0, TAP(x), TAP(y), TAP(z)};
    return weight_address(arguments, column.group, step.which, column.input, tap, address) & TAP_EXISTS;
}

DEVICE idx pixel_in_cell(idx cell, idx phase, idx stride, Divisor period, idx dilation, idx padding) {
    const idx first_tap = IS_STRIDED ? take_digit(phase, period) : 0;
    return cell * stride + first_tap * dilation + phase - padding;
}

#define PIXEL(axis) pixel_in_cell(cell.axis, column.phase.axis, args.stride_##axis.size, args.period_##axis, args.dilation_##axis, args.padding_##axis)

DEVICE idx position_of(const Arguments *arguments, idx batch, idx m, idx n) {
    if (!IS_STRIDED) return m * args.input_channels + batch * args.group_inputs.size + n;
    const Column column = column_of(arguments, batch, n);
    const Place cell = cell_of(arguments, m);
    const idx x = PIXEL(x), y = PIXEL(y), z = PIXEL(z);
    const idx plane = HAS_Z ? cell.which * args.input_z.size + z : cell.which;
    const idx row = HAS_Y ? plane * args.input_y.size + y : plane;
    const bool exists = (x < args.input_x.size) & (!HAS_Y || y < args.input_y.size) & (!HAS_Z || z < args.input_z.size);
    return exists ? (row * args.input_x.size + x) * args.input_channels + column.group * args.group_inputs.size + column.input : NOWHERE;
}
