// The entry of a reduce or row kernel, which gives each thread its share of an output.
// src/backend/codegen/reduction.h has the scheme. Generated: compute(lane).

struct Lane {
    thread: u32,
    output: u32,
    chunk: u32,
    base: u32,       // the position at the start of the output's extent
    first: u32,      // the stretch of the reduced axis to accumulate
    end: u32,
    first_part: u32, // the partial results to combine, in the second stage
    end_part: u32,
    saves: bool,     // whether this thread writes the chunk's part
    finishes: bool,  // whether it stores the output
}

var<workgroup> mailbox: array<wide, THREADS>;

fn exchange(lane: Lane, value: wide, distance: u32) -> wide {
    mailbox[lane.thread] = value;
    workgroupBarrier();
    let received = mailbox[lane.thread ^ (distance * args.lane_step)];
    workgroupBarrier();
    return received;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id, grid);
    let number = thread / args.lane_step % args.lanes;
    let slot = thread % args.lane_step + thread / (args.lane_step * args.lanes) * args.lane_step;
    let output = group % args.groups * (THREADS / args.lanes) + slot;
    let chunk = group / args.groups;
    let is_second = args.stage == 1u;
    // A spare thread cannot leave, as it must meet the barriers.
    let is_used = output < args.outputs && chunk < select(args.chunks, 1u, is_second);
    let is_last_stage = is_second || args.chunks == 1u;

    var lane: Lane;
    lane.thread = thread;
    lane.output = min(output, args.outputs - 1u);
    lane.chunk = chunk;
    lane.base = output / args.inner * args.extent * args.inner + output % args.inner;
    lane.first = chunk * args.chunk_extent + number;
    lane.end = select(0u, min((chunk + 1u) * args.chunk_extent, args.extent), is_used && !is_second);
    lane.first_part = number;
    lane.end_part = select(0u, args.chunks, is_used && is_second);
    lane.saves = is_used && number == 0u && !is_last_stage;
    lane.finishes = is_used && number == 0u && is_last_stage;
    compute(lane);
}
