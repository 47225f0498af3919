/* A training job whose last rank dies or fails on request, from a learner's callback. */
#include "distributed/resumed_run.h"

#include "distributed/toy.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FATAL_UPDATE 2

static kn_status meet_fate(void *user, kn_learner *learner, const kn_learner_event *event) {
    static int updates;
    const char *fate = user;
    if (event->moment == KN_LEARNER_STARTED)
        printf("pid %ld on %s starts after %d updates in %s\n", (long)getpid(),
               kn_device_name(kn_default_device()), (int)event->updates,
               kn_learner_folder(learner));
    fflush(stdout);
    if (event->moment != KN_LEARNER_UPDATED || ++updates != FATAL_UPDATE ||
        kn_rank() != kn_rank_count() - 1)
        return KN_OK;
    if (strcmp(fate, "kill") == 0) raise(SIGKILL);
    if (strcmp(fate, "interrupt") == 0) raise(SIGTERM);
    if (strcmp(fate, "exit") == 0) exit(0);
    return strcmp(fate, "fail") == 0 ? kn_fail(KN_ERROR_IO, "the disk is on fire") : KN_OK;
}

int resume_toy(const char *folder, const char *fate) {
    toy run = toy_new((uint64_t)kn_rank());
    const kn_learner_options options = {.epochs = TOY_EPOCHS,
                                        .distribution = {.shard_state = kn_rank_count() == 3},
                                        .folder = folder,
                                        .resume = true,
                                        .checkpoint_every = 1,
                                        .callback = meet_fate,
                                        .user = (void *)fate};
    kn_learner *learner = kn_learner_new(run.model, run.optimizer, toy_step, &options);
    const kn_status status = kn_learner_fit(learner, run.train, run.valid);
    if (status == KN_OK)
        assert_trained_as_alone(&run, learner, 1);
    else
        fprintf(stderr, "toy %d: %s\n", kn_rank(), kn_error_message());
    kn_learner_free(learner);
    toy_free(&run);
    return status != KN_OK;
}
