/* Tells from the kernel's lists whether a graphics driver is worth loading. */
#include "base/system.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { AMD = 0x1002, NVIDIA = 0x10de, INTEL = 0x8086 };

/* 0 for a GPU that is not on the PCI bus. */
static long vendor_of(const char *device) {
    char path[KN_PATH_CAPACITY + 8], text[16] = "";
    snprintf(path, sizeof path, "%s/vendor", device);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    const bool is_read = fgets(text, sizeof text, file) != NULL;
    fclose(file);
    return is_read ? strtol(text, NULL, 16) : 0;
}

/* The GPU inside a processor has a fixed place on the bus: Intel's is device 2, and AMD's lies
 * behind bridge 8.1. Whatever else these makers sell is left for the driver to judge. */
static bool may_be_discrete(const char *device) {
    char *place = realpath(device, NULL);
    if (!place) return true;
    const long vendor = vendor_of(device);
    const bool may = vendor == NVIDIA || (vendor == INTEL && !strstr(place, "/0000:00:02.0")) ||
                     (vendor == AMD && !strstr(place, "/0000:00:08.1/"));
    free(place);
    return may;
}

bool kn_lists_discrete_gpu(const char *root) {
    char path[KN_PATH_CAPACITY];
    /* A container gets NVIDIA's GPUs without render nodes. */
    snprintf(path, sizeof path, "%s/dev/nvidiactl", root);
    if (access(path, F_OK) == 0) return true;
    snprintf(path, sizeof path, "%s/dev/dri", root);
    DIR *nodes = opendir(path);
    if (!nodes) return false;
    bool is_found = false;
    for (const struct dirent *node; !is_found && (node = readdir(nodes)) != NULL;) {
        snprintf(path, sizeof path, "%s/sys/class/drm/%s/device", root, node->d_name);
        is_found =
            strncmp(node->d_name, "renderD", strlen("renderD")) == 0 && may_be_discrete(path);
    }
    closedir(nodes);
    return is_found;
}

bool kn_may_have_discrete_gpu(void) {
#ifdef __linux__
    return kn_lists_discrete_gpu("");
#else
    return true;
#endif
}
