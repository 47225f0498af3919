/* Validation and test data whose classes or columns differ from those of the training data. */
#include "data_support.h"

#include "base/memory.h"

#include <pthread.h>
#include <sys/stat.h>

static const kn_csv_options by_kind = {.table.label = "kind"};

/* The class is the position of the 1 among the features. */
static const char training_text[] = "a,b,c,kind\n1,0,0,ant\n0,1,0,bee\n0,0,1,cow\n";
static const char other_text[] = "kind,c,a,b\ncow,1,0,0\nbee,0,0,1\ncow,1,0,0\n";

static kn_dataset *csv(const char *text) {
    return MADE(kn_dataset_csv(write_text("table", text), &by_kind));
}

static void tables_are_matched_by_name(void **state) {
    (void)state;
    kn_dataset *training = csv("x,city,kind\n1,Oslo,1\n2,Rome,2\n3,Bern,10\n");
    const char *json = "{\"id\": 9, \"city\": \"Rome\", \"X\": 4, \"kind\": \"010\"}\n"
                       "{\"id\": 8, \"city\": \"Bern\", \"X\": 5, \"kind\": 2.0}\n";
    kn_dataset *other = kn_dataset_json_lines(write_text("json", json), &by_kind.table);
    kn_dataset *matched = kn_dataset_match(kn_dataset_retain(other), training);
    assert_field(matched, "features", 4, 0, 0, 1, 5, 1, 0, 0);
    assert_field(matched, "label", 2, 1);
    assert_names(matched, "features", "x city=Bern city=Oslo city=Rome");
    assert_names(matched, "label", "1 2 10");
    kn_dataset_free(matched);

    matched = kn_dataset_window(kn_dataset_cast(other, "features", KN_F64), 2, 1);
    matched = kn_dataset_match(kn_dataset_cache(matched), training);
    assert_field(matched, "features", 4, 0, 0, 1, 5, 1, 0, 0);
    assert_field(matched, "label", 2, 1);
    kn_dataset_free(matched);

    const char *const cases[][2] = {
        {"x,city,kind\n1,Oslo,3\n", "has the class \"3\", but the training data has only"},
        {"x,city,kind\n1,Kiel,1\n", "has the category \"city=Kiel\""},
        {"city,kind\nOslo,1\n", "lacks the training data's column \"x\""},
        {"x,kind\n1,1\n", "lacks the training data's column \"city=Bern\""},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++)
        assert_refused(kn_dataset_match(csv(cases[i][0]), training), KN_ERROR_ARGUMENT,
                       cases[i][1]);
    kn_dataset_free(training);
}

static kn_status copy_label(void *user, const void *const *inputs, kn_item_random *random,
                            void *const *outputs) {
    (void)user;
    (void)random;
    *(int64_t *)outputs[0] = *(const int64_t *)inputs[1];
    return KN_OK;
}

static kn_dataset *labels_alone(kn_dataset *source, bool keeps_names) {
    kn_field label = *kn_dataset_field(source, 1);
    if (!keeps_names) label.name_count = 0;
    return kn_dataset_map(source, &label, 1, copy_label, NULL);
}

static void positions_that_were_used_already_are_refused(void **state) {
    (void)state;
    kn_dataset *training = kn_dataset_normalize(csv(training_text), "features", NULL);
    kn_dataset *scaled = kn_dataset_normalize(csv(other_text), "features", NULL);
    assert_refused(kn_dataset_match(kn_dataset_retain(scaled), training), KN_ERROR_ARGUMENT,
                   "a transform or map has used them");
    assert_refused(kn_dataset_match(kn_dataset_cache(scaled), training), KN_ERROR_ARGUMENT,
                   "a transform or map has used them");
    kn_dataset *first = kn_dataset_match(csv(other_text), training);
    first = kn_dataset_match(kn_dataset_normalize(first, "features", NULL), training);
    assert_field(first, "features", 0, 0, 1, 0, 1, 0, 0, 0, 1);
    kn_dataset_free(first);

    const char *fewer = "a,b,c,kind\n0,0,1,cow\n";
    assert_refused(kn_dataset_match(labels_alone(csv(fewer), false), training), KN_ERROR_ARGUMENT,
                   "field \"label\" has other columns or classes");
    kn_dataset *matched = kn_dataset_match(labels_alone(csv(fewer), true), training);
    assert_field(matched, "label", 2);
    kn_dataset_free(matched);
    kn_dataset_free(training);
}

static void folders_are_matched_by_name(void **state) {
    (void)state;
    const char *const folders[] = {"train", "train/cat", "train/dog", "valid", "valid/dog"};
    for (size_t i = 0; i < KN_COUNT_OF(folders); i++) assert_int_equal(mkdir(folders[i], 0777), 0);
    const char *const images[] = {"train/cat/a.png", "train/dog/a.png", "valid/dog/a.png"};
    const char *const sounds[] = {"train/cat/a.wav", "train/dog/a.wav", "valid/dog/a.wav"};
    for (size_t i = 0; i < KN_COUNT_OF(images); i++) {
        copy_file(FIXTURE("images/png/mode_rgb.png"), images[i]);
        copy_file(FIXTURE("sounds/16_khz.wav"), sounds[i]);
    }
    kn_dataset *pairs[][2] = {
        {kn_dataset_image_folder("train", NULL),
         kn_dataset_normalize(kn_dataset_image_folder("valid", NULL), "image", NULL)},
        {kn_dataset_wav_folder("train", 1, NULL), kn_dataset_wav_folder("valid", 1, NULL)}};
    for (size_t i = 0; i < KN_COUNT_OF(pairs); i++) {
        kn_dataset *matched = kn_dataset_match(pairs[i][1], pairs[i][0]);
        assert_field(matched, "label", 1);
        kn_dataset_free(matched);
        kn_dataset_free(pairs[i][0]);
    }
}

/* ---- In a learner ---- */

typedef struct run {
    kn_module *model;
    kn_optimizer *optimizer;
    kn_learner *learner;
    kn_loader *train;
    kn_status status;
} run;

/* The features are the answer, and the model adds too little to change it. */
static kn_step_result classify(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user;
    const kn_tensor x = kn_batch_field(batch, "features"), labels = kn_batch_field(batch, "label");
    const kn_tensor logits = kn_add(kn_mul_scalar(x, 20), kn_forward(model, x));
    return (kn_step_result){
        .loss = kn_cross_entropy(logits, labels, NULL), .output = logits, .target = labels};
}

static kn_loader *loader_of(kn_dataset *dataset) {
    kn_loader *loader = kn_loader_new(dataset, 2, &(kn_loader_options){.workers = 1});
    kn_dataset_free(dataset);
    return loader;
}

static void open_learner(run *self) {
    self->model = kn_linear_new(KN_ROOT, "model", 3, 3, NULL);
    self->optimizer = kn_adam_new(self->model, NULL);
    self->learner = kn_learner_new(self->model, self->optimizer, classify,
                                   &(kn_learner_options){.dashboard.mode = KN_DASHBOARD_OFF});
    kn_learner_add_metric(self->learner, kn_metric_new(KN_METRIC_ACCURACY, NULL));
}

static void close_learner(run *self) {
    kn_learner_free(self->learner);
    kn_optimizer_free(self->optimizer);
    kn_module_free(self->model);
}

static double accuracy(const run *self, kn_phase phase) {
    double value = 0;
    assert_ok(kn_learner_value(self->learner, phase, "accuracy", &value));
    return value;
}

static void a_learner_matches_validation_and_test_data(void **state) {
    (void)state;
    run self = {.train = loader_of(csv(training_text))};
    open_learner(&self);
    kn_loader *other = loader_of(csv(other_text));
    kn_loader *strange = loader_of(csv("a,b,c,kind\n1,0,0,elk\n"));
    assert_fails(kn_learner_fit(self.learner, self.train, strange), KN_ERROR_ARGUMENT,
                 "the validation data: field \"label\" has the class \"elk\"");
    assert_ok(kn_learner_fit(self.learner, self.train, other));
    assert_close(accuracy(&self, KN_PHASE_VALID), 1, 0);
    kn_loader_free(self.train);
    assert_ok(kn_learner_evaluate(self.learner, other));
    assert_close(accuracy(&self, KN_PHASE_TEST), 1, 0);
    assert_fails(kn_learner_evaluate(self.learner, strange), KN_ERROR_ARGUMENT, "the test data");
    kn_loader_free(strange);
    kn_loader_free(other);
    close_learner(&self);
}

static void *fit_without_validation(void *argument) {
    run *self = argument;
    open_learner(self);
    self->status = kn_learner_fit(self->learner, self->train, NULL);
    close_learner(self);
    return NULL;
}

static void a_failed_loader_does_not_mean_no_validation(void **state) {
    (void)state;
    kn_loader *valid = loader_of(kn_dataset_csv("mistyped.csv", &by_kind));
    run self = {.train = loader_of(csv(training_text))};
    kn_fail(KN_ERROR_STATE, "something else, which the program has dealt with");
    open_learner(&self);
    assert_fails(kn_learner_fit(self.learner, self.train, valid), KN_ERROR_IO, "mistyped.csv");
    close_learner(&self);

    assert_null(loader_of(kn_dataset_csv("mistyped.csv", &by_kind)));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fit_without_validation, &self), 0);
    pthread_join(thread, NULL);
    assert_int_equal(self.status, KN_ERROR_IO);

    kn_loader_free(loader_of(kn_dataset_csv("optional.csv", &by_kind)));
    fit_without_validation(&self);
    assert_ok(self.status);
    kn_loader_free(self.train);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    kn_dataset *training = csv(training_text), *other = csv(other_text), *matched = NULL;
    for (int64_t successes = 0; !matched; successes++) {
        kn_fail_allocation_after(successes);
        matched = kn_dataset_match(kn_dataset_retain(other), training);
        kn_fail_allocation_after(-1);
        if (!matched) assert_refused(matched, KN_ERROR_MEMORY, "out of host memory");
    }
    assert_field(matched, "label", 2, 1, 2);
    kn_dataset_free(matched);
    kn_dataset_free(other);
    kn_dataset_free(training);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(tables_are_matched_by_name),
        SCRATCH_TEST(positions_that_were_used_already_are_refused),
        SCRATCH_TEST(folders_are_matched_by_name),
        SCRATCH_TEST(a_learner_matches_validation_and_test_data),
        SCRATCH_TEST(a_failed_loader_does_not_mean_no_validation),
        SCRATCH_TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
