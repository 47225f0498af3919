/* Device addresses as pointers, for code that does not include NVIDIA's headers. */
#ifndef KILN_BACKEND_CUDA_POINTER_H
#define KILN_BACKEND_CUDA_POINTER_H

#include <stdint.h>
#include <string.h>

/* The driver's addresses are integers, where kernels and libraries take pointers. */
static inline void *kn_device_pointer(uint64_t address) {
    void *pointer;
    memcpy((void *)&pointer, &address, sizeof pointer);
    return pointer;
}

#endif
