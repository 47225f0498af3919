/* A plug-in whose matmul is large enough to start Kiln's worker threads. */
#include <kiln/core.h>

int plugin_works(void);

int plugin_works(void) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor x = kn_ones(KN_SHAPE(256, 256), NULL);
    double sum = 0;
    const kn_status status = kn_read_f64(kn_sum_all(kn_matmul(x, x)), &sum, 1);
    kn_scope_close(scope);
    return status == KN_OK && sum == 256.0 * 256 * 256;
}
