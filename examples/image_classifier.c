/* Learns to tell images apart from a folder with one subfolder of PNG or JPEG files for each class:
 * by default, four handwritten digits. For images of your own: --data FOLDER. */
#include <kiln/kiln.h>

#include <stdio.h>
#include <stdlib.h>

#ifndef KILN_EXAMPLE_DATA
#define KILN_EXAMPLE_DATA "data"
#endif

/* ---- Settings ---- */

typedef struct settings {
    char data[1024], out[1024];
    int size, epochs, batch_size, workers;
    double learning_rate, held_out;
    uint64_t seed;
    bool flip, resume, allow_changes;
} settings;

static const kn_config_field fields[] = {
    KN_CONFIG_FLAG(settings, data, KN_CONFIG_TEXT, "", NULL,
                   "A folder of class folders. Without it, the digits that come with Kiln."),
    KN_CONFIG_FIELD(settings, size, KN_CONFIG_INT, "32", "[16, 1024]",
                    "Images are scaled to this height and width."),
    KN_CONFIG_FIELD(settings, flip, KN_CONFIG_BOOL, "false", NULL,
                    "Also train on mirror images; good for photos."),
    KN_CONFIG_FIELD(settings, held_out, KN_CONFIG_REAL, "0.25", "(0, 1)",
                    "The share of images kept for scoring."),
    KN_CONFIG_FIELD(settings, epochs, KN_CONFIG_INT, "20", "[1, inf)", "Passes over the data."),
    KN_CONFIG_FIELD(settings, batch_size, KN_CONFIG_INT, "16", "[1, inf)", "Images in a step."),
    KN_CONFIG_FIELD(settings, learning_rate, KN_CONFIG_REAL, "3e-3", "(0, inf)",
                    "Adam's first rate."),
    KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "42", NULL, "Of everything random."),
    KN_CONFIG_FLAG(settings, workers, KN_CONFIG_INT, "4", "[0, 256]",
                   "Threads that decode images."),
    KN_CONFIG_FLAG(settings, out, KN_CONFIG_TEXT, "runs/classifier-{n}", NULL,
                   "The run folder; {n} is the next unused number."),
    KN_CONFIG_FLAG(settings, resume, KN_CONFIG_BOOL, "false", NULL,
                   "Continue from the newest checkpoint."),
    KN_CONFIG_FLAG(settings, allow_changes, KN_CONFIG_BOOL, "false", NULL,
                   "Resume even with other settings or data."),
};
static const kn_config_schema schema =
    KN_CONFIG_SCHEMA(fields, "Trains a classifier on a folder of images.");

/* ---- The data. Workers decode, shift and scale each image as it is read. ---- */

static kn_loader *load(const settings *config, kn_dataset *images, bool training) {
    if (training) {
        const kn_crop_options shift = {.random = true, .padding = config->size / 16};
        images = kn_dataset_crop(images, "image", config->size, config->size, &shift);
        if (config->flip) images = kn_dataset_flip(images, "image", NULL);
    }
    const kn_dataset_normalize_options to_unit = {.divisor = 255, .mean = 0.5, .deviation = 0.5};
    images = kn_dataset_normalize(images, "image", &to_unit);
    const kn_loader_options options = {
        .shuffle = training, .seed = config->seed, .workers = config->workers};
    kn_loader *loader = kn_loader_new(images, config->batch_size, &options);
    kn_dataset_free(images);
    return loader;
}

/* Adds one epoch's labels to `counts`. A damaged file shows up here, before any training. */
static kn_status count_labels(kn_loader *loader, int64_t *counts) {
    for (int64_t n = 0; n < kn_loader_batch_count(loader); n++) {
        kn_batch batch;
        if (kn_loader_next_host(loader, &batch) != KN_OK) return kn_error_status();
        const int64_t *labels = batch.arrays[1];
        for (int64_t i = 0; i < batch.size; i++) counts[labels[i]]++;
    }
    return KN_OK;
}

/* Lists the classes, and scores always answering the one that is most common in training. */
static kn_status survey(const kn_field *label, kn_loader *training, kn_loader *held_out,
                        double *baseline) {
    int64_t *trained = calloc(2 * (size_t)label->name_count, sizeof *trained), most_common = 0;
    if (!trained) return kn_fail(KN_ERROR_MEMORY, "out of memory");
    int64_t *held = trained + label->name_count;
    kn_status status = count_labels(training, trained);
    if (status == KN_OK) status = count_labels(held_out, held);
    for (int64_t i = 0; status == KN_OK && i < label->name_count; i++) {
        printf("Class %lld, %s: %lld images to train on, %lld held out.\n", (long long)i,
               label->names[i], (long long)trained[i], (long long)held[i]);
        if (trained[i] > trained[most_common]) most_common = i;
    }
    *baseline = (double)held[most_common] / (double)kn_loader_item_count(held_out);
    free(trained);
    return status;
}

/* ---- The model: images [batch, 3, size, size] to logits [batch, classes]. ---- */

static kn_module *classifier_new(int64_t classes) {
    const kn_conv_layer_options halve = {.stride = {2, 2}, .padding = {1, 1}};
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_conv2d_new(model, "conv1", 3, 16, KN_SHAPE(3), &halve);
    kn_activation_new(model, "relu1", kn_relu);
    kn_conv2d_new(model, "conv2", 16, 32, KN_SHAPE(3), &halve);
    kn_activation_new(model, "relu2", kn_relu);
    kn_adaptive_avg_pool2d_new(model, "pool", 4, 4);
    kn_flatten_new(model, "flatten", 1, -1);
    kn_dropout_new(model, "dropout", 0.2);
    kn_linear_new(model, "output", 32 * 4 * 4, classes, NULL);
    return model;
}

/* ---- Training ---- */

static kn_step_result classify(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user;
    kn_tensor logits = kn_forward(model, kn_batch_field(batch, "image"));
    kn_tensor labels = kn_batch_field(batch, "label");
    return (kn_step_result){
        .loss = kn_cross_entropy(logits, labels, NULL), .output = logits, .target = labels};
}

static kn_status train(const settings *config, const kn_field *label, kn_loader *training,
                       kn_loader *held_out) {
    double baseline = 0, accuracy = 0;
    kn_status status = survey(label, training, held_out, &baseline);
    if (status != KN_OK) return status;

    kn_set_seed(config->seed);
    kn_module *model = classifier_new(label->name_count);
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
        .dashboard = {.title = "Image classifier"},
    };
    kn_learner *learner = kn_learner_new(model, adam, classify, &options);
    kn_learner_add_metric(learner, kn_metric_new(KN_METRIC_ACCURACY, NULL));
    status = kn_learner_fit(learner, training, held_out);
    if (status == KN_OK) status = kn_learner_value(learner, KN_PHASE_VALID, "accuracy", &accuracy);
    if (status == KN_OK) {
        printf("\nAccuracy on %lld held-out images:\n", (long long)kn_loader_item_count(held_out));
        printf("  the model              %.1f%%\n", 100 * accuracy);
        printf("  the most common class  %.1f%%\n", 100 * baseline);
        printf("Saved %s.\n", kn_learner_model_path(learner));
    }
    kn_learner_free(learner);
    kn_optimizer_free(adam);
    kn_module_free(model);
    return status;
}

static kn_status run(const settings *config) {
    const char *folder = *config->data ? config->data : KILN_EXAMPLE_DATA "/digits";
    const kn_image_folder_options square = {.height = config->size, .width = config->size};
    kn_dataset *images, *held_out_images;
    kn_status status =
        kn_dataset_split(kn_dataset_image_folder(folder, &square), config->held_out, &images,
                         &held_out_images, &(kn_dataset_split_options){.seed = config->seed});
    if (status != KN_OK) return status;

    const kn_field *label = kn_dataset_field(images, kn_dataset_find_field(images, "label"));
    if (label->name_count < 2) {
        status = kn_fail(KN_ERROR_ARGUMENT,
                         "%s has one class, \"%s\", and needs a folder for each of two or more",
                         folder, label->names[0]);
    } else if (kn_dataset_length(images) == 0 || kn_dataset_length(held_out_images) == 0) {
        status = kn_fail(KN_ERROR_ARGUMENT, "%s has too few images to hold out %g of them", folder,
                         config->held_out);
    } else {
        kn_loader *training = load(config, kn_dataset_retain(images), true);
        kn_loader *held_out = load(config, kn_dataset_retain(held_out_images), false);
        status =
            training && held_out ? train(config, label, training, held_out) : kn_error_status();
        kn_loader_free(held_out);
        kn_loader_free(training);
    }
    kn_dataset_free(held_out_images);
    kn_dataset_free(images);
    return status;
}

int main(int argc, char **argv) {
    settings config;
    int exit_code;
    if (!kn_config_from_main(&schema, &config, argc, argv, &exit_code)) return exit_code;
    const kn_status status = run(&config);
    if (status == KN_OK) return 0;
    fflush(stdout);
    fprintf(stderr, "image_classifier: %s\n", kn_error_message());
    return status == KN_INTERRUPTED ? 130 : 1;
}
