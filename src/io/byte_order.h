/* Byte swapping, for files whose numbers are not in this machine's byte order. */
#ifndef KILN_IO_BYTE_ORDER_H
#define KILN_IO_BYTE_ORDER_H

#include <kiln/base.h>

static inline bool kn_host_is_little_endian(void) {
    const uint16_t one = 1;
    return *(const unsigned char *)&one == 1;
}

/* Reverses each run of `element` bytes. */
static inline void kn_swap_bytes(void *data, size_t bytes, size_t element) {
    for (size_t start = 0; element > 1 && start < bytes; start += element) {
        unsigned char *value = (unsigned char *)data + start;
        for (size_t i = 0; i < element / 2; i++) {
            const unsigned char low = value[i];
            value[i] = value[element - 1 - i];
            value[element - 1 - i] = low;
        }
    }
}

#endif
