// The PTX of Hopper (sm_90a) that the hand-written kernels need, on top of warp.cu: wgmma, the
// tensor memory accelerator (TMA) and mbarriers. A warpgroup is four warps that multiply together.
//
// A matrix in shared memory is cut into panels of 64 columns of 16 bits. A panel starts at a
// multiple of 1,024 bytes, and chunk c of its row r lies at chunk c ^ r % 8: the 128-byte swizzle.

#define GRID ((int)gridDim.x)
#define IN_CONSTANT_MEMORY __grid_constant__

// Tells the compiler that all lanes have this value.
DEVICE int uniform(int value) {
    return __shfl_sync(~0U, value, 0);
}

DEVICE bool any_lane(bool condition) {
    return __any_sync(~0U, condition);
}

// 16 aligned bytes, without a branch.
DEVICE void store_if(bool condition, char *to, uint4 words) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0;\n"
                 "@p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }"
                 ::"r"((int)condition), "l"(to), "r"(words.x), "r"(words.y), "r"(words.z),
                 "r"(words.w));
}

// With programmatic dependent launch a kernel starts early, and must not touch memory before this.
DEVICE void await_earlier_kernels(void) {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
}

// Counts from 0 to `last`, and then starts again.
DEVICE int take_number(unsigned *counter, int last) {
    return (int)atomicInc(counter, last);
}

// A block of two warpgroups alone on its multiprocessor has no need to move registers.
#define set_registers(change, count)                                                               \
    if (WARPS * RESIDENT_BLOCKS > 8)                                                               \
    asm volatile("setmaxnreg." change ".sync.aligned.u32 %0;" ::"n"(count))
#define keep_only_registers(count) set_registers("dec", count)
#define take_registers(count) set_registers("inc", count)

// One warpgroup waits at a numbered barrier for another to signal it.
DEVICE void await_signal(int number) {
    asm volatile("bar.sync %0, 256;" ::"r"(number) : "memory");
}

DEVICE void send_signal(int number) {
    asm volatile("bar.arrive %0, 256;" ::"r"(number) : "memory");
}

// An mbarrier takes 8 bytes. Its phase ends after so many arrivals, and all the bytes they expect.
DEVICE void create_barrier(int barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(arrivals)
                 : "memory");
}

DEVICE void show_barriers_to_copies(void) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void arrive_if(bool condition, int barrier) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0;\n"
                 "@p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 ::"r"(shared_address(barrier)), "r"((int)condition)
                 : "memory");
}

DEVICE void arrive_and_expect(int barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(shared_address(barrier)), "r"(bytes)
                 : "memory");
}

// Waits for the end of a phase, of which only the parity counts. Phase -1 has ended at the start.
DEVICE void await_phase(int barrier, unsigned phase) {
    asm volatile("{ .reg .pred p;\n"
                 "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
                 "@!p bra.uni AGAIN; }" ::"r"(shared_address(barrier)), "r"(phase & 1)
                 : "memory");
}

// Copies one panel of a tensor with four axes. What lies outside the tensor is zero.
DEVICE void start_panel(int to, const void *map, int column, int row, int head, int batch,
                        int barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
                 "l"(map), "r"(column), "r"(row), "r"(head), "r"(batch),
                 "r"(shared_address(barrier))
                 : "memory");
}

DEVICE void prefetch_map(const void *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// A multiple of 16 aligned bytes.
DEVICE void start_bytes(int to, const void *from, int bytes, int barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

// The low word of wgmma's descriptor of a matrix. Adding 1 moves it on by 16 bytes.
DEVICE unsigned describe_matrix(int start, int panel_bytes) {
    return ((shared_address(0) & 0x3FFFF) + start) / 16 + (panel_bytes / 16 << 16);
}

// The high word: eight rows take 1,024 bytes, and have the 128-byte swizzle.
DEVICE unsigned long long descriptor(unsigned matrix) {
    return 0x4000004000000000ULL | matrix;
}

// Products are started in batches, and run while the warpgroup goes on.
DEVICE void open_products(void) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void close_products(void) {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

#define await_products_but(latest)                                                                 \
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(latest) : "memory")

// Keeps the compiler from moving the use of a product's register across its start or its wait.
#define pin_float(value) asm volatile("" : "+f"(value)::"memory")
#define pin_word(value) asm volatile("" : "+r"(value)::"memory")
