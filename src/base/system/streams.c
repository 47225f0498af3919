#include "base/system.h"

#include <errno.h>

FILE *kn_create_stream(const char *path) {
#ifdef KN_WITHOUT_FILES
    (void)path;
    errno = ENOSYS;
    return NULL;
#elif defined(_WIN32)
    return fopen(path, "wbN");
#else
    return fopen(path, "wbe");
#endif
}
