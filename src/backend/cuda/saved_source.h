/* KILN_CUDA_SOURCES: a copy of each generated kernel's text, for people to read. */
#ifndef KILN_BACKEND_CUDA_SAVED_SOURCE_H
#define KILN_BACKEND_CUDA_SAVED_SOURCE_H

#include "kernel/kernel.h"

/* Does nothing unless the variable names a folder. */
kn_status kn_cuda_save_source(const kn_kernel *kernel, const char *source);

#endif
