/* The learner's part in distributed training. Only rank 0 has the run folder and the dashboard, so
 * the ranks agree here on where to resume, and on a request to stop that only one of them got. */
#include "distributed/exchange.h"
#include "distributed/optimizer.h"
#include "optim/optimizer.h"
#include "train/learner/state.h"

#define BY_CALLBACK "a callback"
#define BY_STOP_KEY "the stop key"

/* Ranks exchange an index into this, and the highest wins. */
static const char *const interruptions[] = {NULL,     BY_CALLBACK, BY_STOP_KEY,
                                            "SIGHUP", "SIGTERM",   "SIGINT"};

enum { INTERRUPTION, IS_STOPPED, VALUES_ARE_DUE, DRAWS };

/* What a resume gives rank 0, besides tensors and strings, and what it then broadcasts. */
typedef struct run_start {
    kn_run_position position;
    kn_random_state random;
    double base_rate, rate, plateau_factor;
    kn_plateau plateau;
} run_start;

static const char *own_interruption(const kn_learner *learner) {
    if (learner->callback_interrupted) return BY_CALLBACK;
    if (kn_dashboard_wants_stop(learner->dashboard)) return BY_STOP_KEY;
    return kn_interrupt_seen(&learner->watch);
}

const char *kn_learner_interruption(const kn_learner *learner) {
    return kn_is_launched() ? learner->agreed.interruption : own_interruption(learner);
}

bool kn_learner_is_stopped(const kn_learner *learner) {
    return kn_is_launched() ? learner->agreed.is_stopped : atomic_load(&learner->stopped);
}

bool kn_learner_values_are_due(kn_learner *learner) {
    if (!kn_is_launched()) return kn_dashboard_is_due(learner->dashboard);
    const bool are_due = learner->agreed.values_are_due;
    learner->agreed.values_are_due = false;
    return are_due;
}

kn_status kn_learner_confer(kn_learner *learner, bool is_training) {
    if (!kn_is_launched()) return KN_OK;
    kn_random_state random = kn_get_random_state();
    kn_sync_token token = {
        "a pause of the learner", (uint64_t)learner->position.updates,
        .values = {[IS_STOPPED] = atomic_load(&learner->stopped),
                   [VALUES_ARE_DUE] = is_training && kn_dashboard_is_due(learner->dashboard),
                   [DRAWS] = (int64_t)random.draws}};
    const char *cause = own_interruption(learner);
    for (size_t i = 1; cause && i < KN_COUNT_OF(interruptions); i++) {
        if (strcmp(cause, interruptions[i]) == 0) token.values[INTERRUPTION] = (int64_t)i;
    }
    KN_TRY(kn_vote_with(&token));
    learner->agreed.interruption = interruptions[token.values[INTERRUPTION]];
    learner->agreed.is_stopped = token.values[IS_STOPPED] != 0;
    learner->agreed.values_are_due |= token.values[VALUES_ARE_DUE] != 0;
    if (learner->agreed.is_stopped) kn_learner_stop(learner);
    /* All ranks take the largest count of draws, so the one in a checkpoint holds for all. */
    random.draws = (uint64_t)token.values[DRAWS];
    if (is_training) kn_set_random_state(random);
    return KN_OK;
}

static uint64_t hash_loader(uint64_t hash, const kn_loader *loader) {
    return loader ? kn_hash_word(hash, kn_loader_fingerprint(loader)) : hash;
}

kn_status kn_learner_meet(kn_learner *learner, kn_loader *first, kn_loader *second) {
    const kn_learner_options *options = &learner->options;
    learner->agreed = (kn_agreement){.loaders = {first, second}};
    if (!kn_is_launched()) return KN_OK;
    const int64_t settings[] = {options->epochs,
                                options->accumulate,
                                options->patience,
                                options->checkpoint_every,
                                options->folder != NULL,
                                options->restore_best,
                                (int64_t)learner->metrics.count};
    for (size_t i = 0; i < KN_COUNT_OF(learner->agreed.loaders); i++) {
        kn_loader *loader = learner->agreed.loaders[i];
        if (!loader) continue;
        learner->agreed.shards[i] = kn_loader_get_shard(loader);
        kn_loader_set_shard(loader, kn_rank(), kn_rank_count());
    }
    const uint64_t terms = kn_hash_bytes(settings, sizeof settings);
    return kn_vote("the learner's start, with its options and loaders",
                   hash_loader(hash_loader(terms, first), second), KN_OK);
}

/* Switches between the shared seed and this rank's own. It is its own inverse, and changes nothing
 * on rank 0, whose seed checkpoints hold. */
static void toggle_own_seed(kn_learner *learner) {
    kn_random_state random = kn_get_random_state();
    random.seed ^= kn_hash_word(0, (uint64_t)kn_rank());
    kn_set_random_state(random);
    learner->agreed.has_own_seed = !learner->agreed.has_own_seed;
}

kn_status kn_learner_take_optimizer(kn_learner *learner) {
    const kn_optimizer_ranks *ranks = &learner->optimizer->ranks;
    kn_distribution_options *options = &learner->options.distribution;
    if (!options->bucket_bytes && !options->shard_state && !options->keep_recording)
        *options = (kn_distribution_options){ranks->bucket_bytes, ranks->share_updates != NULL,
                                             ranks->keeps_recording};
    return kn_optimizer_unshard(learner->optimizer);
}

static kn_status share_texts(kn_learner *learner) {
    char *history = NULL;
    kn_status status =
        kn_share_text("the learner's history", kn_text_string(&learner->history.text), &history);
    if (status == KN_OK && kn_rank() != 0) status = kn_history_parse(&learner->history, history);
    kn_free(history);
    KN_TRY(status);
    char *freezing = NULL;
    status = kn_share_text("the learner's frozen parameters", learner->freezing, &freezing);
    if (status == KN_OK) status = kn_learner_repeat_freezing(learner, freezing);
    kn_free(freezing);
    KN_TRY(status);
    if (!learner->options.folder) return KN_OK;
    KN_TRY(
        kn_share_text("the learner's folder", kn_learner_folder(learner), &learner->shared_folder));
    if (kn_rank() != 0)
        snprintf(learner->model_path.text, sizeof learner->model_path.text, "%s/" KN_MODEL_FILE,
                 learner->shared_folder);
    return KN_OK;
}

kn_status kn_learner_share_start(kn_learner *learner) {
    if (!kn_is_launched()) return KN_OK;
    KN_TRY(share_texts(learner));
    run_start start = {learner->position,       kn_get_random_state(),
                       learner->base_rate,      kn_optimizer_learning_rate(learner->optimizer),
                       learner->plateau_factor, learner->plateau_state};
    KN_TRY(kn_vote("the learner's position", 0, KN_OK));
    KN_TRY(kn_share_bytes(&start, sizeof start));
    learner->position = start.position;
    learner->base_rate = start.base_rate;
    learner->plateau_factor = start.plateau_factor;
    learner->plateau_state = start.plateau;
    kn_set_random_state(start.random);
    toggle_own_seed(learner);
    KN_TRY(kn_optimizer_set_learning_rate(learner->optimizer, start.rate));

    for (size_t i = 0; i < learner->state.count; i++) {
        kn_module *module = (kn_module *)learner->state.items[i].module;
        if (module != learner->optimizer->state) KN_TRY(kn_module_broadcast(module, 0));
    }
    return kn_optimizer_distribute(learner->optimizer, &learner->options.distribution);
}

kn_status kn_learner_share_model(kn_learner *learner, bool only_buffers) {
    if (!kn_is_launched()) return KN_OK;
    return only_buffers ? kn_broadcast_buffers(learner->model)
                        : kn_module_broadcast(learner->model, 0);
}

kn_status kn_learner_part(kn_learner *learner, kn_status status) {
    if (!kn_is_launched()) return status;
    const kn_agreement *agreed = &learner->agreed;
    for (size_t i = 0; i < KN_COUNT_OF(agreed->loaders); i++) {
        if (agreed->loaders[i])
            kn_loader_set_shard(agreed->loaders[i], agreed->shards[i].index,
                                agreed->shards[i].count);
    }
    if (agreed->has_own_seed) toggle_own_seed(learner);
    if (status != KN_OK && kn_last_vote_failed()) return status;
    const bool is_agreed = status == KN_INTERRUPTED && agreed->interruption;
    KN_TRY(kn_vote("the learner's end", 0, is_agreed ? KN_OK : status));
    return status;
}
