// What the kernels of depthwise and small-group convolutions share. Neighbouring threads take
// neighbouring channels, and each a strip: STRIP pixels of one row, args.spacing apart. A run is up
// to TAPS taps of one row of the kernel. Both are spaced so that tap u of pixel j meets element
// j + u of one window, whatever the stride and the dilation, and each element is loaded once.

var<private> window_values: array<f32, WINDOW>; // WINDOW is STRIP + TAPS - 1

// A strip's image, and the coordinates of its first pixel.
fn strip_at(number: u32, size: vec3<u32>) -> vec4<u32> {
    let at = unflatten(number, vec3(size.xy, args.row_strips));
    let interleaved = min(args.spacing, size.z);
    return vec4(at.xyz, at.w / interleaved * args.spacing * STRIP + at.w % interleaved);
}

// `row` is the address of the channel in the row's first pixel.
fn load_window(row: u32, first: u32, width: u32, channels: u32) {
    unroll i < WINDOW {
        let x = first + i * args.window_step;
        window_values[i] = select(0.0, read_window(row + min(x, width - 1u) * channels), x < width);
    }
}
