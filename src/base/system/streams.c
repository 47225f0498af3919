/* Creating a file to write to, such as the trace, on each system; or refusing to in a build
 * without files. */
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
