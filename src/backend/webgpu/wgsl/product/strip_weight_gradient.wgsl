// The weight gradient of a depthwise or small-group convolution. In stage 0 a thread sums one run
// of taps, for one pair of channels, over a chunk of the output's strips. Stage 1 adds the chunks.

var<private> sums: array<f32, TAPS>;

fn read_window(address: u32) -> f32 { return read_b(address); }

fn add_strip(strip: vec4<u32>, output: u32, input: u32, tap: vec3<u32>) {
    let at = strip.yzw * stride() - padding() + tap * dilation();
    if any(at.xy >= input_size().xy) { return; }
    let row = strip.x * volume(output_size()) + flatten(vec3(strip.yz, 0u), output_size());
    var gradients: array<f32, STRIP>;
    unroll j < STRIP { gradients[j] = read_a((row + min(strip.w + j * args.spacing, args.output_x - 1u)) * args.output_channels + output); }
    let pixel = strip.x * volume(input_size()) + flatten(vec3(at.xy, 0u), input_size());
    load_window(pixel * args.input_channels + input, at.z, args.input_x, args.input_channels);
    unroll j < STRIP {
        if strip.w + j * args.spacing < args.output_x {
            unroll u < TAPS { sums[u] = fma(window_values[j + u], gradients[j], sums[u]); }
        }
    }
}

fn sum_chunk(number: u32) {
    let output = number % args.output_channels;
    let input = number / args.output_channels % args.group_inputs;
    let run = unflatten(number / args.output_channels / args.group_inputs, vec3(kernel_size().xy, args.row_runs));
    let chunk = run.x;
    if chunk >= args.chunks { return; }
    let interleaved = min(stride().z, args.kernel_x);
    let tap = vec3(run.yz, run.w / interleaved * stride().z * TAPS + run.w % interleaved);
    let channel = output / args.group_outputs * args.group_inputs + input;
    let end = min((chunk + 1u) * args.chunk_strips, args.strips);
    for (var strip = chunk * args.chunk_strips; strip < end; strip++) {
        add_strip(strip_at(strip, output_size()), output, channel, tap);
    }
    unroll u < TAPS {
        let at = tap + vec3(0u, 0u, u * stride().z);
        let p = (output * volume(kernel_size()) + flatten(at, kernel_size())) * args.group_inputs + input;
        if at.z < args.kernel_x { workspace[chunk * args.count + p] = sums[u]; }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let number = group_number(id, grid) * THREADS + thread;
    if stage_of(id) == 0u {
        sum_chunk(number);
    } else if number < args.count {
        store(number, compute(number, sums_of_parts(vec4(number)).x));
    }
}
