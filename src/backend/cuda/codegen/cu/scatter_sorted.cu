// Scatter as a segmented reduction, without atomics. The sources that go to one row of the
// destination are neighbours in ORDER: a segment. A thread takes a chunk of that order, in WIDTH
// columns. The first pass applies the segments that start in each chunk, and saves the total of the
// one that runs into it, its head. In the second, a segment's first head collects the others.

#define NO_ROW (-1)
#define HEADS_AT_ONCE 8
// The destination is read along with the sources, where that takes few registers. Otherwise each
// segment waits for memory once more.
#define PREFETCHES (WIDTH == 1)

typedef struct { idx number, outer, inner, chunk; } Owner;

#define destination_at(row) AT(Stored, DESTINATION + ((owner.outer * args.extent + (row)) * args.inner + owner.inner))
#define head_total(number) AT(Values, (Values *)args.workspace + (number))
#define head_row(number) ((i32 *)(args.workspace + args.sums_bytes))[number]

DEVICE Values combine_packs(Values a, Values b) {
    EACH(j, WIDTH) a.at[j] = combine(a.at[j], b.at[j]);
    return a;
}

DEVICE void apply(const Arguments *arguments, Owner owner, i32 row, Stored old, Values total) {
    EACH(j, WIDTH) old.at[j] = STORED(combine(LOADED(old.at[j]), total.at[j]));
    destination_at(row) = old;
}

DEVICE void end_segment(const Arguments *arguments, Owner owner, i32 row, i32 earlier_row, Stored old, Values total) {
    if (row == earlier_row) {
        head_total(owner.number) = total;
    } else {
        if (!PREFETCHES) old = destination_at(row);
        apply(arguments, owner, row, old, total);
    }
}

DEVICE void reduce_chunk(const Arguments *arguments, Owner owner) {
    const idx first_position = owner.outer * args.sources * args.inner + owner.inner;
    const idx line = index_address(arguments, first_position);
    const i32 *rows = INDICES + line, *order = ORDER + line;
    const idx first = owner.chunk * args.chunk_sources, end = LESSER(first + args.chunk_sources, args.sources);
    const i32 earlier_row = first ? rows[order[first - 1]] : NO_ROW;
    i32 open_row = rows[order[first]];
    head_row(owner.number) = open_row == earlier_row ? open_row : NO_ROW;
    Values total = {{0}};
    Stored old = {{0}};
    ROLLED for (idx at = first; at < end; at += FETCHED) {
        i32 fetched_rows[FETCHED];
        Values values[FETCHED];
        Stored olds[FETCHED];
        EACH(i, FETCHED) {
            const idx source = order[LESSER(at + i, end - 1)];
            fetched_rows[i] = rows[source];
            values[i] = source_at(arguments, first_position + source * args.inner);
            olds[i] = old;
            if (PREFETCHES && fetched_rows[i] != earlier_row) olds[i] = destination_at(fetched_rows[i]);
        }
        EACH(i, FETCHED) if (at + i < end) {
            const bool starts = fetched_rows[i] != open_row;
            if (starts) end_segment(arguments, owner, open_row, earlier_row, old, total);
            open_row = fetched_rows[i];
            old = olds[i];
            if (starts || at + i == first)
                total = values[i];
            else
                total = combine_packs(total, values[i]);
        }
    }
    end_segment(arguments, owner, open_row, earlier_row, old, total);
}

DEVICE void collect_heads(const Arguments *arguments, Owner owner) {
    const i32 row = head_row(owner.number);
    if (row == NO_ROW || head_row(owner.number - args.packs.size) == row) return;
    const idx later_chunks = args.chunks.size - 1 - owner.chunk;
    Values total = head_total(owner.number);
    bool continues = later_chunks > 0 && head_row(owner.number + args.packs.size) == row;
    ROLLED for (idx done = 0; continues; done += HEADS_AT_ONCE) {
        i32 rows[HEADS_AT_ONCE];
        Values heads[HEADS_AT_ONCE];
        EACH(i, HEADS_AT_ONCE) {
            const idx number = owner.number + LESSER(done + i + 1, later_chunks) * args.packs.size;
            rows[i] = head_row(number);
            heads[i] = head_total(number);
        }
        EACH(i, HEADS_AT_ONCE) {
            continues &= done + i < later_chunks && rows[i] == row;
            if (continues) total = combine_packs(total, heads[i]);
        }
    }
    apply(arguments, owner, row, destination_at(row), total);
}

KERNEL(Arguments) {
    const Arguments *arguments = &given;
    Owner owner;
    owner.outer = owner.number = (idx)blockIdx.x * THREADS + threadIdx.x;
    await_earlier_kernels();
    if (owner.number >= args.owners) return;
    owner.inner = take_digit(owner.outer, args.packs) * WIDTH;
    owner.chunk = take_digit(owner.outer, args.chunks);
    if (args.pass == 0)
        reduce_chunk(arguments, owner);
    else
        collect_heads(arguments, owner);
}
