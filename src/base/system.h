/* What the core needs from the operating system, besides threads.h. The code for each system is in
 * system/, and cmake/system.cmake chooses among it. */
#ifndef KILN_BASE_SYSTEM_H
#define KILN_BASE_SYSTEM_H

#include <kiln/base.h>

#include <stdio.h>

#define KN_PATH_CAPACITY 4096

/* Monotonic. */
double kn_seconds(void);

/* `bytes` is a multiple of KN_ALIGNMENT, to which the result is aligned. Use kn_alloc_aligned. */
void *kn_system_allocate(size_t bytes);
void kn_system_release(void *memory);

/* Gives the whole pages in allocated memory back to the system. They hold anything when next
 * touched. Where that cannot be done, it does nothing. */
bool kn_can_discard_pages(void);
void kn_discard_pages(void *memory, size_t bytes);

/* Asks the system to keep AMX's registers for this process. False if it will not. */
bool kn_enable_amx(void);

typedef struct kn_arm_extensions {
    bool dot_product, i8mm;
} kn_arm_extensions;

kn_arm_extensions kn_find_arm_extensions(void);

/* NULL with errno set on failure, which in a build without files is always. */
FILE *kn_create_stream(const char *path);

/* The rest exists only on POSIX systems with files, which GPU back ends and libkiln require. */

/* NULL on failure, with the loader's reason in the error message. Never unloaded. */
void *kn_library_open(const char *name);

/* The same, but a failure leaves no error. */
void *kn_library_open_quietly(const char *name);

/* Stores the function's address in the pointer at `function`; false if it is missing. */
bool kn_library_function(void *library, const char *name, void *function);

/* The folders of the file that holds Kiln's code, and of the program. False if that is unknown. */
bool kn_library_folder(char folder[KN_PATH_CAPACITY]);
bool kn_program_folder(char folder[KN_PATH_CAPACITY]);

long kn_process_id(void);

/* Calls `function` with "NAME=value" added to the environment, and takes it out again. Unlike
 * setenv, this is safe beside threads that call getenv. For one use in a process. */
void kn_call_with_variable(const char *entry, void (*function)(void));

/* False if there surely is none. Loads no driver. */
bool kn_may_have_discrete_gpu(void);

/* The same, by the `dev` and `sys` folders of Linux that lie under `root`. */
bool kn_lists_discrete_gpu(const char *root);

#endif
