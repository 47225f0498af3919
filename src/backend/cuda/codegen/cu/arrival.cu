// Finishes a split sum in one launch, without floating-point atomics. The blocks of one column of
// the grid each save a partial sum and call this; the last to arrive adds all of them in a fixed
// order. The counter is left at 0 for the next kernel.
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
