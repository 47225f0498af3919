/* Tracks the parameters that a run freezes or unfreezes as it goes. A resumed run repeats those
 * changes, and leaves the other parameters as the program has set them. */
#include "optim/optimizer.h"
#include "train/learner/state.h"

/* One letter for each of the optimizer's parameters, f for frozen and t for trainable: a capital
 * once the run has changed it. */
static char letter_for(bool is_trainable, bool has_changed) {
    static const char letters[2][2] = {{'f', 'F'}, {'t', 'T'}};
    return letters[is_trainable][has_changed];
}

kn_status kn_learner_note_freezing(kn_learner *learner) {
    const kn_member_list *parameters = &learner->optimizer->parameters;
    if (!learner->freezing) learner->freezing = kn_alloc(parameters->count + 1, 1);
    if (!learner->freezing) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < parameters->count; i++) {
        const bool is_trainable = kn_is_trainable(parameters->items[i].variable);
        const char before = learner->freezing[i];
        learner->freezing[i] =
            letter_for(is_trainable, before && before != letter_for(is_trainable, false));
    }
    return KN_OK;
}

kn_status kn_learner_repeat_freezing(kn_learner *learner, const char *letters) {
    const kn_member_list *parameters = &learner->optimizer->parameters;
    if (!letters || strlen(letters) != parameters->count) return KN_OK;
    for (size_t i = 0; i < parameters->count; i++) {
        const bool is_trainable = letters[i] == letter_for(true, true);
        if (!is_trainable && letters[i] != letter_for(false, true)) continue;
        KN_TRY(kn_set_trainable(parameters->items[i].variable, is_trainable));
        learner->freezing[i] = letters[i];
    }
    return KN_OK;
}
