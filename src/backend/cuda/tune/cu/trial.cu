// Fills a buffer for a trial of autotuning, or takes the fingerprint (a hash) of what the trial
// wrote.

typedef unsigned long long uint64_t;

struct job {
    char *data;
    uint64_t count, bytes, seed;
    uint64_t values[2], share; // fills `share` in 2^32 elements with either value, the rest with 0
    uint64_t *fingerprint;     // if not null, this grows and nothing is filled
    uint64_t infinity;         // its bits, or 0 for a type that has none
};

__device__ uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 31) * 0x9E3779B97F4A7C15ULL;
    x = (x ^ x >> 29) * 0xD6E8FEB86659FD93ULL;
    return x ^ x >> 32;
}

template <typename element> __device__ void work(const job &j) {
    element *data = (element *)j.data;
    uint64_t sum = 0;
    for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < j.count;
         i += gridDim.x * blockDim.x) {
        const uint64_t noise = scramble(i + (j.seed << 48));
        if (!j.fingerprint) {
            data[i] = noise >> 32 >= j.share ? 0 : noise & 1 ? j.values[1] : j.values[0];
            continue;
        }
        uint64_t bits = data[i];
        const uint64_t magnitude = bits & (element)-1 >> 1;
        // Neither the sign of a zero nor the payload of a NaN counts.
        if (j.infinity && magnitude == 0) bits = 0;
        if (j.infinity && magnitude > j.infinity) bits = j.infinity + 1;
        sum += scramble(noise + bits);
    }
    if (!j.fingerprint) return;
    for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    if (threadIdx.x % 32 == 0) atomicAdd(j.fingerprint, sum);
}

extern "C" __global__ void kiln_kernel(const job j) {
    if (j.bytes == 1) work<unsigned char>(j);
    if (j.bytes == 2) work<unsigned short>(j);
    if (j.bytes == 4) work<unsigned>(j);
    if (j.bytes == 8) work<uint64_t>(j);
}
