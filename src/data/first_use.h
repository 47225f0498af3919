/* Shared libraries that only some data needs, loaded when such data first comes. */
#ifndef KILN_DATA_FIRST_USE_H
#define KILN_DATA_FIRST_USE_H

#include "base/system.h"

#include <pthread.h>

#define KN_FIRST_USE_MEMBER(function) __typeof__(function) *(function);
#define KN_FIRST_USE_FIND(function) &&kn_library_function(library, #function, &found->function)

/* Defines the struct `name`, with a pointer for each of FUNCTIONS, and load_`name`(subject). That
 * fills it from the first of the files that opens, or says that `subject` needs `package`. */
#define KN_FIRST_USE_LIBRARY(name, FUNCTIONS, package, ...)                                        \
    static struct name##_functions { FUNCTIONS(KN_FIRST_USE_MEMBER) bool is_loaded; }(name);       \
    static void open_##name(void) {                                                                \
        static const char *const files[] = {__VA_ARGS__, NULL};                                    \
        struct name##_functions *found = &(name);                                                  \
        void *library = NULL;                                                                      \
        for (const char *const *file = files; *file && !library; file++)                           \
            library = kn_library_open_quietly(*file);                                              \
        found->is_loaded = library FUNCTIONS(KN_FIRST_USE_FIND);                                   \
    }                                                                                              \
    static kn_status load_##name(const char *subject) {                                            \
        static pthread_once_t once = PTHREAD_ONCE_INIT;                                            \
        pthread_once(&once, open_##name);                                                          \
        if ((name).is_loaded) return KN_OK;                                                        \
        return kn_fail(KN_ERROR_UNSUPPORTED, "%s: needs %s, which did not load; install it",       \
                       subject, package);                                                          \
    }

#endif
