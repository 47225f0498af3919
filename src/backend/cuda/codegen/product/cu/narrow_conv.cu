// A convolution with narrow groups, or its input gradient. A block keeps the weights of its strip in
// shared memory, as [tap][source channel of the group][channel]; the padding avoids bank conflicts.

#define STRIP (LANES * CHANNELS)
#define PITCH (STRIP + 4)

// The taps along one axis that reach a pixel, by rising source coordinate.
typedef struct { idx source, tap, count; } Reach;

#if IS_INPUT_GRADIENT
#define TAP_STEP(axis) (0 - args.period_##axis.size)

DEVICE Reach reach_back(idx shifted, Divisor stride, Divisor period, idx dilation, idx spacing, idx kernel) {
    const idx phase = take_digit(shifted, stride), end = LESSER(period.size, kernel);
    idx first = dilation == 1 ? phase : 0, cells = 0;
    for (; first < end; first++) {
        cells = first * dilation;
        if (take_digit(cells, stride) == phase) break;
    }
    const idx later = first < end ? divide(kernel - 1 - first, period) : 0;
    const Reach reach = {shifted - cells - later * spacing, first + later * period.size, first < end ? later + 1 : 0};
    return reach;
}

#define REACH(axis) reach_back(start.axis + args.padding_##axis, args.stride_##axis, args.period_##axis, args.dilation_##axis, args.spacing_##axis, args.kernel_##axis.size)
#else
#define TAP_STEP(axis) 1
#define REACH(axis) {start.axis * args.stride_##axis.size - args.padding_##axis, 0, args.kernel_##axis.size}
#endif

DEVICE void stage_weights(const Arguments *arguments, Sum *weights, idx first_channel) {
    for (u32 i = threadIdx.x; i < STRIP * TAPS * GROUP_SOURCES; i += THREADS) {
        const u32 offset = i / (TAPS * GROUP_SOURCES), term = i % (TAPS * GROUP_SOURCES), source = term % GROUP_SOURCES;
        const Place tap = place_of(term / GROUP_SOURCES, args.kernel_x, args.kernel_y, args.kernel_z);
        idx group = LESSER(first_channel + offset, DESTINATION(channels) - 1), address;
        const idx own = IS_DEPTHWISE ? 0 : take_digit(group, GROUP_DESTINATIONS);
        weight_address(arguments, group, IS_INPUT_GRADIENT ? source : own, IS_INPUT_GRADIENT ? own : source, tap, &address);
        weights[term * PITCH + offset] = WIDEN(b_BUFFER[address]);
    }
}

DEVICE void add_line(const Arguments *arguments, Results *sums, const Sum *weights, Place first, idx channel, idx taps) {
    const u32 step = TAP_STEP(x) * (GROUP_SOURCES * PITCH);
    ROLLED for (u32 done = 0; done < taps; done += TAPS_AT_ONCE) {
        ROLLED for (u32 source = 0; source < GROUP_SOURCES; source += TERMS) {
            Sources window[WINDOW];
            fetch_window(arguments, window, a_BUFFER, first, channel + source);
            EACH(t, TAPS_AT_ONCE) if (HAS_WHOLE_STEPS || done + t < taps) EACH(c, TERMS) {
                const Channels weight = AT(Channels, weights + (i32)((done + t) * step + (source + c) * PITCH));
                EACH(j, RUN) EACH(v, CHANNELS)
                    sums[j].at[v] += window[j * ADVANCE + t].at[IS_DEPTHWISE ? v : c] * weight.at[v];
            }
        }
        first.x += TAPS_AT_ONCE * SOURCE_STEP(x);
    }
}

DEVICE void compute_run(const Arguments *arguments, const Sum *weights, idx run, idx channel) {
    idx line;
    const Place start = start_of_run(arguments, run, &line);
    const Reach x = REACH(x), y = REACH(y), z = REACH(z);
    Results sums[RUN];
    EACH(j, RUN) EACH(v, CHANNELS) sums[j].at[v] = 0;
    ROLLED for (idx plane = 0; plane < (HAS_Z ? z.count : 1); plane++) {
        ROLLED for (idx row = 0; row < (HAS_Y ? y.count : 1); row++) {
            const Place first = {start.which, x.source, y.source + row * SOURCE_STEP(y), z.source + plane * SOURCE_STEP(z)};
            if (!is_source_line(arguments, first)) continue;
            const u32 tap_z = HAS_Z ? z.tap + plane * TAP_STEP(z) : 0, tap_y = HAS_Y ? y.tap + row * TAP_STEP(y) : 0;
            const u32 tap = (tap_z * args.kernel_y.size + tap_y) * args.kernel_x.size + x.tap;
            add_line(arguments, sums, weights + tap * (GROUP_SOURCES * PITCH), first, first_source_channel(arguments, channel), x.count);
        }
    }
    EACH(part, RUN / FINISHED) {
        idx positions[FINISHED];
        EACH(item, FINISHED) {
            const idx at = start.x + (part * FINISHED + item) * args.phases.size;
            positions[item] = at < DESTINATION(x).size ? (line * DESTINATION(x).size + at) * DESTINATION(channels) + channel : NOWHERE;
        }
        finish(arguments, positions, sums + part * FINISHED);
    }
}

KERNEL(Arguments) {
    __shared__ ALIGNED(16) Sum weights[TAPS * GROUP_SOURCES * PITCH];
    const Arguments *arguments = &given;
    idx block = blockIdx.x;
    const idx first_channel = take_digit(block, args.strips) * STRIP;
    const u32 offset = threadIdx.x % LANES * CHANNELS, slot = threadIdx.x / LANES;
    await_earlier_kernels();
    stage_weights(arguments, weights, first_channel);
    __syncthreads();
    if (slot >= SLOTS || first_channel + offset >= DESTINATION(channels)) return;
    const idx end = LESSER((block + 1) * args.rounds * SLOTS, args.runs);
    ROLLED for (idx run = block * args.rounds * SLOTS + slot; run < end; run += SLOTS)
        compute_run(arguments, weights + offset, run, first_channel + offset);
}
