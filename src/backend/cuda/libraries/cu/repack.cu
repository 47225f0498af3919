// For an operand that cuBLASLt or cuDNN cannot read in place: copies a strided tensor of RANK axes
// into a dense one, which may be larger and is then padded with zeros. ELEMENT is an unsigned type
// of the elements' size. A thread writes 16 bytes.

typedef long long int64_t;

struct shape {
    int64_t size[MAX_RANK], stride[MAX_RANK], dense_size[MAX_RANK];
};

#define PER_THREAD (16 / (int)sizeof(ELEMENT))

// The offset of the row that holds a position, whether the source has that row, and the column.
__device__ bool locate(const shape &s, int64_t position, int64_t &offset, int64_t &column) {
    bool exists = true;
    offset = 0;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
        const int64_t rest = axis ? position / s.dense_size[axis] : 0;
        const int64_t index = position - rest * s.dense_size[axis];
        position = rest;
        if (axis == RANK - 1) {
            column = index;
        } else {
            offset += index * s.stride[axis];
            exists &= index < s.size[axis];
        }
    }
    return exists;
}

extern "C" __global__ void kiln_kernel(ELEMENT *__restrict__ to, const ELEMENT *__restrict__ from,
                                       int64_t count, const shape s) {
    const int64_t first = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) * PER_THREAD;
    if (first >= count) return;
    union {
        ELEMENT elements[PER_THREAD];
        uint4 whole;
    } vector;
    int64_t offset, column;
    bool exists = locate(s, first, offset, column);
    const int64_t stride = s.stride[RANK - 1], columns = s.size[RANK - 1];
    if (column + PER_THREAD <= s.dense_size[RANK - 1]) {
        const int present = exists ? (int)min(columns - column, (int64_t)PER_THREAD) : 0;
        from += offset + column * stride;
#pragma unroll
        for (int i = 0; i < PER_THREAD; i++)
            vector.elements[i] = i < present ? from[i * stride] : 0;
        *(uint4 *)(to + first) = vector.whole;
        return;
    }
    for (int64_t position = first; position < min(first + PER_THREAD, count); position++) {
        if (column == s.dense_size[RANK - 1]) exists = locate(s, position, offset, column);
        to[position] = exists && column < columns ? from[offset + column * stride] : 0;
        column++;
    }
}
