/* Writes the transposed form of KN_CLAIM_RESAMPLE, which would otherwise store all its terms and
 * scatter them. cu/resample.cu is the template. */
#include "backend/cuda/codegen/vectorized.h"

#define MOST_ENTRIES 16384 /* of the table, which a warp reads for each element along the axis */
#define MOST_TARGETS 4096
#define WIDEST_PACK 4
#define WARP 32

enum { X, POSITIONS, WEIGHTS, Y };
enum { AXIS, IS_TRANSPOSED };

static int64_t entries_of(const kn_claim *claim) {
    return claim->tensors[POSITIONS].dims[0] * claim->tensors[POSITIONS].dims[1];
}

bool kn_cuda_suits_resample(const kn_claim *claim) {
    const kn_dtype dtype = claim->tensors[X].dtype;
    return claim->settings[IS_TRANSPOSED] != 0 && (dtype == KN_F32 || dtype == KN_F64) &&
           claim->tensors[WEIGHTS].dtype == dtype && entries_of(claim) <= MOST_ENTRIES &&
           claim->tensors[Y].dims[(int)claim->settings[AXIS]] <= MOST_TARGETS;
}

static void write_table(kn_cuda_code *code, const char *name, const kn_claim_tensor *table) {
    kn_access entries = kn_claim_tensor_rows(table);
    entries.size[entries.rank] = table->dims[1];
    entries.stride[entries.rank++] = table->strides[1];
    KN_EMIT(code, "DEVICE %s %s(const Arguments *arguments, idx entry) {\n",
            kn_dtype_name(table->dtype), name);
    kn_cuda_write_address(code, "a", &entries, "entry");
    KN_EMIT(code, "return args.b%d[a];\n}\n", table->buffer);
}

/* From a place in y's memory to the start of x's line along the axis. */
static kn_access lines_of(const kn_claim_tensor *x, const kn_claim_tensor *y, int axis) {
    kn_access lines = {.offset_parameter = x->offset_parameter, .offset = x->offset, .size = {1}};
    for (int i = 0; i < y->rank; i++) {
        if (y->dims[i] == 1) continue;
        int place = 0;
        for (int other = 0; other < y->rank; other++) place += y->strides[other] > y->strides[i];
        lines.size[place] = y->dims[i];
        lines.stride[place] = i == axis ? 0 : x->strides[i];
        lines.rank++;
    }
    lines.rank = KN_MAX(lines.rank, 1);
    return lines;
}

void kn_cuda_write_resample(kn_cuda_code *code) {
    const kn_claim *claim = code->source.kernel->claim;
    const kn_claim_tensor *x = &claim->tensors[X], *y = &claim->tensors[Y];
    const int axis = (int)claim->settings[AXIS];
    const int64_t targets = y->dims[axis], entries = entries_of(claim);
    const kn_access lines = lines_of(x, y, axis);
    int64_t count = 1;
    for (int i = 0; i < y->rank; i++) count *= y->dims[i];
    int width = lines.stride[lines.rank - 1] == 1 ? WIDEST_PACK : 1;
    while (width > 1 && (lines.size[lines.rank - 1] % width || x->strides[axis] % width ||
                         !kn_cuda_is_aligned(&lines, width)))
        width /= 2;
    const int64_t threads = KN_MAX(count / width, (targets + 1) * WARP);
    code->blocks =
        (uint32_t)kn_ceil_div(KN_MIN(threads, code->target->resident_threads), KN_CUDA_THREADS);
    code->workspace_bytes =
        (size_t)entries * 2 * kn_dtype_size(x->dtype) + (size_t)(targets + 1) * sizeof(uint32_t);
    kn_cuda_add_passes(code, 2);
    kn_cuda_define(code, "WIDTH", width);
    kn_cuda_index(code, "count", count);
    kn_cuda_index(code, "entries", entries);
    kn_cuda_index(code, "source_stride", x->strides[axis]);
    kn_cuda_divisor(code, "taps", claim->tensors[POSITIONS].dims[1]);
    kn_cuda_divisor(code, "targets", targets);
    kn_cuda_divisor(code, "inner", KN_MAX(y->strides[axis], 1));
    write_table(code, "position_at", &claim->tensors[POSITIONS]);
    write_table(code, "weight_at", &claim->tensors[WEIGHTS]);
    KN_EMIT(code, "DEVICE idx line_address(const Arguments *arguments, idx p) {\n");
    kn_cuda_write_address(code, "a", &lines, "p");
    KN_EMIT(code, "return a;\n}\ntypedef %s Value;\n#define X args.b%d\n#define Y args.b%d\n%s",
            kn_dtype_name(x->dtype), x->buffer, y->buffer, kn_cu_resample);
}
