/* Files that another file names, such as an index's shards and an ONNX model's external data. That
 * file may come from anyone, so it must not reach others on the machine. */
#ifndef KILN_IO_SIBLING_FILES_H
#define KILN_IO_SIBLING_FILES_H

#include <kiln/base.h>

/* Whether a relative path stays below its folder by its spelling: it has no empty, "." or ".."
 * part, backslash or control character. */
bool kn_stays_inside(const char *path);

/* The real path of `name` in the folder of the file `origin`, from kn_alloc; NULL on failure. A
 * link may lead only within that folder, to the one that the link `origin` leads to, or from a
 * snapshot in a hub's cache to the blobs of its repository or of that cache. */
char *kn_path_beside(const char *origin, const char *name);

#endif
