// What the kernels for narrow groups share. The destination is the output, and the source the input;
// in an input gradient they change places. A thread takes CHANNELS neighbouring channels of a run:
// RUN pixels of one line, which lie `phases` apart so that their taps overlap. It reads the window of
// source pixels under them once for TAPS_AT_ONCE taps. LANES threads side by side take a strip of
// channels.

#if IS_INPUT_GRADIENT
#define DESTINATION(what) args.input_##what
#define SOURCE(what) args.output_##what
#define GROUP_DESTINATIONS args.group_inputs
#define SOURCE_STEP(axis) args.spacing_##axis
#else
#define DESTINATION(what) args.output_##what
#define SOURCE(what) args.input_##what
#define GROUP_DESTINATIONS args.group_outputs
#define SOURCE_STEP(axis) args.dilation_##axis
#endif

#define SLOTS (THREADS / LANES)
#define WINDOW ((RUN - 1) * ADVANCE + TAPS_AT_ONCE)
#define TERMS (IS_DEPTHWISE ? 1 : SOURCE_CHANNELS) // that a source pixel gives one result

typedef PACK(Sum, CHANNELS) Channels;
typedef PACK(Sum, SOURCE_CHANNELS) Sources;

#if IS_BF16 && SOURCE_CHANNELS > 1
typedef u32 Word;
#define SOURCE_IN(words, c) from_paired_bf16((const bf16 *)(words).at, c)
#else
typedef Stored Word;
#define SOURCE_IN(words, c) WIDEN((words).at[c])
#endif
typedef PACK(Word, SOURCE_CHANNELS * sizeof(Stored) / sizeof(Word)) Words;

// A window may start in the padding before the tensor.
#if HAS_WIDE_ADDRESSES
typedef i64 Offset;
#else
typedef i32 Offset;
#endif

// A run's first pixel, and the number of its line.
DEVICE Place start_of_run(const Arguments *arguments, idx run, idx *line) {
    const idx phase = take_digit(run, args.phases), step = take_digit(run, args.runs_in_line);
    Place start;
    *line = run;
    start.x = phase + step * RUN * args.phases.size;
    start.y = HAS_Y ? take_digit(run, DESTINATION(y)) : 0;
    start.z = HAS_Z ? take_digit(run, DESTINATION(z)) : 0;
    start.which = run;
    return start;
}

DEVICE idx first_source_channel(const Arguments *arguments, idx channel) {
    return IS_DEPTHWISE ? channel : divide(channel, GROUP_DESTINATIONS) * GROUP_SOURCES;
}

DEVICE bool is_source_line(const Arguments *arguments, Place first) {
    return (!HAS_Y || first.y < SOURCE(y).size) & (!HAS_Z || first.z < SOURCE(z).size);
}

DEVICE void fetch_window(const Arguments *arguments, Sources *window, const Stored *source, Place first, idx channel) {
    const idx plane = HAS_Z ? first.which * SOURCE(z).size + first.z : first.which;
    const idx line = HAS_Y ? plane * SOURCE(y).size + first.y : plane;
    const Stored *start = source + (Offset)((line * SOURCE(x).size + first.x) * SOURCE(channels) + channel);
    const idx step = SOURCE_STEP(x) * SOURCE(channels);
    Words words[WINDOW];
    EACH(w, WINDOW) {
        EACH(i, (int)(sizeof(Words) / sizeof(Word))) words[w].at[i] = 0;
        if (first.x + w * SOURCE_STEP(x) < SOURCE(x).size) words[w] = AT(Words, start + (u64)step * w);
    }
    EACH(w, WINDOW) EACH(c, SOURCE_CHANNELS) window[w].at[c] = SOURCE_IN(words[w], c);
}
