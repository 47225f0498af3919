/* The settings as the library reads them. */
#ifndef KILN_BASE_SETTINGS_H
#define KILN_BASE_SETTINGS_H

#include <kiln/debug.h>
#include <kiln/settings.h>

/* The least that any kernel needs: three operands and a result. */
#define KN_MIN_BINDINGS 4
#define KN_MIN_BINDING_BYTES 1024
#define KN_MAX_THREADS 1024

/* Fails if an environment variable held a bad value. */
kn_status kn_settings_status(void);

bool kn_fusion_enabled(void);
bool kn_autotune_enabled(void);
bool kn_tf32_allowed(void);
bool kn_detects_nan(void);
bool kn_checks_templates(void);
size_t kn_profile_rows_at_exit(void);
size_t kn_max_binding_bytes(void); /* 0: the device's own */
int kn_max_bindings(void);         /* 0: the device's own */
size_t kn_memory_limit(void);      /* 0: none */

bool kn_log_enabled(kn_log_level level);
void kn_log_line(kn_log_level level, const char *format, ...) KN_PRINTF(2, 3);

#endif
