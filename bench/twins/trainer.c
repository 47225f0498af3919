/* Builds a twin's model and optimizer, and runs its training steps. */
#include "trainer.h"

static twin_batch draw_batch(trainer *training, int64_t index, int64_t size) {
    feed_begin_step(&training->source, index);
    return training->setup.family->make_batch(&training->source, &training->setup.sizes, size);
}

kn_status trainer_open(trainer *training, const twin_setup *setup) {
    const twin_family *family = setup->family;
    kn_set_seed(0);
    kn_set_tf32(setup->precision != PRECISION_F32);
    const kn_scope building = kn_scope_open();
    *training = (trainer){.setup = *setup, .model = family->make_model(&setup->sizes)};
    kn_scope_close(building);
    if (!training->model) return kn_error_status();
    training->optimizer =
        family->make_optimizer
            ? family->make_optimizer(training->model)
            : kn_adamw_new(training->model, &(kn_adam_options){.learning_rate = 1e-4});
    if (!training->optimizer) return kn_error_status();
    /* The largest draw fills the pools, so that no timed step does. */
    const kn_scope scope = kn_scope_open();
    draw_batch(training, 0, setup->sizes.most);
    kn_scope_close(scope);
    return kn_sync();
}

static kn_tensor forward(trainer *training, int64_t index, int64_t size) {
    const kn_dtype autocast = training->setup.precision == PRECISION_BF16 ? KN_BF16 : KN_F32;
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = autocast});
    const twin_batch data = draw_batch(training, index, size);
    return kn_scope_return(scope, training->setup.family->loss(training->model, &data));
}

kn_status trainer_step(trainer *training, int64_t index, int64_t size, double *loss) {
    const kn_step step = kn_step_begin();
    const kn_tensor value = forward(training, index, size);
    const kn_tensor kept = kn_keep(value);
    kn_optimizer_step(training->optimizer, kn_backward(value));
    kn_status status = kn_step_end(step);
    if (status == KN_OK) status = kn_read_f64(kept, loss, 1);
    kn_release(kept);
    return status;
}

void trainer_close(trainer *training) {
    kn_optimizer_free(training->optimizer);
    kn_module_free(training->model);
    feed_free(&training->source);
}
