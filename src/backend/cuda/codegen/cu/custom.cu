// A user's functions take no arguments of the launch, so they find them in shared memory.

KERNEL(Arguments) {
    if (threadIdx.x == 0) shared_arguments = given;
    __syncthreads();
    await_earlier_kernels();
    const u32 item = blockIdx.x * THREADS + threadIdx.x;
    if (item < given.count) run(item);
}
