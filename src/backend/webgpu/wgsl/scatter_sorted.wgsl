// Scatter by sorted segments, without atomics. In the given order, the sources of one element lie
// side by side: a segment. Stage 0 copies the base. In stage 1 a thread takes a chunk of one lane's
// order. It applies each segment that starts there, and saves its part of one that started earlier.
// In stage 2 the first such part of a segment gathers the rest.
// Generated: Value, source_at(p), combine(a, b), index_address(p), and the buffers' functions.

// `start` is the lane's first position, and `line` the address of its indices and their order.
struct Owner { number: u32, chunk: u32, start: u32, line: u32, destination: u32 }

fn owner_of(number: u32) -> Owner {
    let inner = number % args.inner;
    let outer = number / args.inner / args.chunks;
    let start = outer * args.sources * args.inner + inner;
    return Owner(number, number / args.inner % args.chunks, start, index_address(start), outer * args.extent * args.inner + inner);
}

fn source_number(owner: Owner, rank: u32) -> u32 { return u32(read_order(owner.line + rank)); }
fn index_of(owner: Owner, rank: u32) -> i32 { return read_index(owner.line + source_number(owner, rank)); }

fn index_before(owner: Owner, chunk: u32) -> i32 {
    return select(index_of(owner, max(chunk * args.chunk_sources, 1u) - 1u), -1, chunk == 0u);
}

fn apply(owner: Owner, index: i32, total: Value) {
    let address = owner.destination + u32(index) * args.inner;
    write_destination(address, combine(read_destination(address), total));
}

fn close_segment(owner: Owner, index: i32, total: Value, is_continued: bool) {
    if is_continued { workspace[owner.number] = total; } else { apply(owner, index, total); }
}

fn walk_chunk(owner: Owner) {
    let first = owner.chunk * args.chunk_sources;
    let end = min(first + args.chunk_sources, args.sources);
    let earlier = index_before(owner, owner.chunk);
    var index = index_of(owner, first);
    var total = Value();
    for (var rank = first; rank < end; rank += ITEMS) {
        var indices: array<i32, ITEMS>;
        var values: array<Value, ITEMS>;
        unroll i < ITEMS {
            let j = source_number(owner, min(rank + i, end - 1u));
            indices[i] = read_index(owner.line + j);
            values[i] = source_at(owner.start + j * args.inner);
        }
        unroll i < ITEMS {
            let starts = indices[i] != index;
            if starts { close_segment(owner, index, total, index == earlier); }
            if rank + i < end { total = select(combine(total, values[i]), values[i], starts || rank + i == first); }
            index = indices[i];
        }
    }
    close_segment(owner, index, total, index == earlier);
}

fn gather_parts(owner: Owner) {
    let index = index_of(owner, owner.chunk * args.chunk_sources);
    if index_before(owner, owner.chunk) != index || index_before(owner, owner.chunk - 1u) == index { return; }
    // The parts end at the first chunk that starts with another index, which is often the next.
    var end = owner.chunk + 1u;
    var limit = args.chunks;
    for (var probe = end; end < limit; probe = (end + limit) / 2u) {
        if index_of(owner, probe * args.chunk_sources) == index { end = probe + 1u; } else { limit = probe; }
    }
    let count = end - owner.chunk;
    var total = workspace[owner.number];
    for (var done = 1u; done < count; done += ITEMS) {
        var parts: array<Value, ITEMS>;
        unroll i < ITEMS { parts[i] = workspace[owner.number + min(done + i, count - 1u) * args.inner]; }
        unroll i < ITEMS { total = select(total, combine(total, parts[i]), done + i < count); }
    }
    apply(owner, index, total);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id, grid);
    let number = group * THREADS + thread;
    if stage_of(id) == 0u {
        copy_base(group, thread);
    } else if number < args.owners {
        if stage_of(id) == 1u { walk_chunk(owner_of(number)); } else { gather_parts(owner_of(number)); }
    }
}
