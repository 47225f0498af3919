// The public macros and functions, used from C++17.
#include <kiln/kiln.h>

#include <cstdio>

int main() {
    const kn_scope scope = kn_scope_open();
    const size_t rows = 2;
    const kn_tensor x = kn_ones(KN_SHAPE(rows, 3), nullptr);
    const kn_tensor y = kn_sum(kn_linear(x, x, KN_ABSENT), KN_AXES(0, -1), nullptr);
    float sum = 0;
    const bool summed = kn_read_f32(y, &sum, 1) == KN_OK && sum == 12 &&
                        kn_shape_equal(kn_tensor_shape(y), KN_SCALAR_SHAPE);
    kn_scope_close(scope);

    kn_module *model = kn_linear_new(KN_ROOT, "model", 3, 1, nullptr);
    kn_adam_options options{};
    options.learning_rate = 1e-3;
    options.beta1 = KN_SET(0);
    kn_optimizer *adam = kn_adam_new(model, &options);
    const bool passed = summed && adam;
    if (!passed) std::fprintf(stderr, "the sum is %g: %s\n", sum, kn_error_message());
    kn_optimizer_free(adam);
    kn_module_free(model);
    return passed ? 0 : 1;
}
