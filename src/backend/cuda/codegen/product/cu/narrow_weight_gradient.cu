// The weight gradient of a convolution with narrow groups. A job is TAPS_AT_ONCE taps of one line of
// the kernel, for TERMS input channels of the group. In the first pass each worker does every job over
// its share of the runs, and saves the sums as [job][tap][term][channel]. The second adds the workers'.

#define JOB_SUMS (TAPS_AT_ONCE * TERMS)
#define COLLECTORS 8 // threads that add the workers' sums for one weight

typedef PACK(Stored, CHANNELS) StoredChannels;

// The job's first tap, and in `which` its first input channel.
DEVICE Place first_tap_of(const Arguments *arguments, idx job) {
    Place tap;
    tap.which = job % (GROUP_SOURCES / TERMS) * TERMS;
    job /= GROUP_SOURCES / TERMS;
    tap.x = take_digit(job, args.steps) * TAPS_AT_ONCE;
    tap.y = take_digit(job, args.kernel_y);
    tap.z = job;
    return tap;
}

DEVICE void add_run(const Arguments *arguments, Channels *sums, Place tap, idx run, idx channel) {
    idx line;
    const Place start = start_of_run(arguments, run, &line);
#define FIRST(axis) (start.axis * args.stride_##axis.size - args.padding_##axis + tap.axis * args.dilation_##axis)
    const Place first = {start.which, FIRST(x), FIRST(y), FIRST(z)};
    if (!is_source_line(arguments, first) || start.x >= args.output_x.size) return;
    const Stored *gradient = a_BUFFER + (idx)((line * args.output_x.size + start.x) * args.output_channels + channel);
    const idx step = args.phases.size * args.output_channels;
    StoredChannels gradients[RUN];
    EACH(j, RUN) gradients[j] = AT(StoredChannels, gradient + (start.x + j * args.phases.size < args.output_x.size ? (u64)step * j : 0));
    Sources window[WINDOW];
    fetch_window(arguments, window, b_BUFFER, first, first_source_channel(arguments, channel) + tap.which);
    EACH(j, RUN) if (start.x + j * args.phases.size < args.output_x.size) EACH(v, CHANNELS) {
        const Sum factor = IS_BF16 && CHANNELS > 1 ? from_paired_bf16((const bf16 *)gradients[j].at, v) : WIDEN(gradients[j].at[v]);
        EACH(t, TAPS_AT_ONCE) EACH(c, TERMS)
            sums[t * TERMS + c].at[v] += factor * window[j * ADVANCE + t].at[IS_DEPTHWISE ? v : c];
    }
}

DEVICE void sum_runs(const Arguments *arguments) {
    idx block = blockIdx.x;
    const idx channel = (take_digit(block, args.strips) * LANES + threadIdx.x % LANES) * CHANNELS;
    idx worker = block * SLOTS + threadIdx.x / LANES;
    const idx job = take_digit(worker, args.jobs);
    if (threadIdx.x / LANES >= SLOTS || worker >= args.workers || channel >= args.output_channels) return;
    const Place tap = first_tap_of(arguments, job);
    Channels sums[JOB_SUMS];
    EACH(i, JOB_SUMS) EACH(v, CHANNELS) sums[i].at[v] = 0;
    const idx end = LESSER((worker + 1) * args.worker_runs, args.runs);
    ROLLED for (idx run = worker * args.worker_runs; run < end; run++) add_run(arguments, sums, tap, run, channel);
    Sum *saved = (Sum *)args.workspace + worker * args.sums + channel;
    EACH(i, JOB_SUMS) AT(Channels, saved + (job * JOB_SUMS + i) * args.output_channels) = sums[i];
}

DEVICE void finish_sum(const Arguments *arguments, idx number, Sum sum) {
    const idx channel = take_digit(number, args.channels), term = number % JOB_SUMS;
    const Place tap = first_tap_of(arguments, number / JOB_SUMS);
    const idx x = tap.x + term / TERMS, line = (channel * args.kernel_z.size + tap.z) * args.kernel_y.size + tap.y;
    const idx position = (line * args.kernel_x.size + x) * GROUP_SOURCES + tap.which + term % TERMS;
    Results result;
    result.at[0] = sum;
    if (x < args.kernel_x.size) finish(arguments, &position, &result);
}

DEVICE void collect_sums(const Arguments *arguments) {
    enum { AT_ONCE = 8, NUMBERS = THREADS / COLLECTORS };
    __shared__ Sum totals[COLLECTORS][NUMBERS];
    const u32 own = threadIdx.x % NUMBERS, collector = threadIdx.x / NUMBERS;
    ROLLED for (idx first = (idx)blockIdx.x * NUMBERS; first < args.sums; first += (idx)gridDim.x * NUMBERS) {
        const Sum *saved = (const Sum *)args.workspace + LESSER(first + own, args.sums - 1);
        Sum total = 0;
        ROLLED for (idx worker = collector; worker < args.workers; worker += AT_ONCE * COLLECTORS) {
            Sum parts[AT_ONCE];
            EACH(i, AT_ONCE) parts[i] = worker + i * COLLECTORS < args.workers ? saved[(worker + i * COLLECTORS) * args.sums] : 0;
            EACH(i, AT_ONCE) total += parts[i];
        }
        totals[collector][own] = total;
        __syncthreads();
        if (collector == 0 && first + own < args.sums) {
            EACH(i, COLLECTORS - 1) total += totals[i + 1][own];
            finish_sum(arguments, first + own, total);
        }
        __syncthreads();
    }
}

KERNEL(Arguments) {
    await_earlier_kernels();
    if (given.pass == 0)
        sum_runs(&given);
    else
        collect_sums(&given);
}
