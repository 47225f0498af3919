// The entry of an elementwise kernel. Each thread calls the generated `compute` for WIDTH
// neighbouring positions.

DEVICE void run_block(const Arguments *arguments, u32 block) {
    const idx p = ((idx)block * THREADS + threadIdx.x) * WIDTH;
    await_earlier_kernels();
    if (p < args.count) compute(arguments, p);
}

#ifdef BATCH_CAPACITY
// Horizontal fusion: several elementwise kernels with the same program, such as an optimizer's
// updates, share a launch. Each has a run of its blocks.
typedef struct {
    u32 first_blocks[BATCH_CAPACITY];
    Arguments members[BATCH_CAPACITY];
} Batch;

KERNEL(Batch) {
    u32 member = 0;
    EACH(i, BATCH_CAPACITY - 1) member += blockIdx.x >= given.first_blocks[i + 1];
    run_block(&given.members[member], blockIdx.x - given.first_blocks[member]);
}
#else
KERNEL(Arguments) { run_block(&given, blockIdx.x); }
#endif
