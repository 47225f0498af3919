/* The toy run's synthetic data, model and options, and helpers for the folders that it writes. */
#include "learner/toy_run.h"

#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FEATURES = 4, HIDDEN = 16, CLASSES = 3, VALID_ITEMS = 10 };

static kn_status read_item(void *user, int64_t index, kn_item_random *random, void *const *fields) {
    (void)user;
    float *x = fields[0];
    const int64_t label = index % CLASSES;
    for (int i = 0; i < FEATURES; i++)
        x[i] = (float)((i == label) + 0.5 * sin((double)(index * 7 + i)) +
                       0.2 * kn_item_uniform(random));
    *(int64_t *)fields[1] = label;
    return KN_OK;
}

kn_loader *toy_loader(int64_t items, const kn_loader_options *options) {
    const kn_field fields[] = {{.name = "x", .dtype = KN_F32, .shape = KN_SHAPE(FEATURES)},
                               {.name = "label", .dtype = KN_I64}};
    kn_dataset *dataset = kn_dataset_from_callback(items, fields, 2, read_item, NULL);
    kn_loader *loader = kn_loader_new(dataset, TOY_BATCH, options);
    kn_dataset_free(dataset);
    return loader;
}

/* The noise draws from the random stream in validation too. */
kn_step_result toy_step(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user;
    const kn_tensor x = kn_batch_field(batch, "x"), labels = kn_batch_field(batch, "label");
    const kn_tensor noise = kn_random_normal(kn_tensor_shape(x), 0, 0.01, NULL);
    const kn_tensor logits = kn_forward(model, kn_add(x, noise));
    return (kn_step_result){
        .loss = kn_cross_entropy(logits, labels, NULL), .output = logits, .target = labels};
}

kn_learner_options toy_options(const char *folder) {
    return (kn_learner_options){
        .epochs = 4,
        .accumulate = 2,
        .schedule = {.kind = KN_SCHEDULE_COSINE, .warmup_updates = 3, .total_updates = 150},
        .clip = {.max_norm = 1},
        .folder = folder,
        .dashboard = {.mode = KN_DASHBOARD_OFF},
    };
}

kn_learner_options toy_resuming(const char *folder) {
    kn_learner_options options = toy_options(folder);
    options.resume = true;
    return options;
}

toy_run toy_open(const kn_learner_options *options, kn_step_function step, int workers) {
    toy_run run;
    kn_set_seed(UINT64_MAX - 6);
    run.model = kn_sequential_new(KN_ROOT, "model");
    kn_linear_new(run.model, "hidden", FEATURES, HIDDEN, NULL);
    kn_activation_new(run.model, "tanh", kn_tanh);
    kn_dropout_new(run.model, "dropout", 0.25);
    kn_linear_new(run.model, "output", HIDDEN, CLASSES, NULL);
    run.adam = kn_adam_new(run.model, &(kn_adam_options){.learning_rate = 0.03});
    run.train = toy_loader(TOY_TRAIN_ITEMS,
                           &(kn_loader_options){.shuffle = true, .seed = 3, .workers = workers});
    run.valid = toy_loader(VALID_ITEMS, &(kn_loader_options){.workers = workers});
    run.learner = kn_learner_new(run.model, run.adam, step, options);
    kn_learner_add_metric(run.learner, kn_metric_new(KN_METRIC_ACCURACY, NULL));
    kn_learner_add_metric(run.learner, kn_metric_new(KN_METRIC_AUROC, NULL));
    kn_learner_add_metric(run.learner, kn_metric_new(KN_METRIC_THROUGHPUT, NULL));
    return run;
}

void toy_close(toy_run *run) {
    kn_learner_free(run->learner);
    kn_loader_free(run->valid);
    kn_loader_free(run->train);
    kn_optimizer_free(run->adam);
    kn_module_free(run->model);
}

kn_status toy_fit(const kn_learner_options *options) {
    toy_run run = toy_open(options, toy_step, 2);
    const kn_status status = kn_learner_fit(run.learner, run.train, run.valid);
    toy_close(&run);
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

void toy_remove_tree(const char *path) {
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int toy_enter_folder(void **state) {
    static char path[PATH_MAX];
    const char *base = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/kiln-learner-XXXXXX", base ? base : P_tmpdir);
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

int toy_leave_folder(void **state) {
    const int result = chdir("..");
    toy_remove_tree(strrchr(*state, '/') + 1);
    return result;
}

size_t toy_count_files(const char *pattern) {
    glob_t found;
    const size_t count = glob(pattern, GLOB_BRACE, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

char *toy_read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file) fail_msg("cannot open %s", path);
    assert_int_equal(fseek(file, 0, SEEK_END), 0);
    const size_t length = (size_t)ftell(file);
    assert_int_equal(fseek(file, 0, SEEK_SET), 0);
    char *text = calloc(length + 1, 1);
    assert_int_equal(fread(text, 1, length, file), length);
    fclose(file);
    if (size) *size = length;
    return text;
}

static void write_bytes(const char *path, const char *bytes, size_t size) {
    FILE *file = fopen(path, "wbe");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void toy_write_file(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

void toy_copy_file(const char *from, const char *to) {
    size_t size;
    char *bytes = toy_read_file(from, &size);
    write_bytes(to, bytes, size);
    free(bytes);
}

bool toy_file_holds(const char *path, const char *words) {
    size_t size;
    char *text = toy_read_file(path, &size);
    const bool found = memmem(text, size, words, strlen(words)) != NULL;
    free(text);
    return found;
}

void toy_assert_same_file(const char *path, const char *other) {
    size_t sizes[2];
    char *contents[] = {toy_read_file(path, &sizes[0]), toy_read_file(other, &sizes[1])};
    assert_true(sizes[0] > 0);
    assert_string_equal(contents[0], contents[1]);
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(contents[0], contents[1], sizes[0]);
    free(contents[0]);
    free(contents[1]);
}

void toy_assert_same_results(const char *folder, const char *other) {
    static const char *const names[] = {"metrics.jsonl", "model.safetensors"};
    for (int i = 0; i < 2; i++) {
        char path[PATH_MAX], other_path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, names[i]);
        snprintf(other_path, sizeof other_path, "%s/%s", other, names[i]);
        toy_assert_same_file(path, other_path);
    }
}
