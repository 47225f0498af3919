/* Learns to predict one column of a CSV file from the others: by default, the mass of a penguin
 * from its bill, flipper and sex. For a file of your own: --data FILE --target COLUMN. */
#include <kiln/kiln.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef KILN_EXAMPLE_DATA
#define KILN_EXAMPLE_DATA "data"
#endif

/* ---- Settings ---- */

typedef struct settings {
    char data[1024], out[1024], target[256], ignore[1024], encoding[64];
    int decimal_mark, epochs, batch_size, hidden;
    double learning_rate, held_out;
    uint64_t seed;
    bool resume, allow_changes;
} settings;

static const kn_config_field fields[] = {
    KN_CONFIG_FLAG(settings, data, KN_CONFIG_TEXT, "", NULL,
                   "A CSV file with a header. Without it, the penguins that come with Kiln."),
    KN_CONFIG_FIELD(settings, target, KN_CONFIG_TEXT, "body_mass_g", NULL,
                    "The column to predict."),
    KN_CONFIG_FIELD(settings, ignore, KN_CONFIG_TEXT, "", NULL,
                    "Columns to leave out, such as id,name."),
    KN_CONFIG_FLAG(settings, encoding, KN_CONFIG_TEXT, "", NULL,
                   "Of the file if it is not UTF-8, such as CP1252."),
    KN_CONFIG_FIELD(settings, decimal_mark, KN_CONFIG_CHOICE, "auto", "auto|point|comma",
                    "Of the file's numbers."),
    KN_CONFIG_FIELD(settings, held_out, KN_CONFIG_REAL, "0.2", "(0, 1)",
                    "The share of rows kept for scoring."),
    KN_CONFIG_FIELD(settings, hidden, KN_CONFIG_INT, "32", "[1, inf)",
                    "Units in the hidden layer."),
    KN_CONFIG_FIELD(settings, epochs, KN_CONFIG_INT, "20", "[1, inf)", "Passes over the data."),
    KN_CONFIG_FIELD(settings, batch_size, KN_CONFIG_INT, "32", "[1, inf)", "Rows in a step."),
    KN_CONFIG_FIELD(settings, learning_rate, KN_CONFIG_REAL, "1e-2", "(0, inf)",
                    "Adam's first rate."),
    KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "42", NULL, "Of the split, weights and order."),
    KN_CONFIG_FLAG(settings, out, KN_CONFIG_TEXT, "runs/regression-{n}", NULL,
                   "The run folder; {n} is the next unused number."),
    KN_CONFIG_FLAG(settings, resume, KN_CONFIG_BOOL, "false", NULL,
                   "Continue from the newest checkpoint."),
    KN_CONFIG_FLAG(settings, allow_changes, KN_CONFIG_BOOL, "false", NULL,
                   "Resume even with other settings or data."),
};
static const kn_config_schema schema =
    KN_CONFIG_SCHEMA(fields, "Predicts one column of a CSV file from the others.");

/* ---- The data: each row is the fields "features" [columns] and "target" [1]. ---- */

static kn_dataset *open_table(const settings *config) {
    char list[sizeof config->ignore];
    const char *ignored[sizeof list / 2];
    int count = 0;
    memcpy(list, config->ignore, sizeof list);
    for (char *name = strtok(list, ","); name; name = strtok(NULL, ",")) ignored[count++] = name;

    static const char marks[] = {0, '.', ','};
    const kn_csv_options options = {
        .table = {.targets = {(const char *[]){config->target}, 1},
                  .ignore = {ignored, count},
                  .encoding = *config->encoding ? config->encoding : NULL},
        .decimal_mark = marks[config->decimal_mark]};
    return kn_dataset_csv(*config->data ? config->data : KILN_EXAMPLE_DATA "/penguins/penguins.csv",
                          &options);
}

/* Of the training rows alone: the held-out ones must not shape the model. */
typedef struct statistics {
    int64_t columns;
    double *means, *deviations;
    double target_mean, target_deviation;
} statistics;

static kn_status measure(const kn_dataset *rows, statistics *seen) {
    const kn_field *features = kn_dataset_field(rows, kn_dataset_find_field(rows, "features"));
    if (!features) return kn_fail(KN_ERROR_FORMAT, "the file has no column to predict from");
    seen->columns = features->shape.dims[0];
    seen->means = calloc(2 * (size_t)seen->columns, sizeof(double));
    if (!seen->means) return kn_fail(KN_ERROR_MEMORY, "out of memory");
    seen->deviations = seen->means + seen->columns;
    const kn_status status =
        kn_dataset_moments(rows, "features", seen->means, seen->deviations, seen->columns);
    if (status != KN_OK) return status;
    return kn_dataset_moments(rows, "target", &seen->target_mean, &seen->target_deviation, 1);
}

/* ---- The model. Its scaling is saved with its weights, so it works in the file's units. ---- */

typedef struct regressor {
    kn_tensor means, deviations, target_mean, target_deviation;
    kn_module *hidden, *output;
} regressor;

static kn_tensor regressor_forward(const void *data, kn_tensor x) {
    const regressor *net = data;
    x = kn_div(kn_sub(x, net->means), net->deviations);
    x = kn_forward(net->output, kn_relu(kn_forward(net->hidden, x)));
    return kn_add(kn_mul(x, net->target_deviation), net->target_mean);
}

static kn_tensor add_constant(kn_module *model, const char *name, const double *values,
                              int64_t count) {
    return kn_module_add_buffer(
        model, name, kn_from_f64(values, KN_SHAPE(count), &(kn_tensor_options){.dtype = KN_F32}));
}

static kn_module *regressor_new(const statistics *seen, int hidden) {
    kn_module *model = kn_module_new(KN_ROOT, "model", "Regressor");
    kn_scope scope = kn_scope_open();
    regressor net;
    net.means = add_constant(model, "means", seen->means, seen->columns);
    net.deviations = add_constant(model, "deviations", seen->deviations, seen->columns);
    net.target_mean = add_constant(model, "target_mean", &seen->target_mean, 1);
    net.target_deviation = add_constant(model, "target_deviation", &seen->target_deviation, 1);
    net.hidden = kn_linear_new(model, "hidden", seen->columns, hidden, NULL);
    net.output = kn_linear_new(model, "output", hidden, 1, NULL);
    kn_module_define(model, regressor_forward, &net, sizeof net);
    kn_scope_close(scope);
    return model;
}

/* ---- Training. The loss counts in deviations of the target, so one rate suits any unit. ---- */

static kn_step_result regress(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user;
    const regressor *net = kn_module_data(model);
    kn_tensor prediction = kn_forward(model, kn_batch_field(batch, "features"));
    kn_tensor target = kn_batch_field(batch, "target");
    return (kn_step_result){.loss = kn_mse_loss(kn_div(prediction, net->target_deviation),
                                                kn_div(target, net->target_deviation), NULL)};
}

/* The root mean squared error of always giving one answer. */
static kn_status score_constant(kn_loader *loader, double answer, double *error) {
    double squares = 0;
    kn_status status = kn_loader_seek(loader, (kn_loader_position){0});
    for (int64_t n = 0; status == KN_OK && n < kn_loader_batch_count(loader); n++) {
        kn_batch batch;
        status = kn_loader_next_host(loader, &batch);
        const float *targets = batch.arrays[1];
        for (int64_t i = 0; i < batch.size; i++) squares += pow(targets[i] - answer, 2);
    }
    *error = sqrt(squares / (double)kn_loader_item_count(loader));
    return status;
}

static kn_status train(const settings *config, const statistics *seen, kn_loader *training,
                       kn_loader *held_out) {
    kn_set_seed(config->seed);
    kn_module *model = regressor_new(seen, config->hidden);
    kn_optimizer *adam =
        kn_adam_new(model, &(kn_adam_options){.learning_rate = config->learning_rate});
    const kn_learner_options options = {
        .epochs = config->epochs,
        .schedule = {.kind = KN_SCHEDULE_COSINE},
        .folder = config->out,
        .resume = config->resume,
        .allow_changes = config->allow_changes,
        .schema = &schema,
        .config = config,
        .dashboard = {.title = config->target},
    };
    kn_learner *learner = kn_learner_new(model, adam, regress, &options);

    double loss = 0, baseline = 0;
    kn_status status = kn_learner_fit(learner, training, held_out);
    if (status == KN_OK) status = kn_learner_value(learner, KN_PHASE_VALID, "loss", &loss);
    if (status == KN_OK) status = score_constant(held_out, seen->target_mean, &baseline);
    if (status == KN_OK) {
        printf("\nRoot mean squared error of %s on %lld held-out rows:\n", config->target,
               (long long)kn_loader_item_count(held_out));
        printf("  the model          %.4g\n", sqrt(loss) * seen->target_deviation);
        printf("  the training mean  %.4g\n", baseline);
        printf("Saved %s.\n", kn_learner_model_path(learner));
    }
    kn_learner_free(learner);
    kn_optimizer_free(adam);
    kn_module_free(model);
    return status;
}

static kn_status run(const settings *config) {
    kn_dataset *rows, *held_out_rows;
    kn_status status = kn_dataset_split(open_table(config), config->held_out, &rows, &held_out_rows,
                                        &(kn_dataset_split_options){.seed = config->seed});
    if (status != KN_OK) return status;
    if (kn_dataset_length(rows) == 0 || kn_dataset_length(held_out_rows) == 0) {
        status = kn_fail(KN_ERROR_ARGUMENT, "the file has too few rows to hold out %g of them",
                         config->held_out);
    }
    statistics seen = {0};
    if (status == KN_OK) status = measure(rows, &seen);
    if (status == KN_OK) {
        const kn_loader_options shuffled = {.shuffle = true, .seed = config->seed};
        kn_loader *training = kn_loader_new(rows, config->batch_size, &shuffled);
        kn_loader *held_out = kn_loader_new(held_out_rows, config->batch_size, NULL);
        status = train(config, &seen, training, held_out);
        kn_loader_free(held_out);
        kn_loader_free(training);
    }
    free(seen.means);
    kn_dataset_free(held_out_rows);
    kn_dataset_free(rows);
    return status;
}

int main(int argc, char **argv) {
    settings config;
    int exit_code;
    if (!kn_config_from_main(&schema, &config, argc, argv, &exit_code)) return exit_code;
    const kn_status status = run(&config);
    if (status == KN_OK) return 0;
    fflush(stdout);
    fprintf(stderr, "csv_regression: %s\n", kn_error_message());
    return status == KN_INTERRUPTED ? 130 : 1;
}
