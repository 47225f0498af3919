/* Data sets from files.
 *
 * Each function returns NULL on failure: KN_ERROR_IO with the system's reason, or KN_ERROR_FORMAT
 * with the file, the place and the cause. None depends on the C locale. Every file but an image or
 * a sound may be gzip-compressed, and is read into memory at once. */
#ifndef KILN_FORMATS_H
#define KILN_FORMATS_H

#include <kiln/dataset.h>

KN_BEGIN_DECLS

/** An IDX file as one field, named `field`, whose items lie along the first axis. */
KN_API kn_dataset *kn_dataset_idx(const char *path, const char *field);

/** The two halves of a published data set. */
typedef enum kn_data_part { KN_DATA_TRAIN = 0, KN_DATA_TEST = 1 } kn_data_part;

/** MNIST, or a set in its layout, from train-images-idx3-ubyte and train-labels-idx1-ubyte (t10k-
 *  for the test part) in `folder`, each with or without .gz.
 *  Fields: "image", u8 [1, height, width], and "label", one i64. */
KN_API kn_dataset *kn_dataset_mnist(const char *folder, kn_data_part part);

KN_END_DECLS

#endif
