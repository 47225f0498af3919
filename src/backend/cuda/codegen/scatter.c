/* Writes scatter kernels, such as an embedding's gradient, and chooses whether a thread or a warp
 * owns each piece of the destination. cu/scatter.cu is the template. */
#include "backend/cuda/codegen/vectorized.h"

#define WARP 32

/* Whether the address is the same for all `inner` neighbouring positions. */
static bool ignores_inner(const kn_access *access, int64_t inner) {
    int64_t run = 1;
    for (int part = access->rank - 1; part >= 0 && access->stride[part] == 0; part--)
        run *= access->size[part];
    return run % inner == 0;
}

static void write_functions(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_scatter_shape *shape = &kernel->scatter;
    const kn_dtype stored = kernel->buffers[shape->destination_buffer].dtype;
    const kn_dtype computed = kn_compute_dtype(stored);
    KN_EMIT(
        code,
        "typedef %s Value;\n#define DESTINATION args.b%d\n#define LOADED %s\n#define STORED %s\n",
        kn_dtype_name(computed), shape->destination_buffer, kn_cuda_loader(stored),
        kn_cuda_storer(stored));
    KN_EMIT(code, "DEVICE idx index_at(const Arguments *arguments, idx p) {\n");
    kn_cuda_write_address(code, "a", &shape->index, "p");
    KN_EMIT(code,
            "const i64 index = args.b%d[a];\nreturn clamp_index(index, args.extent - 1);\n}\n",
            shape->index_buffer);
    KN_EMIT(code, "DEVICE Value source_at(const Arguments *arguments, idx p) {\n");
    kn_cuda_write_address(code, "a", &shape->source, "p");
    KN_EMIT(code, "return %s(args.b%d[a]);\n}\n",
            kn_cuda_loader(kernel->buffers[shape->source_buffer].dtype), shape->source_buffer);
    const kn_term narrowing = kn_term_of("narrow_%s", kn_dtype_name(stored));
    const kn_term combination = shape->combine == KN_OP_SELECT
                                    ? kn_term_of("b")
                                    : kn_cuda_combination(code, shape->combine, computed);
    KN_EMIT(code, "DEVICE Value combine(Value a, Value b) { return %s(%s); }\n",
            stored == computed ? "" : narrowing.text, combination.text);
}

void kn_cuda_write_scatter(kn_cuda_code *code) {
    const kn_scatter_shape *shape = &code->source.kernel->scatter;
    const int64_t busy = code->target->resident_threads;
    const bool is_by_warp = shape->sources > 4 && shape->outer * shape->inner < busy / 8;
    const bool shares_indices = is_by_warp && ignores_inner(&shape->index, shape->inner);
    const int64_t strips = shares_indices ? kn_ceil_div(shape->inner, WARP) : shape->inner;
    const int64_t wanted = is_by_warp ? busy / WARP / (shape->outer * strips) : 1;
    const int64_t segment_extent =
        kn_ceil_div(shape->extent, KN_MAX(KN_MIN(wanted, shape->sources), 1));
    const int64_t segments = kn_ceil_div(shape->extent, segment_extent);
    const int64_t owners = shape->outer * strips * segments;
    kn_cuda_define(code, "IS_BY_WARP", is_by_warp);
    kn_cuda_define(code, "SHARES_INDICES", shares_indices);
    kn_cuda_index(code, "extent", shape->extent);
    kn_cuda_index(code, "inner", shape->inner);
    kn_cuda_index(code, "sources", shape->sources);
    kn_cuda_index(code, "owners", owners);
    kn_cuda_index(code, "segment_extent", segment_extent);
    kn_cuda_divisor(code, "segments", segments);
    kn_cuda_divisor(code, "strips", strips);
    write_functions(code);
    KN_EMIT(code, "%s", kn_cu_scatter);
    code->blocks = (uint32_t)kn_ceil_div(owners * (is_by_warp ? WARP : 1), KN_CUDA_THREADS);
}
