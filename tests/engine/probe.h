/* Small helpers of the engine's tests. */
#ifndef KILN_TESTS_ENGINE_PROBE_H
#define KILN_TESTS_ENGINE_PROBE_H

#include "support/values.h"

#include <kiln/core.h>

/* The default device's counters. */
kn_device_stats counters(void);

/* Reads a tensor of one element. */
double value_of(kn_tensor x);

/* Stored uniform numbers, so that making them is no part of what a test counts. */
kn_tensor stored_noise(kn_shape shape);

kn_tensor variable_of(kn_shape shape, double value, bool trainable);

/* Indices whose range the host does not know, so that the device must check them. */
kn_tensor computed_index(int64_t value);

/* Linear, ReLU, linear: 16 to 4. */
kn_module *small_network(void);
kn_status train_small_network(const kn_module *model, kn_optimizer *optimizer);

/* Of a new small network, from a fixed seed. Returns the sum of its first weight. */
double train_three_steps(void);

/* A cmocka setup that turns fusion on, for tests that count kernels. */
int with_fusion(void **state);

/* A cmocka test in a scope of its own, on the CPU whatever the default device is. It is for what
 * all devices share, such as the compiler and the pool. */
#define cpu_test(test) cmocka_unit_test_setup_teardown(test, open_cpu_scope, close_test_scope)
int open_cpu_scope(void **state);

#endif
