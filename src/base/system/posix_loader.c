/* Finding and loading other libraries. */
#include "base/system.h"

#include <dlfcn.h>
#include <fenv.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A library that was linked with -ffast-math turns denormal numbers off as it loads. */
static void *load(const char *name) {
    fenv_t callers;
    fegetenv(&callers);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    fesetenv(&callers);
    return library;
}

/* Reading a failure's reason clears it, so that the host's next dlerror does not report it. */
void *kn_library_open_quietly(const char *name) {
    void *library = load(name);
    if (!library) dlerror();
    return library;
}

void *kn_library_open(const char *name) {
    void *library = load(name);
    if (!library) kn_fail(KN_ERROR_DEVICE, "%s", dlerror());
    return library;
}

bool kn_library_function(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    if (!address) dlerror();
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static bool folder_of(const char *file, char folder[KN_PATH_CAPACITY]) {
    char *real = file && strchr(file, '/') ? realpath(file, NULL) : NULL;
    if (!real) return false;
    *strrchr(real, '/') = '\0';
    const bool fits = snprintf(folder, KN_PATH_CAPACITY, "%s", real) < KN_PATH_CAPACITY;
    free(real);
    return fits;
}

bool kn_library_folder(char folder[KN_PATH_CAPACITY]) {
    static const char part_of_kiln = 0;
    Dl_info kiln;
    return dladdr(&part_of_kiln, &kiln) && folder_of(kiln.dli_fname, folder);
}

bool kn_program_folder(char folder[KN_PATH_CAPACITY]) {
    return folder_of("/proc/self/exe", folder);
}

long kn_process_id(void) {
    return getpid();
}

void kn_call_with_variable(const char *entry, void (*function)(void)) {
    extern char **environ;  // NOLINT(readability-redundant-declaration): only glibc declares it
    static char **extended; /* never freed: another thread may still be reading it */
    char **const original = environ;
    size_t count = 0;
    while (original && original[count]) count++;
    extended = (char **)calloc(count + 2, sizeof *extended);
    if (extended) {
        for (size_t i = 0; i < count; i++) extended[i] = original[i];
        extended[count] = (char *)entry;
        atomic_thread_fence(memory_order_release);
        environ = extended;
    }
    function();
    if (environ == extended) {
        environ = original;
        return;
    }
    /* Something has called setenv meanwhile, and its variable must stay. */
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(entry, "="), entry);
    if (extended) unsetenv(name);
}
