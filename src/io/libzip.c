/* Finds libzip's functions with dlopen, and opens archives whose I/O is a callback. */
#include "io/libzip.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"

#include <pthread.h>

kn_libzip kn_zip;
static bool is_usable;

static void load(void) {
    /* Debian numbers the same interface differently. */
    static const char *const names[] = {"libzip.so.5", "libzip.so.4", "libzip.5.dylib"};
    void *library = NULL;
    for (size_t i = 0; i < KN_COUNT_OF(names) && !library; i++) library = kn_library_open(names[i]);
#define FIND(name) &&kn_library_function(library, "zip_" #name, &kn_zip.name)
    is_usable = library KN_ZIP_FUNCTIONS(FIND);
}

zip_t *kn_zip_open(zip_source_callback callback, void *user, int flags) {
    static pthread_once_t loaded = PTHREAD_ONCE_INIT;
    pthread_once(&loaded, load);
    if (!is_usable) {
        kn_fail(KN_ERROR_UNSUPPORTED,
                "it is a zip archive, and libzip did not load; install libzip");
        return NULL;
    }
    zip_error_t error = {0};
    zip_source_t *source = kn_zip.source_function_create(callback, user, &error);
    zip_t *archive = source ? kn_zip.open_from_source(source, flags, &error) : NULL;
    if (!archive) {
        kn_fail(error.zip_err == ZIP_ER_MEMORY ? KN_ERROR_MEMORY : KN_ERROR_FORMAT,
                "the zip archive is cut short or damaged (%s)", kn_zip.error_strerror(&error));
        kn_zip.source_free(source);
    }
    kn_zip.error_fini(&error);
    return archive;
}

zip_int64_t kn_zip_state_size(void *facts, uint64_t size) {
    zip_stat_t *stated = facts;
    stated->size = size;
    stated->valid |= ZIP_STAT_SIZE;
    return sizeof *stated;
}
