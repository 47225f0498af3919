/* The toy's data and model, and a plain training loop that serves as the reference. */
#include "distributed/toy.h"

#include "support/check.h"

#include <math.h>

static kn_dataset *make_items(void) {
    static const kn_field fields[] = {{.name = "x", .dtype = KN_F32, .shape = {1, {3}}},
                                      {.name = "y", .dtype = KN_F32, .shape = {1, {1}}}};
    float x[TOY_ITEMS][3], y[TOY_ITEMS];
    for (int item = 0; item < TOY_ITEMS; item++) {
        for (int i = 0; i < 3; i++) x[item][i] = sinf((float)(item * (i + 2)));
        y[item] = x[item][0] * x[item][1] - x[item][2];
    }
    return kn_dataset_from_memory(TOY_ITEMS, fields, 2, (const void *[]){x, y});
}

static kn_tensor forward(const void *data, kn_tensor x) {
    kn_module *const *layers = (kn_module *const *)data;
    return kn_forward(layers[1], kn_tanh(kn_forward(layers[0], x)));
}

toy toy_new(uint64_t seed) {
    kn_set_seed(seed);
    toy run = {.model = kn_module_new(KN_ROOT, "model", "Toy")};
    kn_module *layers[2];
    layers[0] = kn_linear_new(run.model, "hidden", 3, 6, NULL);
    layers[1] = kn_linear_new(run.model, "head", 6, 1, NULL);
    kn_module_define(run.model, forward, (const void *)layers, sizeof layers);
    run.optimizer = kn_sgd_new(run.model, &(kn_sgd_options){.learning_rate = 0.1, .momentum = 0.9});
    kn_optimizer_set_clipping(run.optimizer, &(kn_clip_options){.max_norm = 1});
    kn_dataset *items = make_items();
    run.train =
        kn_loader_new(items, TOY_BATCH, &(kn_loader_options){.shuffle = true, .workers = 1});
    run.valid = kn_loader_new(items, TOY_BATCH, NULL);
    kn_dataset_free(items);
    return run;
}

void toy_free(toy *run) {
    kn_loader_free(run->train);
    kn_loader_free(run->valid);
    kn_optimizer_free(run->optimizer);
    kn_module_free(run->model);
}

kn_step_result toy_step(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user;
    const kn_tensor output = kn_forward(model, kn_batch_field(batch, "x"));
    return (kn_step_result){.loss = kn_mse_loss(output, kn_batch_field(batch, "y"), NULL)};
}

/* The summed loss of the next batches, and an update if there is an optimizer. */
static double take_batches(const toy *run, kn_loader *loader, kn_optimizer *optimizer, int count) {
    const kn_step step = kn_step_begin();
    kn_tensor sum = kn_zeros((kn_shape){0}, NULL);
    double items = 0, value = NAN;
    for (int i = 0; i < count; i++) {
        kn_batch batch;
        kn_loader_next(loader, &batch);
        items += (double)batch.size;
        sum =
            kn_add(sum, kn_mul_scalar(toy_step(NULL, run->model, &batch).loss, (double)batch.size));
    }
    kn_read_f64(sum, &value, 1);
    if (optimizer) kn_optimizer_step(optimizer, kn_backward(kn_mul_scalar(sum, 1 / items)));
    return kn_step_end(step) == KN_OK ? value : NAN;
}

toy_reference toy_train_alone(int accumulate) {
    toy_reference result = {.run = toy_new(0)};
    const toy *run = &result.run;
    for (int epoch = 0; epoch < TOY_EPOCHS; epoch++) {
        result.train_loss = 0;
        for (int i = 0; i < TOY_BATCHES; i += accumulate)
            result.train_loss +=
                take_batches(run, run->train, run->optimizer, accumulate) / TOY_ITEMS;
    }
    result.valid_loss = take_batches(run, run->valid, NULL, TOY_BATCHES) / TOY_ITEMS;
    return result;
}

typedef struct comparison {
    const kn_module *other;
    double distance;
} comparison;

static kn_status compare(void *user, const kn_module_entry *entry) {
    comparison *work = user;
    const kn_tensor apart = kn_sub(entry->variable, kn_module_variable(work->other, entry->name));
    double distance = NAN;
    const kn_status status = kn_read_f64(kn_max_all(kn_abs(apart)), &distance, 1);
    if (isnan(distance) || distance > work->distance) work->distance = distance;
    return status;
}

double toy_distance(const kn_module *a, const kn_module *b) {
    comparison work = {b, 0};
    const kn_scope scope = kn_scope_open();
    const kn_status status = kn_module_visit(a, compare, &work);
    kn_scope_close(scope);
    return status == KN_OK ? work.distance : NAN;
}

void assert_trained_as_alone(const toy *run, const kn_learner *learner, int accumulate) {
    toy_reference alone = toy_train_alone(accumulate);
    double train_loss, valid_loss;
    assert_ok(kn_learner_value(learner, KN_PHASE_TRAIN, "loss", &train_loss));
    assert_ok(kn_learner_value(learner, KN_PHASE_VALID, "loss", &valid_loss));
    assert_true(isfinite(train_loss) && isfinite(valid_loss));
    assert_close(toy_distance(run->model, alone.run.model), 0, TOY_ROUNDING);
    assert_close(train_loss, alone.train_loss, TOY_ROUNDING);
    assert_close(valid_loss, alone.valid_loss, TOY_ROUNDING);
    toy_free(&alone.run);
}
