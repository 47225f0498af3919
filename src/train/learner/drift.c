/* In distributed training, detects parameters that drift apart between ranks. That happens when the
 * step function updates them with a second optimizer that is not distributed. */
#include "distributed/vote.h"
#include "optim/optimizer.h"
#include "tensor/variable_use.h"
#include "train/learner/state.h"

/* Relative to a parameter's L1 norm. Ranks on different processors may round differently. */
#define TOLERANCE 1e-6

typedef struct drift_search {
    kn_pointer_map shared; /* The cells of the learner's own optimizer. */
    const char *module;
} drift_search;

static kn_status compare_over_ranks(void *user, const kn_module_entry *entry) {
    const drift_search *search = user;
    kn_cell *cell = kn_cell_of(entry->variable);
    const bool is_shared = kn_pointer_map_get(&search->shared, cell) >= 0;
    kn_cell_release(cell);
    if (is_shared || !kn_is_trainable(entry->variable)) return KN_OK;

    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    const kn_tensor values = kn_cast(entry->variable, KN_F32), sum = kn_sum_all(values);
    const kn_tensor own[] = {sum, kn_neg(sum), kn_sum_all(kn_abs(values))};
    double most[KN_COUNT_OF(own)];
    const kn_status status = kn_read_f64(
        kn_all_reduce(kn_stack(own, KN_COUNT_OF(own), 0), KN_RANKS_MAX), most, KN_COUNT_OF(most));
    kn_scope_close(scope);
    if (status != KN_OK || !(most[0] + most[1] > TOLERANCE * most[2])) return status;
    return kn_fail(KN_ERROR_STATE,
                   "%s.%s differs from rank to rank: give the optimizer that updates it to "
                   "kn_optimizer_distribute, with keep_recording",
                   search->module, entry->name);
}

kn_status kn_learner_check_drift(const kn_learner *learner) {
    if (kn_rank_count() == 1) return KN_OK;
    const kn_member_list *parameters = &learner->optimizer->parameters;
    drift_search search = {0};
    kn_status status = KN_OK;
    for (size_t i = 0; status == KN_OK && i < parameters->count; i++) {
        kn_cell *cell = kn_cell_of(parameters->items[i].variable);
        if (!kn_pointer_map_put(&search.shared, cell, 0)) status = KN_ERROR_MEMORY;
        kn_cell_release(cell);
    }
    for (size_t i = 0; status == KN_OK && i < learner->state.count; i++) {
        search.module = learner->state.items[i].name;
        status = kn_module_visit(learner->state.items[i].module, compare_over_ranks, &search);
    }
    kn_pointer_map_free(&search.shared);
    return status;
}
