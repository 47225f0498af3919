/* Where q, k and v are slices of one projection, their gradients are only concatenated. The claim
 * then writes them into their places in the whole, which saves a copy. */
#include "compile/passes.h"
#include "compile/template/trace.h"
#include "compile/view.h"

kn_value *kn_claim_of_parts(const kn_compiler *compiler, const kn_value *whole) {
    if (!compiler->target->limits.has_strided_attention_gradients || whole->loop || whole->twin)
        return NULL;
    kn_value *kernel = NULL;
    unsigned outputs = 0;
    for (size_t i = 0; i < whole->writes.count; i++) {
        const kn_value *output = kn_value_base(whole->writes.items[i]->is.operands[0]);
        if (output->is.kind != KN_VALUE_OUTPUT || (kernel && kernel != output->is.operands[0]) ||
            (outputs >> output->is.output & 1U))
            return NULL;
        kernel = output->is.operands[0];
        outputs |= 1U << output->is.output;
    }
    return kernel && kernel->claimed->claim.kind == KN_CLAIM_ATTENTION_GRADIENT ? kernel : NULL;
}

/* `place` takes the tensor's dense addresses into the whole. False if strides cannot. */
static bool move_into(kn_claim_tensor *tensor, const kn_access *place) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t stride = tensor->strides[axis];
        if (!stride) continue;
        const int64_t end = kn_size_times(stride, tensor->dims[axis]);
        int part = place->rank - 1;
        int64_t low = 1;
        for (; part > 0 && !kn_size_less(stride, kn_size_times(low, place->size[part])); part--)
            low = kn_size_times(low, place->size[part]);
        if (!kn_size_divides(low, stride) ||
            !kn_size_divides(end, kn_size_times(low, place->size[part])))
            return false;
        tensor->strides[axis] = kn_size_times(kn_size_over(stride, low), place->stride[part]);
    }
    tensor->offset = place->offset;
    return true;
}

static void join(const kn_compiler *compiler, kn_value *whole, kn_value *kernel, const int *users) {
    kn_claim claim = kernel->claimed->claim;
    for (size_t i = 0; i < whole->writes.count; i++) {
        const kn_value *write = whole->writes.items[i];
        const kn_value *output = kn_value_base(write->is.operands[0]);
        const kn_access place = kn_view_access(&write->is.view, &write->order, write->is.rank);
        if (users[output->number] != 1 || output->is_result || output->is_commit ||
            !kn_value_is_aligned(write->is.operands[0], &write->order) ||
            !move_into(&claim.tensors[claim.input_count + output->is.output], &place))
            return;
    }
    if (!kn_offer_claim(compiler->target, &claim)) return;
    kernel->claimed->claim = claim;
    for (size_t i = 0; i < whole->writes.count; i++) {
        kn_value *write = whole->writes.items[i], *output = kn_value_base(write->is.operands[0]);
        kernel->claimed->outputs[output->is.output] = whole;
        write->is_needed = write->is_root = output->is_needed = output->is_root = false;
    }
    whole->writes.count = 0;
    whole->is.kind = KN_VALUE_OUTPUT;
    whole->is.operands[0] = kernel;
}

kn_status kn_join_claim_outputs(kn_compiler *compiler) {
    const kn_value_list *values = &compiler->values;
    if (!compiler->target->limits.has_strided_attention_gradients) return KN_OK;
    int *users = kn_alloc(values->count, sizeof *users);
    if (!users) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < values->count; i++) {
        const kn_value *value = values->items[i];
        for (int j = 0; value->is_needed && kn_value_operands(value)[j]; j++)
            users[kn_value_base(kn_value_operands(value)[j])->number]++;
    }
    for (size_t i = 0; i < values->count; i++) {
        kn_value *whole = values->items[i];
        kn_value *kernel = whole->is_needed ? kn_claim_of_parts(compiler, whole) : NULL;
        if (kernel) join(compiler, whole, kernel, users);
    }
    kn_free(users);
    return KN_OK;
}
