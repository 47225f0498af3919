// The entry of a custom op's kernel, with one thread for each item. The user's code defines run(p).

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let p = group_number(id, grid) * THREADS + thread;
    if p < args.count { run(p); }
}
