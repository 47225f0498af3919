// The PTX of cu/product_pipelined.cu, which the tests replace. Shared memory has 32-bit addresses.
// HALF names the operands' type, and the generator lists the registers of the sums.

#ifdef __CUDACC_RTC__
extern __shared__ ALIGNED(16) char shared_memory[];

#define shared_address(pointer) ((u32)__cvta_generic_to_shared(pointer))

// 16 aligned bytes. If `exists` is false it writes zeros and reads nothing.
DEVICE void start_copy(u32 to, const void *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
}

#define commit_copies() asm volatile("cp.async.commit_group;" ::: "memory")
#define await_copies_but(latest) asm volatile("cp.async.wait_group %0;" ::"n"(latest) : "memory")

#if USES_WGMMA
#define show_copies_to_group_products() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define commit_group_products() asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")

// These name the sums so that the compiler leaves them alone in between.
DEVICE void begin_group_products(f32 *sums) { asm volatile("wgmma.fence.sync.aligned;" : SUM_OPERANDS::"memory"); }
DEVICE void await_group_products(f32 *sums) { asm volatile("wgmma.wait_group.sync.aligned 0;" : SUM_OPERANDS::"memory"); }

// Four warps add [64, 16] by [16, COLUMNS] to their sums.
DEVICE void add_group_product(f32 *sums, u64 a, u64 b) {
    asm volatile(GROUP_PRODUCT : SUM_OPERANDS : "l"(a), "l"(b), "n"(!a_IS_DEEP), "n"(!b_IS_DEEP));
}
#else
// Four matrices of 8 rows of 16 bytes; lane 8 i + r names row r of matrix i.
#define LOAD_MATRICES(name, how) \
    DEVICE void name(u32 *words, u32 row) { \
        asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(row) : "memory"); \
    }
LOAD_MATRICES(load_matrices, "")
LOAD_MATRICES(load_transposed_matrices, ".trans")

// A warp adds [16, 16] by [16, 8] to [16, 8].
DEVICE void multiply_halves(f32 *sums, const u32 *a, const u32 *b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif
#else
#include "tensor_cores.inc"
#endif
