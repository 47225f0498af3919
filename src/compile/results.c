/* Which nodes a submission stores: those that were asked for, and those that an open handle
 * refers to and that would be costly to compute again. */
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"
#include "compile/view.h"

/* A dense value that can be the buffer of a tensor with this value. */
static kn_value *storable(kn_compiler *compiler, kn_value *value) {
    if (!value) return NULL;
    kn_value *base = kn_value_base(value);
    const kn_order row_major = kn_row_major();
    /* A reshape shares its source's buffer, as both are row-major. */
    const bool is_shared = value == base || (kn_value_is_aligned(value, &row_major) &&
                                             kn_value_is_aligned(base, &row_major));
    if (is_shared && base->is.kind != KN_VALUE_GENERATOR) return base;
    kn_preference preference;
    return kn_value_copy(compiler, value, kn_order_of(value, &preference));
}

static kn_status store_node(kn_compiler *compiler, int node) {
    kn_value *value = storable(compiler, compiler->of_node.items[node]);
    if (!value || !KN_PUSH(compiler->plan->results, (kn_placement){.node = node}))
        return KN_ERROR_MEMORY;
    compiler->of_node.items[node] = value;
    value->is_result = true;
    return KN_OK;
}

/* True when all index checks passed. */
static kn_value *all_clear(kn_compiler *compiler) {
    const kn_shape single = {0};
    kn_value *worst = compiler->checks.items[0];
    for (size_t i = 1; i < compiler->checks.count; i++) {
        kn_value *pair[] = {worst, kn_view_reshape(compiler, compiler->checks.items[i], &single)};
        worst = kn_value_map(compiler, KN_OP_MAX, KN_I32, &single, pair);
    }
    kn_value *pair[] = {kn_view_reshape(compiler, worst, &single),
                        kn_value_constant(compiler,
                                          (uint64_t)kn_size_literal((uint32_t)KN_NO_BAD_INDEX),
                                          KN_I32, &single)};
    return kn_value_map(compiler, KN_OP_EQ, KN_BOOL, &single, pair);
}

/* The new value while the guard holds, else the old. A scatter into the old one stays a scatter, so
 * that it can still work in place. */
static kn_value *guarded(kn_compiler *compiler, kn_value *guard, kn_value *value, kn_value *old) {
    if (value->is.kind == KN_VALUE_SCATTER && value->is.operands[KN_SCATTER_BASE] == old &&
        !kn_value_is_oversize(compiler, old))
        return kn_guard_scatter(compiler, value, guard);
    const kn_shape shape = kn_value_shape(value);
    kn_value *choice[] = {guard, value, old};
    return kn_value_map(compiler, KN_OP_SELECT, (kn_dtype)value->is.dtype, &shape, choice);
}

static kn_status choose_checks_and_commits(kn_compiler *compiler) {
    const kn_request *request = compiler->request;
    kn_value **of_node = compiler->of_node.items;
    for (size_t i = 0; i < request->checks.count; i++) {
        const kn_node *flag = request->nodes.items[request->checks.items[i]]->fixed_sources[1];
        kn_value *value = storable(compiler, of_node[flag->mark]);
        if (!kn_value_list_push(&compiler->checks, value)) return KN_ERROR_MEMORY;
        value->is_result = value->is_check = true;
    }
    const bool guards = compiler->target->guards_commits && request->checks.count;
    kn_value *guard = guards ? all_clear(compiler) : NULL;
    for (size_t i = 0; i < request->commits.count; i++) {
        kn_value *value = of_node[request->commits.items[i].value];
        if (guards && value->count)
            value = guarded(compiler, guard, value, of_node[request->commits.items[i].old]);
        value = storable(compiler, value);
        if (!kn_value_list_push(&compiler->commits, value)) return KN_ERROR_MEMORY;
        value->is_commit = true;
    }
    return KN_OK;
}

static bool is_worth_storing(const kn_node *node, const kn_value *value, unsigned roles) {
    if (!kn_node_is_cheap(node)) return true;
    if (!kn_node_is_storable(node) || value->is.kind == KN_VALUE_VIEW ||
        value->is.kind == KN_VALUE_GENERATOR)
        return false;
    /* An index check that has not been read yet must be seen by later submissions too. */
    if (node->primitive == KN_CHECKED) return false;
    return value->is_root || (roles & KN_ROLE_PASSED);
}

static kn_status choose_relayouts(kn_compiler *compiler) {
    const kn_request *request = compiler->request;
    for (size_t i = 0; i < request->commits.count; i++)
        compiler->of_node.items[request->commits.items[i].old]->relaid = NULL;
    for (size_t i = 0; i < request->inputs.count; i++) {
        const int node = request->inputs.items[i];
        kn_value *relaid = compiler->of_node.items[node]->relaid;
        if (!relaid || !relaid->is_needed) continue;
        relaid->is_result = true;
        if (!KN_PUSH(compiler->plan->relayouts, (kn_placement){.node = node}))
            return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

kn_status kn_choose_results(kn_compiler *compiler) {
    const kn_request *request = compiler->request;
    const int count = (int)request->nodes.count;
    KN_TRY(choose_checks_and_commits(compiler));
    for (int i = 0; i < count; i++) {
        const bool is_root = request->facts.items[i].roles & KN_ROLE_ROOT;
        if (is_root && !request->nodes.items[i]->stored) KN_TRY(store_node(compiler, i));
    }
    kn_mark_needed(compiler);
    KN_TRY(choose_relayouts(compiler));

    /* A live node that stays pending keeps its sources live. */
    bool *is_kept = kn_alloc((size_t)count, sizeof *is_kept);
    kn_status status = is_kept ? KN_OK : KN_ERROR_MEMORY;
    for (int i = count - 1; i >= 0 && status == KN_OK; i--) {
        const kn_node *node = request->nodes.items[i];
        const unsigned roles = request->facts.items[i].roles;
        if (node->stored || (roles & KN_ROLE_ROOT) || !(is_kept[i] || (roles & KN_ROLE_LIVE)))
            continue;
        if (is_worth_storing(node, compiler->of_node.items[i], roles)) {
            status = store_node(compiler, i);
            continue;
        }
        for (int j = 0; j < kn_node_source_count(node); j++)
            is_kept[kn_node_sources(node)[j]->mark] = true;
    }
    kn_free(is_kept);
    return status;
}
