/* One tensor in a NumPy .npy file. */
#ifndef KILN_NPY_H
#define KILN_NPY_H

#include <kiln/create.h>

KN_BEGIN_DECLS

/** Reads a file of either byte order, in C or Fortran order. The tensor has the file's type, unless
 *  options give one. It fails with KN_ERROR_IO if the file cannot be read, KN_ERROR_FORMAT if
 *  it is damaged or cut short, and KN_ERROR_TYPE if a value does not fit the options' type. */
KN_API kn_tensor kn_npy_load(const char *path, const kn_tensor_options *options);

/** Computes `x` and writes it, beside the target and then renamed. NumPy has no bf16, so that is
 *  written as f32. The folder must exist. Needs no scope. */
KN_API kn_status kn_npy_save(kn_tensor x, const char *path);

KN_END_DECLS

#endif
