/* Learns to draw handwritten digits with a Wasserstein GAN and a gradient penalty (Gulrajani et
 * al., 2017), scores the drawings against held-out digits, and writes some to a PNG. Try --help. */
#include <kiln/kiln.h>

#include <stdio.h>

#ifndef KILN_EXAMPLE_DATA
#define KILN_EXAMPLE_DATA "data"
#endif

typedef struct settings {
    int steps, critic_steps, batch_size, width, scored;
    double learning_rate, penalty;
    uint64_t seed;
    char data[1024], out[1024];
} settings;

static const kn_config_field fields[] = {
    KN_CONFIG_FIELD(settings, steps, KN_CONFIG_INT, "1500", "[1, inf)",
                    "Updates of the generator."),
    KN_CONFIG_FIELD(settings, critic_steps, KN_CONFIG_INT, "3", "[1, inf)",
                    "Updates of the critic before each of them."),
    KN_CONFIG_FIELD(settings, batch_size, KN_CONFIG_INT, "64", "[1, inf)", "Images in an update."),
    KN_CONFIG_FIELD(settings, width, KN_CONFIG_INT, "16", "[1, 1024]", "Channels at half size."),
    KN_CONFIG_FIELD(settings, learning_rate, KN_CONFIG_REAL, "2e-3", "(0, inf)",
                    "Adam's rate at the start. It falls to zero."),
    KN_CONFIG_FIELD(settings, penalty, KN_CONFIG_REAL, "10", "[0, inf)",
                    "The weight of the gradient penalty."),
    KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "42", NULL, "Of weights, order and noise."),
    KN_CONFIG_FLAG(settings, scored, KN_CONFIG_INT, "2000", "[2, 10000]",
                   "Images on each side of a score."),
    KN_CONFIG_FLAG(
        settings, data, KN_CONFIG_TEXT, "", NULL,
        "A folder with the four IDX files. Without it, the sample that comes with Kiln."),
    KN_CONFIG_FLAG(settings, out, KN_CONFIG_TEXT, "samples.png", NULL, "The picture to write."),
};
static const kn_config_schema schema = KN_CONFIG_SCHEMA(fields, "Trains a WGAN-GP on MNIST.");

enum { SIDE = 28, NOISE = 64, SHEET = 10, REPORTS = 10 };

/* ---- The two networks. Images are [batch, 1, 28, 28], from 0 to 1. ---- */

static kn_tensor as_quarter_size_image(kn_tensor x) {
    return kn_reshape(x, KN_SHAPE(kn_tensor_size(x, 0), -1, SIDE / 4, SIDE / 4));
}

static kn_module *generator_new(int64_t width) {
    const kn_conv_transpose_layer_options twice = {.stride = {2, 2}, .padding = {1, 1}};
    kn_module *net = kn_sequential_new(KN_ROOT, "generator");
    kn_linear_new(net, NULL, NOISE, 2 * width * (SIDE / 4) * (SIDE / 4), NULL);
    kn_activation_new(net, NULL, as_quarter_size_image);
    kn_batch_norm_new(net, NULL, 2 * width, NULL);
    kn_activation_new(net, NULL, kn_relu);
    kn_conv_transpose2d_new(net, NULL, 2 * width, width, KN_SHAPE(4), &twice);
    kn_batch_norm_new(net, NULL, width, NULL);
    kn_activation_new(net, NULL, kn_relu);
    kn_conv_transpose2d_new(net, NULL, width, 1, KN_SHAPE(4), &twice);
    kn_activation_new(net, NULL, kn_sigmoid);
    return net;
}

static kn_tensor leaky(kn_tensor x) {
    return kn_leaky_relu(x, 0.2);
}

/* It has no batch norm, since the penalty is on each image's own gradient. */
static kn_module *critic_new(int64_t width) {
    const kn_conv_layer_options halve = {.stride = {2, 2}, .padding = {1, 1}};
    kn_module *net = kn_sequential_new(KN_ROOT, "critic");
    kn_conv2d_new(net, NULL, 1, width, KN_SHAPE(4), &halve);
    kn_activation_new(net, NULL, leaky);
    kn_conv2d_new(net, NULL, width, 2 * width, KN_SHAPE(4), &halve);
    kn_activation_new(net, NULL, leaky);
    kn_conv2d_new(net, NULL, 2 * width, 4 * width, KN_SHAPE(3), &halve);
    kn_activation_new(net, NULL, leaky);
    kn_flatten_new(net, NULL, 1, -1);
    kn_linear_new(net, NULL, 4 * width * 4 * 4, 1, NULL);
    return net;
}

static kn_tensor draw(const kn_module *generator, int64_t count) {
    return kn_forward(generator, kn_random_normal(KN_SHAPE(count, NOISE), 0, 1, NULL));
}

static kn_tensor next_images(kn_loader *loader) {
    kn_batch batch;
    kn_loader_next(loader, &batch); /* a failure travels in the tensor */
    return kn_div_scalar(kn_batch_field(&batch, "image"), 255);
}

/* ---- Training. Each optimizer updates only its own network. ---- */

typedef struct gan {
    kn_module *generator, *critic;
    kn_optimizer *for_generator, *for_critic;
} gan;

/* How far the critic's slope is from 1, at random points between real and drawn images. kn_grad
 * gives an ordinary tensor, so kn_backward later differentiates it a second time. */
static kn_tensor gradient_penalty(const kn_module *critic, kn_tensor real, kn_tensor drawn) {
    kn_tensor share = kn_random_uniform(KN_SHAPE(kn_tensor_size(real, 0), 1, 1, 1), 0, 1, NULL);
    kn_tensor between = kn_add(real, kn_mul(share, kn_sub(drawn, real)));
    kn_tensor slope = kn_grad(kn_sum_all(kn_forward(critic, between)), between);
    kn_tensor steepness = kn_vector_norm(slope, KN_AXES(1, 2, 3), NULL);
    return kn_mean_all(kn_square(kn_sub_scalar(steepness, 1)));
}

/* `gap` may be NULL. It gets how much higher the critic rates real images than drawn ones. */
static kn_status update_critic(const settings *config, const gan *nets, kn_loader *training,
                               float *gap) {
    const kn_step step = kn_step_begin();
    kn_tensor real = next_images(training);
    kn_tensor drawn = kn_detach(draw(nets->generator, config->batch_size));
    kn_tensor penalty = gradient_penalty(nets->critic, real, drawn);
    kn_tensor lead =
        kn_mean_all(kn_sub(kn_forward(nets->critic, real), kn_forward(nets->critic, drawn)));
    kn_tensor loss = kn_sub(kn_mul_scalar(penalty, config->penalty), lead);
    kn_optimizer_step(nets->for_critic, kn_backward(loss));
    if (gap) kn_read_f32(lead, gap, 1);
    return kn_step_end(step);
}

static kn_status update_generator(const settings *config, const gan *nets) {
    const kn_step step = kn_step_begin();
    kn_tensor rating = kn_forward(nets->critic, draw(nets->generator, config->batch_size));
    kn_optimizer_step(nets->for_generator, kn_backward(kn_neg(kn_mean_all(rating))));
    return kn_step_end(step);
}

static kn_status train(const settings *config, const gan *nets, kn_loader *training) {
    const int interval = (config->steps - 1) / REPORTS + 1;
    kn_status status = KN_OK;
    for (int done = 0; done < config->steps && status == KN_OK; done++) {
        const double rate = config->learning_rate * (config->steps - done) / config->steps;
        kn_optimizer_set_learning_rate(nets->for_generator, rate);
        kn_optimizer_set_learning_rate(nets->for_critic, rate);
        const bool reports = (done + 1) % interval == 0;
        float gap = 0;
        for (int i = 0; i < config->critic_steps && status == KN_OK; i++)
            status = update_critic(config, nets, training, reports && i == 0 ? &gap : NULL);
        if (status == KN_OK) status = update_generator(config, nets);
        if (status == KN_OK && reports) {
            printf("step %d: the critic's gap is %.3f\n", done + 1, gap);
            fflush(stdout);
        }
    }
    return status;
}

/* ---- Scores: distances between images as vectors of pixels. Lower is better. ---- */

/* [n, ...] and [m, ...] give [n, m]. */
static kn_tensor distances(kn_tensor a, kn_tensor b) {
    a = kn_flatten(a, 1, -1);
    b = kn_flatten(b, 1, -1);
    kn_tensor lengths = kn_add(kn_unsqueeze(kn_sum(kn_square(a), KN_AXES(1), NULL), 1),
                               kn_sum(kn_square(b), KN_AXES(1), NULL));
    return kn_sqrt(kn_relu(kn_sub(lengths, kn_mul_scalar(kn_linear(a, b, KN_ABSENT), 2))));
}

/* The mean distance between two different images of a set. */
static kn_tensor spread(kn_tensor images) {
    const double count = (double)kn_tensor_size(images, 0);
    return kn_div_scalar(kn_sum_all(distances(images, images)), count * (count - 1));
}

/* The energy distance is 0 only between equal distributions. The second score is how far a held-out
 * digit is from the nearest image, which grows when some kinds of digit are never drawn. */
static kn_status print_scores(const char *name, kn_tensor images, kn_tensor held_out) {
    const kn_scope scope = kn_scope_open();
    kn_tensor across = distances(held_out, images);
    const kn_tensor both[] = {
        kn_sub(kn_mul_scalar(kn_mean_all(across), 2), kn_add(spread(images), spread(held_out))),
        kn_mean_all(kn_min(across, KN_AXES(1), NULL))};
    float scores[2];
    const kn_status status = kn_read_f32(kn_stack(both, 2, 0), scores, 2);
    if (status == KN_OK) printf("%-16s %15.3f %14.2f\n", name, scores[0], scores[1]);
    kn_scope_close(scope);
    return status;
}

static kn_tensor as_sheet(kn_tensor images) {
    kn_tensor cells = kn_reshape(images, KN_SHAPE(SHEET, SHEET, SIDE, SIDE));
    return kn_flatten(kn_flatten(kn_transpose(cells, 1, 2), 2, 3), 0, 1);
}

static kn_status report(const settings *config, const kn_module *generator, kn_tensor real,
                        kn_tensor held_out) {
    const kn_shape shape = kn_tensor_shape(real);
    kn_tensor noise = kn_random_uniform(shape, 0, 1, NULL);
    kn_tensor mean = kn_expand(kn_mean(real, KN_AXES(0), NULL), shape);
    const struct {
        const char *name;
        kn_tensor images;
    } rows[] = {{"noise", noise},
                {"the mean image", mean},
                {"the generator", draw(generator, shape.dims[0])},
                {"training digits", real}};
    printf("\nAgainst %lld held-out digits:\n%-16s %15s %14s\n",
           (long long)kn_tensor_size(held_out, 0), "", "energy distance", "nearest image");
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (print_scores(rows[i].name, rows[i].images, held_out) != KN_OK) return kn_error_status();
    const kn_status status =
        kn_png_save(as_sheet(draw(generator, (int64_t)SHEET * SHEET)), config->out);
    if (status == KN_OK) printf("\nWrote %s.\n", config->out);
    return status;
}

/* ---- The program. ---- */

static kn_loader *open_digits(const settings *config, kn_data_part part, int batch_size,
                              bool drop_last) {
    kn_dataset *digits =
        kn_dataset_mnist(*config->data ? config->data : KILN_EXAMPLE_DATA "/mnist", part);
    const kn_loader_options options = {
        .shuffle = true, .drop_last = drop_last, .seed = config->seed};
    kn_loader *loader = kn_loader_new(digits, batch_size, &options);
    kn_dataset_free(digits);
    return loader;
}

static kn_tensor images_to_score(const settings *config, kn_data_part part) {
    kn_loader *loader = open_digits(config, part, config->scored, false);
    kn_tensor images = next_images(loader);
    kn_loader_free(loader);
    return images;
}

static kn_status run(const settings *config) {
    kn_set_seed(config->seed);
    const kn_adam_options adam = {
        .learning_rate = 1e-3, .beta1 = KN_SET(0.5), .beta2 = KN_SET(0.9)};
    gan nets;
    nets.generator = generator_new(config->width);
    nets.critic = critic_new(config->width);
    nets.for_generator = kn_adam_new(nets.generator, &adam);
    nets.for_critic = kn_adam_new(nets.critic, &adam);
    kn_loader *training = open_digits(config, KN_DATA_TRAIN, config->batch_size, true);

    const kn_scope scope = kn_scope_open();
    kn_tensor held_out = images_to_score(config, KN_DATA_TEST);
    kn_tensor real = images_to_score(config, KN_DATA_TRAIN);
    kn_status status = training && nets.for_generator && nets.for_critic
                           ? kn_tensor_status(held_out)
                           : kn_error_status();
    if (status == KN_OK) status = train(config, &nets, training);
    if (status == KN_OK) status = report(config, nets.generator, real, held_out);
    kn_scope_close(scope);

    kn_loader_free(training);
    kn_optimizer_free(nets.for_critic);
    kn_optimizer_free(nets.for_generator);
    kn_module_free(nets.critic);
    kn_module_free(nets.generator);
    return status;
}

int main(int argc, char **argv) {
    settings config;
    int exit_code;
    if (!kn_config_from_main(&schema, &config, argc, argv, &exit_code)) return exit_code;
    if (run(&config) == KN_OK) return 0;
    fflush(stdout);
    fprintf(stderr, "wgan: %s\n", kn_error_message());
    return 1;
}
