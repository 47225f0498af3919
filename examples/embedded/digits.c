/* Gives Kiln a static block of memory, builds the network and loads the compiled-in weights. */
#include "digits.h"

/* `kiln convert model.safetensors weights.c` writes this. */
extern const kn_embedded_weights embedded_weights;

static unsigned char memory[3 << 20];
static kn_module *model, *conv1, *conv2, *linear1, *linear2;

kn_status digits_start(void) {
    if (kn_set_memory_block(memory, sizeof memory) != KN_OK) return kn_error_status();
    model = kn_module_new(KN_ROOT, "model", "GuideCnn");
    conv1 = kn_conv2d_new(model, "conv1", 1, 8, KN_SHAPE(3), NULL);
    conv2 = kn_conv2d_new(model, "conv2", 8, 16, KN_SHAPE(3), NULL);
    linear1 = kn_linear_new(model, "linear1", 1024, 512, NULL);
    linear2 = kn_linear_new(model, "linear2", 512, DIGITS, NULL);
    return kn_module_load_embedded(model, &embedded_weights);
}

kn_status digits_read(const uint8_t pixels[PIXELS], float chances[DIGITS]) {
    /* Training scaled its images in the same way. */
    float image[PIXELS];
    for (int i = 0; i < PIXELS; i++) image[i] = ((float)pixels[i] / 255 - 0.1307F) / 0.3081F;

    const kn_scope scope = kn_scope_open();
    kn_tensor x = kn_from_f32(image, KN_SHAPE(1, 1, SIDE, SIDE), NULL);
    x = kn_relu(kn_forward(conv2, kn_forward(conv1, x)));
    x = kn_flatten(kn_adaptive_avg_pool2d(x, 8, 8), 1, -1);
    x = kn_forward(linear2, kn_relu(kn_forward(linear1, x)));
    const kn_status status = kn_read_f32(kn_softmax(x, 1), chances, DIGITS);
    kn_scope_close(scope);
    return status;
}
