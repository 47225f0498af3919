/* A small run that uses everything a checkpoint must hold: Adam, a cosine rate with warm-up,
 * dropout, shuffling, noisy items, workers, accumulation and a short last batch. */
#ifndef KILN_TESTS_LEARNER_TOY_RUN_H
#define KILN_TESTS_LEARNER_TOY_RUN_H

#include "support/check.h"

#include <kiln/kiln.h>

enum { TOY_TRAIN_ITEMS = 43, TOY_BATCH = 4, TOY_UPDATES_PER_EPOCH = 6 };

typedef struct toy_run {
    kn_module *model;
    kn_optimizer *adam;
    kn_loader *train, *valid;
    kn_learner *learner;
} toy_run;

/* Four epochs into `folder`, with no dashboard. */
kn_learner_options toy_options(const char *folder);
kn_learner_options toy_resuming(const char *folder);

kn_step_result toy_step(void *user, const kn_module *model, const kn_batch *batch);
kn_loader *toy_loader(int64_t items, const kn_loader_options *options);
toy_run toy_open(const kn_learner_options *options, kn_step_function step, int workers);
void toy_close(toy_run *run);

/* Open, fit and close. */
kn_status toy_fit(const kn_learner_options *options);

/* cmocka fixtures that run a test in an empty working folder. */
int toy_enter_folder(void **state);
int toy_leave_folder(void **state);
#define toy_test(name) cmocka_unit_test_setup_teardown(name, toy_enter_folder, toy_leave_folder)

void toy_remove_tree(const char *path);
size_t toy_count_files(const char *pattern);

/* The file with a final NUL; free it with free. `size` may be NULL. */
char *toy_read_file(const char *path, size_t *size);
void toy_write_file(const char *path, const char *text);
void toy_copy_file(const char *from, const char *to);
void toy_assert_same_file(const char *path, const char *other);
bool toy_file_holds(const char *path, const char *words);

/* Both folders have the same bytes in model.safetensors and in metrics.jsonl. */
void toy_assert_same_results(const char *folder, const char *other);

#endif
