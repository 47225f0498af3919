/* Offering a composite to the back end, which may have a kernel of its own for it. */
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"
#include "compile/template/trace.h"
#include "compile/view.h"

typedef struct offer {
    kn_claim claim;
    kn_value *inputs[KN_MAX_COMPOSITE_INPUTS];
    kn_order orders[KN_MAX_COMPOSITE_OUTPUTS];
} offer;

static kn_claim_tensor describe_input(const kn_value *value) {
    const kn_view view = kn_view_of(value);
    kn_claim_tensor tensor = {.buffer = -1,
                              .offset_parameter = view.offset_parameter,
                              .dtype = (kn_dtype)value->is.dtype,
                              .rank = value->is.rank,
                              .offset = view.offset};
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.dims[axis] = value->is.dims[axis];
        tensor.strides[axis] = kn_view_stride(&view, axis);
    }
    return tensor;
}

static kn_claim_tensor describe_output(const kn_output_type *type, const kn_order *order) {
    kn_claim_tensor tensor = {.buffer = -1,
                              .offset_parameter = KN_NO_PARAMETER,
                              .dtype = type->dtype,
                              .rank = type->shape.rank};
    int64_t stride = 1;
    for (int position = tensor.rank - 1; position >= 0; position--) {
        const int axis = order->axes[position];
        tensor.dims[axis] = type->shape.dims[axis];
        tensor.strides[axis] = tensor.dims[axis] == 1 ? 0 : stride;
        stride = kn_size_times(stride, tensor.dims[axis]);
    }
    return tensor;
}

static kn_value *addressable(kn_compiler *compiler, kn_value *value, bool is_dense) {
    const kn_order row_major = kn_row_major();
    if (kn_view_of(value).guarded || (is_dense && !kn_value_is_aligned(value, &row_major)))
        return kn_value_copy(compiler, value, row_major);
    return kn_value_in_memory(compiler, kn_view_unsplit(compiler, value, ~0U));
}

/* A copy that ends up unused costs nothing: only what is needed gets a kernel. */
static bool write_offer(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                        bool is_dense, offer *result) {
    const kn_composite *definition = kn_node_composite(node);
    kn_claim *claim = &result->claim;
    *claim = (kn_claim){.kind = definition->claim,
                        .input_count = (int)node->listed_sources,
                        .output_count = (int)node->output_count,
                        .definition = definition->claim_definition};
    claim->setting_count = kn_symbolic_settings(node, claim->settings);
    for (int i = 0; i < claim->input_count; i++) {
        result->inputs[i] = addressable(compiler, sources[i], is_dense);
        if (!result->inputs[i]) return false;
        claim->tensors[i] = describe_input(result->inputs[i]);
    }
    for (int i = 0; i < claim->output_count; i++) {
        const kn_output_type type = kn_symbolic_output(node, i);
        const int like = definition->order_like[i] - 1;
        kn_preference preference;
        const bool follows =
            !is_dense && like >= 0 && result->inputs[like]->is.rank == type.shape.rank;
        result->orders[i] =
            follows ? kn_order_of(result->inputs[like], &preference) : kn_row_major();
        claim->tensors[claim->input_count + i] = describe_output(&type, &result->orders[i]);
    }
    return true;
}

bool kn_fits_one_kernel(const kn_compiler *compiler, const kn_node *node,
                        kn_value *const *sources) {
    const kn_target *target = compiler->target;
    const kn_limits *limits = &target->limits;
    const int bindings =
        (int)(node->listed_sources + node->output_count) + limits->hidden_bindings[KN_KERNEL_CLAIM];
    for (uint32_t i = 0; i < node->listed_sources; i++) {
        if (!sources[i]->count || kn_value_is_oversize(compiler, sources[i]) ||
            kn_value_is_oversize(compiler, kn_value_base(sources[i])))
            return false;
    }
    for (uint32_t i = 0; i < node->output_count; i++) {
        const kn_output_type type = kn_composite_output(node, (int)i);
        const int64_t count = kn_shape_count(type.shape);
        if (!count || !limits->storage_bytes[type.dtype] ||
            kn_is_oversize(target, type.dtype, count))
            return false;
    }
    return bindings <= limits->max_bindings;
}

static bool can_offer(const kn_compiler *compiler, const kn_node *node, kn_value *const *sources) {
    const kn_claim_kind kind = kn_node_composite(node)->claim;
    if (kind == KN_CLAIM_INTEGER_MATMUL || kind == KN_CLAIM_INTEGER_CONV) return false;
    /* Without fusion the library's own composites are decomposed, which gives tests a reference
     * for each hand-written kernel. */
    return kind && compiler->target->claims &&
           (compiler->target->fuses || kind == KN_CLAIM_CUSTOM) &&
           kn_fits_one_kernel(compiler, node, sources);
}

static kn_value *accept(kn_compiler *compiler, const offer *taken) {
    const kn_claim *claim = &taken->claim;
    const kn_claim_tensor *outputs = &claim->tensors[claim->input_count];
    kn_shape shape = kn_shape_of(outputs->dims, (size_t)outputs->rank);
    kn_definition definition = kn_define(KN_VALUE_CLAIM, 0, outputs->dtype, &shape);
    kn_value *kernel = kn_value_intern(compiler, &definition, NULL);
    if (!kernel || !(kernel->claimed = kn_alloc(1, sizeof *kernel->claimed))) return NULL;
    kernel->claimed->claim = *claim;
    for (int i = 0; i < claim->input_count; i++) {
        kernel->claimed->inputs[i] = taken->inputs[i];
        taken->inputs[i]->is_pinned = true;
        kernel->loop = kn_inner_loop(kernel->loop, taken->inputs[i]->loop);
    }
    for (int i = 0; i < claim->output_count; i++) {
        shape = kn_shape_of(outputs[i].dims, (size_t)outputs[i].rank);
        definition = kn_define(KN_VALUE_OUTPUT, 0, outputs[i].dtype, &shape);
        definition.operands[0] = kernel;
        definition.output = i;
        kn_value *output = kn_value_intern(compiler, &definition, NULL);
        if (!output) return NULL;
        output->order = taken->orders[i];
        output->preference = KN_PREFERS_AS_MATMUL;
        kernel->claimed->outputs[i] = output;
    }
    return kernel;
}

kn_status kn_lower_claim(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                         kn_value **kernel) {
    const kn_target *target = compiler->target;
    *kernel = NULL;
    if (!can_offer(compiler, node, sources)) return KN_OK;
    for (int is_dense = 0; is_dense < 2; is_dense++) {
        offer attempt;
        if (!write_offer(compiler, node, sources, is_dense, &attempt)) return KN_ERROR_MEMORY;
        if (!kn_offer_claim(target, &attempt.claim)) continue;
        *kernel = accept(compiler, &attempt);
        return *kernel ? KN_OK : KN_ERROR_MEMORY;
    }
    return KN_OK;
}

kn_status kn_lower_sort(kn_compiler *compiler, kn_value *keys) {
    const kn_output_type order = {KN_I32, kn_value_shape(keys)};
    offer sort = {
        .claim = {.kind = KN_CLAIM_SORT, .input_count = 1, .output_count = 1, .setting_count = 2},
        .inputs = {keys},
        .orders = {kn_row_major()}};
    const int64_t all = kn_size_literal((int64_t)kn_scalar_bits(KN_MOST_SORTED, KN_F64));
    memcpy(&sort.claim.settings[1], &all, sizeof all);
    sort.claim.tensors[0] = describe_input(keys);
    sort.claim.tensors[1] = describe_output(&order, &sort.orders[0]);
    if (!kn_offer_claim(compiler->target, &sort.claim)) return KN_OK;
    const kn_value *kernel = accept(compiler, &sort);
    if (!kernel) return KN_ERROR_MEMORY;
    keys->sorting_order = kernel->claimed->outputs[0];
    return KN_OK;
}
