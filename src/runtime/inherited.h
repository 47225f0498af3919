/* A GPU that a forked child inherits. Drivers do not survive a fork, and may hang if they are used.
 */
#ifndef KILN_RUNTIME_INHERITED_H
#define KILN_RUNTIME_INHERITED_H

#include "runtime/device.h"

#define KN_FORKED_MESSAGE                                                                          \
    "the parent process used this driver before fork, so the child cannot; use the cpu here, "     \
    "fork before using Kiln, or call exec"

/* From now on the device refuses all work, and never calls its driver. */
void kn_disown_device(kn_open_device *device);

#endif
