// The entry of an elementwise kernel, with one thread for each position. Generated: compute(p).

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let p = group_number(id, grid) * THREADS + thread;
    if p < args.count { compute(p); }
}
