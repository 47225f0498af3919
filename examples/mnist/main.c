/* Trains a small convolutional network to read handwritten digits, then loads the saved model and
 * shows what it makes of a few. Try --help. */
#include <kiln/kiln.h>

#include <stdio.h>

#ifndef KILN_EXAMPLE_DATA
#define KILN_EXAMPLE_DATA "data"
#endif

/* ---- Settings: one table gives the defaults, the flags, --help and config.json. ---- */

typedef struct settings {
    int epochs, batch_size;
    double learning_rate;
    uint64_t seed;
    char data[1024], mirror[1024], out[1024];
    bool download, resume, allow_changes, overwrite, plain;
    int workers, checkpoint_every;
} settings;

#define SAMPLE_FOLDER KILN_EXAMPLE_DATA "/mnist"
#define DOWNLOAD_FOLDER "mnist-data"

static const kn_config_field fields[] = {
    KN_CONFIG_FIELD(settings, epochs, KN_CONFIG_INT, "10", "[1, inf)", "Passes over the data."),
    KN_CONFIG_FIELD(settings, batch_size, KN_CONFIG_INT, "64", "[1, inf)", "Images in a step."),
    KN_CONFIG_FIELD(settings, learning_rate, KN_CONFIG_REAL, "1e-3", "(0, inf)", "Adam's rate."),
    KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "42", NULL, "Of weights, order and dropout."),
    KN_CONFIG_FLAG(
        settings, data, KN_CONFIG_TEXT, "", NULL,
        "A folder with the four IDX files. Without it, the sample that comes with Kiln."),
    KN_CONFIG_FLAG(settings, download, KN_CONFIG_BOOL, "false", NULL,
                   "Fetch all of MNIST (11 MB) into --data, or else " DOWNLOAD_FOLDER "."),
    KN_CONFIG_FLAG(settings, mirror, KN_CONFIG_TEXT, "", NULL, "Another address to fetch it from."),
    KN_CONFIG_FLAG(settings, out, KN_CONFIG_TEXT, "runs/mnist-{n}", NULL,
                   "The run folder; {n} is the next unused number."),
    KN_CONFIG_FLAG(settings, resume, KN_CONFIG_BOOL, "false", NULL,
                   "Continue from the newest checkpoint."),
    KN_CONFIG_FLAG(settings, allow_changes, KN_CONFIG_BOOL, "false", NULL,
                   "Resume even with other settings or data."),
    KN_CONFIG_FLAG(settings, overwrite, KN_CONFIG_BOOL, "false", NULL,
                   "Replace a run that is in the folder."),
    KN_CONFIG_FLAG(settings, checkpoint_every, KN_CONFIG_INT, "0", "[0, inf)",
                   "Steps between checkpoints; 0 for one each epoch."),
    KN_CONFIG_FLAG(settings, workers, KN_CONFIG_INT, "4", "[0, 256]", "Threads that load batches."),
    KN_CONFIG_FLAG(settings, plain, KN_CONFIG_BOOL, "false", NULL, "Print lines, not a dashboard."),
};
static const kn_config_schema schema =
    KN_CONFIG_SCHEMA(fields, "Trains a convolutional network on MNIST.");

/* ---- The model: a struct of layers and a forward function. ---- */

typedef struct guide_cnn {
    kn_module *conv1, *conv2, *linear1, *linear2, *dropout;
} guide_cnn;

/* Images [batch, 1, 28, 28] to logits [batch, 10]. */
static kn_tensor guide_cnn_forward(const void *data, kn_tensor x) {
    const guide_cnn *net = data;
    x = kn_forward(net->dropout, kn_forward(net->conv1, x));
    x = kn_relu(kn_forward(net->dropout, kn_forward(net->conv2, x)));
    x = kn_flatten(kn_adaptive_avg_pool2d(x, 8, 8), 1, -1);
    x = kn_relu(kn_forward(net->dropout, kn_forward(net->linear1, x)));
    return kn_forward(net->linear2, x);
}

/* A layer that fails also fails its parent, so nothing here needs a check. */
static kn_module *guide_cnn_new(void) {
    kn_module *model = kn_module_new(KN_ROOT, "model", "GuideCnn");
    guide_cnn net;
    net.conv1 = kn_conv2d_new(model, "conv1", 1, 8, KN_SHAPE(3), NULL);
    net.conv2 = kn_conv2d_new(model, "conv2", 8, 16, KN_SHAPE(3), NULL);
    net.linear1 = kn_linear_new(model, "linear1", 1024, 512, NULL);
    net.linear2 = kn_linear_new(model, "linear2", 512, 10, NULL);
    net.dropout = kn_dropout_new(model, "dropout", 0.5);
    kn_module_define(model, guide_cnn_forward, &net, sizeof net);
    return model;
}

/* ---- The data: IDX files, scaled by worker threads as they are read. ---- */

static const kn_dataset_normalize_options scaling = {
    .divisor = 255, .mean = 0.1307, .deviation = 0.3081};

static kn_loader *open_digits(const settings *config, const char *folder, kn_data_part part) {
    kn_dataset *digits = kn_dataset_normalize(kn_dataset_mnist(folder, part), "image", &scaling);
    const kn_loader_options options = {
        .shuffle = part == KN_DATA_TRAIN, .seed = config->seed, .workers = config->workers};
    kn_loader *loader = kn_loader_new(digits, config->batch_size, &options);
    kn_dataset_free(digits);
    return loader;
}

static const char *data_folder(const settings *config) {
    if (*config->data) return config->data;
    return config->download ? DOWNLOAD_FOLDER : SAMPLE_FOLDER;
}

/* ---- Inference: a new model, the saved weights and a scope. Nothing records gradients. ---- */

enum { SHOWN = 4, DRAWN_WIDTH = 19 };

/* The middle of each image, side by side, with two rows of pixels to a line of text. */
static void draw_digits(const kn_batch *batch, int count) {
    static const char shades[] = " .:+#@";
    const float *images = batch->arrays[0];
    const int64_t height = batch->fields[0].shape.dims[1], width = batch->fields[0].shape.dims[2];
    const int64_t left = (width - DRAWN_WIDTH + 1) / 2;
    for (int64_t row = 2; row + 3 < height; row += 2) {
        for (int i = 0; i < count; i++) {
            const float *upper = images + (i * height + row) * width, *lower = upper + width;
            for (int64_t x = left; x < left + DRAWN_WIDTH; x++) {
                const bool inside = x >= 0 && x < width;
                const double ink =
                    inside ? (upper[x] + lower[x]) / 2 * scaling.deviation + scaling.mean : 0;
                putchar(shades[(int)(ink * 5.5)]);
            }
        }
        putchar('\n');
    }
}

static kn_status show_predictions(const kn_module *model, kn_loader *loader) {
    kn_batch batch;
    if (kn_loader_seek(loader, (kn_loader_position){0}) != KN_OK ||
        kn_loader_next(loader, &batch) != KN_OK)
        return kn_error_status();
    const int count = batch.size < SHOWN ? (int)batch.size : SHOWN;
    kn_tensor images = kn_narrow(kn_batch_field(&batch, "image"), 0, 0, count);
    kn_tensor chances = kn_softmax(kn_forward(model, images), 1);

    int64_t digits[SHOWN];
    float certainty[SHOWN];
    if (kn_read_i64(kn_argmax(chances, 1, NULL), digits, (size_t)count) != KN_OK ||
        kn_read_f32(kn_max(chances, KN_AXES(1), NULL), certainty, (size_t)count) != KN_OK)
        return kn_error_status();

    const int64_t *labels = batch.arrays[1];
    draw_digits(&batch, count);
    for (int i = 0; i < count; i++)
        printf("  reads %d (%5.1f%%) ", (int)digits[i], 100 * certainty[i]);
    putchar('\n');
    for (int i = 0; i < count; i++) printf("  label %-11d", (int)labels[i]);
    putchar('\n');
    return KN_OK;
}

static kn_status try_saved_model(const char *path, kn_loader *loader) {
    kn_module *model = guide_cnn_new();
    kn_status status = kn_module_load(model, path, NULL);
    if (status == KN_OK) {
        printf("\nReloaded %s:\n", path);
        kn_scope scope = kn_scope_open();
        status = show_predictions(model, loader);
        kn_scope_close(scope);
    }
    kn_module_free(model);
    return status;
}

/* ---- Training: the learner calls this for each batch, and does the rest. ---- */

static kn_step_result classify(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user;
    kn_tensor logits = kn_forward(model, kn_batch_field(batch, "image"));
    kn_tensor labels = kn_batch_field(batch, "label");
    return (kn_step_result){
        .loss = kn_cross_entropy(logits, labels, NULL), .output = logits, .target = labels};
}

static kn_status train(const settings *config, kn_loader *training, kn_loader *validation) {
    kn_set_seed(config->seed);
    kn_module *model = guide_cnn_new();
    kn_optimizer *adam =
        kn_adam_new(model, &(kn_adam_options){.learning_rate = config->learning_rate});
    const kn_learner_options options = {
        .epochs = config->epochs,
        .folder = config->out,
        .resume = config->resume,
        .allow_changes = config->allow_changes,
        .overwrite = config->overwrite,
        .checkpoint_every = config->checkpoint_every,
        .schema = &schema,
        .config = config,
        .dashboard = {.title = "MNIST",
                      .mode = config->plain ? KN_DASHBOARD_PLAIN : KN_DASHBOARD_AUTO},
    };
    kn_learner *learner = kn_learner_new(model, adam, classify, &options);
    kn_learner_add_metric(learner, kn_metric_new(KN_METRIC_ACCURACY, NULL));
    kn_learner_add_metric(learner, kn_metric_new(KN_METRIC_THROUGHPUT, NULL));
    const bool speaks = kn_rank() == 0; /* Under mpirun, once is enough. */
    if (learner && speaks) {
        kn_module_print(model);
        printf("Training on %lld images and validating on %lld, on %s.\n",
               (long long)kn_loader_item_count(training),
               (long long)kn_loader_item_count(validation), kn_device_name(kn_default_device()));
    }

    double accuracy;
    kn_status status = kn_learner_fit(learner, training, validation);
    if (status == KN_OK) status = kn_learner_value(learner, KN_PHASE_VALID, "accuracy", &accuracy);
    if (status == KN_OK && speaks) {
        putchar('\n');
        kn_learner_print_summary(learner);
        printf("\nValidation accuracy: %.2f%%\n", 100 * accuracy);
        status = try_saved_model(kn_learner_model_path(learner), validation);
    }
    kn_learner_free(learner);
    kn_optimizer_free(adam);
    kn_module_free(model);
    return status;
}

static kn_status run(const settings *config) {
    const char *folder = data_folder(config);
    if (config->download) {
        printf("Fetching MNIST into %s.\n", folder);
        const kn_download_mnist_options from = {.base_url =
                                                    *config->mirror ? config->mirror : NULL};
        if (kn_download_mnist(folder, &from) != KN_OK) return kn_error_status();
    }
    kn_loader *training = open_digits(config, folder, KN_DATA_TRAIN);
    kn_loader *validation = training ? open_digits(config, folder, KN_DATA_TEST) : NULL;
    const kn_status status = validation ? train(config, training, validation) : kn_error_status();
    kn_loader_free(validation);
    kn_loader_free(training);
    return status;
}

int main(int argc, char **argv) {
    settings config;
    int exit_code;
    if (!kn_config_from_main(&schema, &config, argc, argv, &exit_code)) return exit_code;
    if (config.resume && config.overwrite) {
        fputs("mnist: --resume and --overwrite exclude each other\n", stderr);
        return 2;
    }
    const kn_status status = run(&config);
    if (status == KN_OK) return 0;
    fflush(stdout);
    fprintf(stderr, "mnist: %s\n", kn_error_message());
    return status == KN_INTERRUPTED ? 130 : 1;
}
