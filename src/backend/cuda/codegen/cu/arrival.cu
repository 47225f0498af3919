// The blocks of one column of the grid share a sum. Each saves its part and calls this; the last to
// arrive adds all parts in their fixed order, and leaves the counter at 0 for the next kernel.
DEVICE bool arrives_last(u32 *counters) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicInc(counters + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
        __threadfence();
    }
    __syncthreads();
    return is_last;
}
