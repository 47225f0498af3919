/* What the core needs from the operating system, besides pthreads. */
#ifndef KILN_BASE_SYSTEM_H
#define KILN_BASE_SYSTEM_H

#include <kiln/base.h>

/* Monotonic. */
double kn_seconds(void);

/* The cores that affinity and the cgroup quota allow; at least 1. */
int kn_usable_cores(void);

/* NULL on failure, with the loader's reason in the error message. Never unloaded. */
void *kn_library_open(const char *name);

/* Stores the function's address in the pointer at `function`; false if it is missing. */
bool kn_library_function(void *library, const char *name, void *function);

#endif
