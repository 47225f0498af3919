/* Writes the kernels that work along the last axis of one tensor: argsort, and scans such as
 * cumsum. cu/sort.cu and cu/scan.cu are the templates. */
#include "backend/codegen/reduction.h"
#include "backend/codegen/scalar.h"
#include "backend/cuda/codegen/vectorized.h"

#define SORT_TILE 2048
#define MOST_SELECTED (SORT_TILE / 2)
#define SCAN_ITEMS 8
#define SHORT_SCAN 64

static int64_t extent_of(const kn_claim_tensor *tensor) {
    return tensor->dims[tensor->rank - 1];
}

static int64_t rows_of(const kn_claim_tensor *tensor) {
    int64_t rows = 1;
    for (int axis = 0; axis < tensor->rank - 1; axis++) rows *= tensor->dims[axis];
    return rows;
}

static void write_element(kn_cuda_code *code, const char *name, const kn_claim_tensor *tensor) {
    const kn_access rows = kn_claim_tensor_rows(tensor);
    KN_EMIT(code, "DEVICE %s *%s(const Arguments *arguments, idx row, idx at) {\n",
            kn_dtype_name(tensor->dtype), name);
    kn_cuda_write_address(code, "a", &rows, "row");
    KN_EMIT(code, "return args.b%d + (idx)(a + at * %s);\n}\n", tensor->buffer,
            kn_cuda_index(code, NULL, tensor->strides[tensor->rank - 1]).text);
}

static void write_common(kn_cuda_code *code, uint32_t passes) {
    const kn_claim_tensor *tensors = code->source.kernel->claim->tensors;
    kn_cuda_add_passes(code, passes);
    kn_cuda_index(code, "rows", rows_of(tensors));
    kn_cuda_index(code, "extent", extent_of(tensors));
    KN_EMIT(code, "typedef %s Value;\n", kn_dtype_name(kn_compute_dtype(tensors->dtype)));
    write_element(code, "input_at", &tensors[0]);
    write_element(code, "output_at", &tensors[1]);
}

void kn_cuda_write_sort(kn_cuda_code *code) {
    const kn_claim *claim = code->source.kernel->claim;
    const kn_dtype dtype = claim->tensors->dtype;
    const int64_t extent = extent_of(claim->tensors);
    int64_t span = 1, kept = 1;
    uint32_t passes = 1;
    for (; span < extent; span *= 2) passes += span >= SORT_TILE;
    while (kept < KN_MIN(span, SORT_TILE) && (double)kept < claim->settings[1]) kept *= 2;
    if (span > SORT_TILE) span = kn_ceil_div(extent, SORT_TILE) * SORT_TILE;
    const bool selects = kept <= MOST_SELECTED && kept < span;
    if (selects) {
        passes = 1;
        for (int64_t left = extent; left > SORT_TILE; passes++)
            left = kn_ceil_div(left, SORT_TILE) * kept;
    }
    const int64_t slots = rows_of(claim->tensors) * span;
    const int64_t saved = selects ? slots / SORT_TILE * kept : slots;
    const size_t key_bytes = kn_dtype_size(dtype) == 8 ? 8 : 4;
    code->blocks = (uint32_t)kn_ceil_div(slots, SORT_TILE);
    if (passes > 1) code->workspace_bytes = 2 * (size_t)saved * 2 * key_bytes;
    write_common(code, passes);
    kn_cuda_define(code, "SELECTS", selects);
    kn_source_named(&code->source, "kept", (uint32_t)(selects ? kept : SORT_TILE));
    kn_cuda_define(code, "TILE", SORT_TILE);
    kn_cuda_define(code, "IS_FLOAT", kn_dtype_is_float(dtype));
    kn_cuda_define(code, "IS_SIGNED", !kn_dtype_is_unsigned(dtype));
    kn_source_named(&code->source, "passes", code->passes);
    kn_source_named(&code->source, "descends", claim->settings[0] != 0);
    kn_cuda_index(code, "saved", saved);
    kn_cuda_divisor(code, "span", span);
    KN_EMIT(code, "typedef u%zu Key;\n#define LOADED %s\n%s", 8 * key_bytes, kn_cuda_loader(dtype),
            kn_cu_sort);
}

void kn_cuda_write_scan(kn_cuda_code *code) {
    const kn_claim *claim = code->source.kernel->claim;
    const kn_claim_tensor *input = claim->tensors;
    const kn_op combine = (kn_op)claim->settings[0];
    const int64_t rows = rows_of(input), extent = extent_of(input),
                  busy = code->target->resident_threads;
    const bool is_by_thread =
        extent <= SHORT_SCAN || (rows >= busy / 16 && input->strides[input->rank - 1] != 1);
    const int64_t tile = (int64_t)KN_CUDA_THREADS * SCAN_ITEMS;
    const int64_t wanted =
        is_by_thread ? 1 : KN_MIN(busy / KN_CUDA_THREADS / rows, KN_CUDA_THREADS);
    const int64_t chunk_extent = kn_ceil_div(extent, tile * KN_MAX(wanted, 1)) * tile;
    const int64_t chunks = kn_ceil_div(extent, chunk_extent);
    code->blocks = (uint32_t)(is_by_thread ? kn_ceil_div(rows, KN_CUDA_THREADS) : rows * chunks);
    if (chunks > 1) code->workspace_bytes = code->blocks * kn_dtype_size(input->dtype);
    write_common(code, chunks > 1 ? 2 : 1);
    kn_cuda_define(code, "IS_BY_THREAD", is_by_thread);
    kn_cuda_define(code, "ITEMS", SCAN_ITEMS);
    kn_cuda_index(code, "chunk_extent", chunk_extent);
    kn_cuda_divisor(code, "chunks", chunks);
    const kn_term identity =
        kn_constant_term(&code->source, input->dtype, kn_identity_bits(combine, input->dtype));
    KN_EMIT(code, "#define IDENTITY %s\nDEVICE Value fold(Value a, Value b) { return %s; }\n%s",
            identity.text, kn_cuda_combination(code, combine, input->dtype).text, kn_cu_scan);
}
