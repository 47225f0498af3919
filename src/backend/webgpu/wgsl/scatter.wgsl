// Scatter without atomics, so that runs repeat. Stage 0 copies the base. In each later stage, a
// thread owns one segment of the destination along the indexed axis, and applies in order those of
// the stage's sources that fall into it.
// Generated: index_at(p), source_address(p), combine(a, b), and the buffers' functions.

fn scatter(number: u32) {
    let inner = number % args.inner;
    let start = number / args.inner % args.segments * args.segment_extent;
    let outer = number / args.inner / args.segments;
    let end = min(args.stage * args.stage_sources, args.sources);
    for (var j = (args.stage - 1u) * args.stage_sources; j < end; j++) {
        let p = (outer * args.sources + j) * args.inner + inner;
        let index = index_at(p);
        if index - start < args.segment_extent {
            let address = (outer * args.extent + index) * args.inner + inner;
            write_destination(address, combine(read_destination(address), read_source(source_address(p))));
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id, grid);
    let number = group * THREADS + thread;
    if stage_of(id) == 0u {
        copy_base(group, thread);
    } else if number < args.owners {
        scatter(number);
    }
}
