/* Follows the chain of instructions from a matmul's result, for as long as each is a bias, a
 * residual or a rounding, and nothing else uses the values between them. */
#include "backend/cuda/libraries/epilogue.h"

#include "base/dtype.h"

/* -1 if the value is stored, or used more or less than once. */
static int only_user(const kn_kernel *kernel, int value) {
    for (int i = 0; i < kernel->store_count; i++) {
        if (kernel->stores[i].value == value) return -1;
    }
    int user = -1, uses = 0;
    for (int i = value + 1; i < kernel->instruction_count; i++) {
        const kn_instruction *instruction = &kernel->instructions[i];
        for (int j = 0; j < kn_op_operand_count(instruction->op); j++) {
            if (instruction->operands[j] != value) continue;
            user = i;
            uses++;
        }
    }
    return uses == 1 ? user : -1;
}

static bool is_bias(const kn_access *access, int64_t columns) {
    const int last = access->rank - 1;
    for (int i = 0; i < last; i++) {
        if (access->stride[i] != 0) return false;
    }
    return access->size[last] == columns && access->stride[last] == 1 && !access->guarded;
}

static bool take_addend(const kn_kernel *kernel, int addend, kn_epilogue *epilogue) {
    const kn_instruction *load = &kernel->instructions[addend];
    if (kernel->kind != KN_KERNEL_MATMUL || load->op != KN_OP_LOAD) return false;
    const kn_access *access = &kernel->accesses[load->access];
    if (epilogue->bias < 0 && is_bias(access, kernel->matmul.n))
        epilogue->bias = addend;
    else if (epilogue->residual < 0 && kn_access_is_identity(access))
        epilogue->residual = addend;
    else
        return false;
    return true;
}

static bool take(const kn_kernel *kernel, int user, bool takes_addends, kn_epilogue *epilogue) {
    const kn_instruction *next = &kernel->instructions[user];
    const int other = next->operands[next->operands[0] == epilogue->last];
    epilogue->last = user;
    switch (next->op) {
    case KN_OP_NARROW:
        epilogue->dtype = next->narrow_to;
        return next->narrow_to == kernel->product_dtype;
    case KN_OP_ADD:
        epilogue->dtype = next->type;
        return takes_addends && take_addend(kernel, other, epilogue);
    default: return false;
    }
}

static bool loads_type(const kn_kernel *kernel, int load, kn_dtype dtype) {
    return load < 0 || kernel->buffers[kernel->instructions[load].buffer].dtype == dtype;
}

kn_epilogue kn_leading_epilogue(const kn_kernel *kernel, bool takes_addends) {
    kn_epilogue best = {0, kn_compute_dtype(kernel->product_dtype), -1, -1};
    while (kernel->instructions[best.last].op != KN_OP_PRODUCT) best.last++;
    kn_epilogue longer = best;
    bool has_rounded = false;
    for (;;) {
        const int user = only_user(kernel, longer.last);
        if (user < 0 || !take(kernel, user, takes_addends, &longer)) return best;
        /* Several roundings may become one at the end, but not none. */
        const bool is_rounded = longer.dtype != kn_compute_dtype(longer.dtype);
        has_rounded |= is_rounded;
        if (is_rounded == has_rounded && loads_type(kernel, longer.bias, longer.dtype) &&
            loads_type(kernel, longer.residual, longer.dtype)) {
            best = longer;
        }
    }
}
