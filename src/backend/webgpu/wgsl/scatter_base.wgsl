// The first stage of a scatter copies its base to the destination, COPIED elements in each thread.

fn copy_base(group: u32, thread: u32) {
    let first = group * (THREADS * COPIED) + thread;
    if first >= args.count { return; }
    var values: array<Value, COPIED>;
    unroll i < COPIED { values[i] = read_base(base_address(min(first + i * THREADS, args.count - 1u))); }
    unroll i < COPIED { if first + i * THREADS < args.count { write_destination(first + i * THREADS, values[i]); } }
}
