// A depthwise or small-group convolution, or if IS_TRANSPOSED its input gradient, from a source
// image to a result. If PACKS_WEIGHT, stage 0 first copies the weight to the workspace as
// [tap][source channel in the group][result channel], so that neighbours read neighbours.

var<private> sums: array<f32, STRIP>;

fn read_window(address: u32) -> f32 { return read_a(address); }
fn source_size() -> vec3<u32> { return select(input_size(), output_size(), IS_TRANSPOSED); }
fn result_size() -> vec3<u32> { return select(output_size(), input_size(), IS_TRANSPOSED); }
fn source_channels() -> u32 { return select(args.input_channels, args.output_channels, IS_TRANSPOSED); }
fn result_channels() -> u32 { return select(args.output_channels, args.input_channels, IS_TRANSPOSED); }
fn group_sources() -> u32 { return select(args.group_inputs, args.group_outputs, IS_TRANSPOSED); }
fn group_results() -> u32 { return select(args.group_outputs, args.group_inputs, IS_TRANSPOSED); }

fn given_weight(channel: u32, source: u32, tap: vec3<u32>) -> f32 {
    let output = select(channel, channel / args.group_inputs * args.group_outputs + source, IS_TRANSPOSED);
    let input = select(source, channel % args.group_inputs, IS_TRANSPOSED);
    return read_b(args.weight_offset + weight_address(output, input, tap).x);
}

fn pack_weight(number: u32) {
    let at = channel_and_tap(number / result_channels(), group_sources());
    workspace[number] = given_weight(number % result_channels(), at.x, at.yzw);
}

fn weight_at(channel: u32, source: u32, tap: vec3<u32>) -> f32 {
    if !PACKS_WEIGHT { return given_weight(channel, source, tap); }
    return workspace[(flatten(tap, kernel_size()) * group_sources() + source) * result_channels() + channel];
}

// `count` taps of a row from `tap` on, the first of which meets the source at `x`.
fn add_taps(channel: u32, row: u32, tap: vec3<u32>, step: u32, count: u32, x: u32) {
    for (var source = 0u; source < group_sources(); source++) {
        for (var first = 0u; first < count; first += TAPS) {
            var weights: array<f32, TAPS>;
            unroll u < TAPS { weights[u] = weight_at(channel, source, tap + vec3(0u, 0u, min(first + u, count - 1u) * step)); }
            load_window(row + source, x + first * args.window_step, source_size().z, source_channels());
            unroll u < TAPS {
                if first + u < count { unroll j < STRIP { sums[j] = fma(window_values[j + u], weights[u], sums[j]); } }
            }
        }
    }
}

fn convolve(channel: u32, strip: vec4<u32>) {
    var taps = Landing(vec3(0u), kernel_size(), strip.yzw * stride() - padding());
    if IS_TRANSPOSED { taps = landing_on(strip.yzw); }
    let tap_steps = select(vec3(1u), tap_step(), IS_TRANSPOSED);
    let source_steps = select(dilation(), vec3(0u) - output_step(), IS_TRANSPOSED);
    for (var z = 0u; z < taps.count.x; z++) {
        for (var y = 0u; y < taps.count.y; y++) {
            // Transposed, a row's taps are taken from the last, so that the window moves forward.
            let number = vec3(z, y, select(0u, taps.count.z - 1u, IS_TRANSPOSED));
            let at = taps.output + number * source_steps;
            if any(at.xy >= source_size().xy) { continue; }
            let pixel = strip.x * volume(source_size()) + flatten(vec3(at.xy, 0u), source_size());
            let row = pixel * source_channels() + channel / group_results() * group_sources();
            let tap = taps.tap + number * tap_steps;
            if IS_TRANSPOSED {
                add_taps(channel, row, tap, 0u - tap_steps.z, taps.count.z, at.z);
                continue;
            }
            for (var x = 0u; x < min(stride().z, args.kernel_x); x++) {
                let count = (args.kernel_x - x + stride().z - 1u) / stride().z;
                add_taps(channel, row, tap + vec3(0u, 0u, x), stride().z, count, at.z + x * args.dilation_x);
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let number = group_number(id, grid) * THREADS + thread;
    if PACKS_WEIGHT && stage_of(id) == 0u {
        if number < args.weights { pack_weight(number); }
        return;
    }
    if number / result_channels() >= args.strips { return; }
    let channel = number % result_channels();
    let strip = strip_at(number / result_channels(), result_size());
    convolve(channel, strip);
    let row = strip.x * volume(result_size()) + flatten(vec3(strip.yz, 0u), result_size());
    for (var first = 0u; first < STRIP; first += 4u) {
        let x = strip.w + (first + vec4(0u, 1u, 2u, 3u)) * args.spacing;
        let positions = select(vec4(NOWHERE), (row + x) * result_channels() + channel, x < vec4(result_size().z));
        finish_four(positions, vec4(sums[0], sums[1], sums[2], sums[3]));
        unroll j < STRIP { sums[j] = sums[min(j + 4u, STRIP - 1u)]; }
    }
}
