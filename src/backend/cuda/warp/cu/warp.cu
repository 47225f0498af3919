// The PTX that the hand-written kernels need: mma.sync, ldmatrix, cp.async, shuffles and counters.
// Shared memory is addressed by byte offsets. The kernels' own files keep to C, so that a test can
// run them on an emulation of this one.

#define DEVICE static __device__ __forceinline__
#define RARELY_CALLED static __device__ __noinline__
#define KERNEL extern "C" __global__ __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS)
#define UNROLL _Pragma("unroll")
#define KEEP_ROLLED _Pragma("unroll 1")
#define THREAD ((int)threadIdx.x)
#define BLOCK ((int)blockIdx.x)
#define INFINITY __int_as_float(0x7f800000)

typedef long long int64_t;

extern __shared__ __align__(1024) char shared_memory[];

DEVICE unsigned shared_address(int offset) {
    return (unsigned)__cvta_generic_to_shared(shared_memory) + offset;
}

DEVICE void synchronize_block(void) {
    __syncthreads();
}

DEVICE void synchronize_warp(void) {
    __syncwarp();
}

DEVICE float from_lane(float value, int lane) {
    return __shfl_sync(~0U, value, lane);
}

// What the block wrote before its last barrier is there for a block that has awaited the count.
DEVICE void count_arrival(unsigned *counter) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

DEVICE void await_arrivals(const unsigned *counter, unsigned count) {
    unsigned seen;
    do {
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    } while (seen < count);
}

// 16 aligned bytes that another block wrote.
DEVICE uint4 read_past_cache(const char *address) {
    return __ldcg((const uint4 *)address);
}

DEVICE float power_of_two(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

DEVICE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The instruction has 11 good bits, which is enough for 16-bit types.
DEVICE float hyperbolic_tangent(float x) {
#if FORMAT == FORMAT_F16 || FORMAT == FORMAT_BF16
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return tanhf(x);
#endif
}

// Starts a copy of 16 aligned bytes. If `exists` is false it writes zeros and reads nothing.
DEVICE void start_copy(int to, const char *from, bool exists) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(exists ? 16 : 0)
                 : "memory");
#else
    *(int4 *)(shared_memory + to) = exists ? *(const int4 *)from : make_int4(0, 0, 0, 0);
#endif
}

DEVICE void finish_copies(void) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

DEVICE float widen(unsigned short bits) {
#if FORMAT == FORMAT_F16
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    return __uint_as_float((unsigned)bits << 16);
#endif
}

// The rest needs compute capability 8.0, and FORMAT_F32 calls none of it.

DEVICE unsigned narrow_pair(float low, float high) {
    unsigned pair = 0;
#if FORMAT == FORMAT_F16
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#elif FORMAT == FORMAT_BF16
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
    return pair;
}

DEVICE unsigned round_to_tf32(unsigned bits) {
#if FORMAT == FORMAT_TF32
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
    return bits;
}

// Four matrices of 8 rows of 16 bytes; lane 8 i + r names row r of matrix i. Lane 4 r + c gets
// word c of each matrix's row r.
DEVICE void load_matrices(unsigned words[4], int row) {
#if FORMAT != FORMAT_F32
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
#endif
}

// The same, after each matrix of 16-bit elements is transposed.
DEVICE void load_transposed_matrices(unsigned words[4], int row) {
#if FORMAT != FORMAT_F32
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
#endif
}

#if FORMAT == FORMAT_F16
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#elif FORMAT == FORMAT_BF16
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
#elif FORMAT == FORMAT_TF32
#define MMA "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
#endif

// sums [16, 8] += a [16, 32 bytes] times b [32 bytes, 8].
DEVICE void multiply_fragments(float sums[4], const unsigned a[4], unsigned b0, unsigned b1) {
#ifdef MMA
    asm(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}
