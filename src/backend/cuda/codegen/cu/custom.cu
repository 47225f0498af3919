// The entry of a custom op, which calls the user's `run` once for each item. The user's functions
// are not passed the launch's arguments, so they find them in shared memory.

KERNEL(Arguments) {
    if (threadIdx.x == 0) shared_arguments = given;
    __syncthreads();
    await_earlier_kernels();
    const u32 item = blockIdx.x * THREADS + threadIdx.x;
    if (item < given.count) run(item);
}
