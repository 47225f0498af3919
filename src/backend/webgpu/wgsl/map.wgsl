// The entry of an elementwise kernel. A thread takes ITEMS positions, which lie THREADS apart.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let first = group_number(id, grid) * (THREADS * ITEMS) + thread;
    if first < args.count { finish_items(first + vec4(0u, 1u, 2u, 3u) * THREADS, vec4(0.0)); }
}
