/* The readers of weight files, which may be damaged or hostile. They check where each tensor lies
 * and add it to a set without reading its values. */
#ifndef KILN_WEIGHTS_FORMATS_READER_H
#define KILN_WEIGHTS_FORMATS_READER_H

#include "io/zip_reader.h"
#include "weights/formats/npy.h"
#include "weights/weights.h"

/* What the one tensor of a file without names is called. */
#define KN_UNNAMED_TENSOR "tensor"

typedef struct kn_reader {
    kn_weights *weights;
    kn_region *file;
    const kn_load_options *options;
    uint64_t max_bytes, tensor_bytes;
    unsigned char start[512]; /* enough of the file to tell its kind */
} kn_reader;

/* The source must fit its region. */
kn_status kn_reader_add(kn_reader *reader, const char *name, const kn_stored_tensor *source);

/* Refuses a file that unpacks to more than the reader's limit. */
kn_status kn_reader_allow(const kn_reader *reader, uint64_t bytes);

/* The header of the .npy file that the extent holds. */
kn_status kn_read_npy_header(const char *origin, kn_extent extent, kn_npy_header *header);
kn_stored_tensor kn_npy_source(const kn_npy_header *header, kn_extent values);

kn_status kn_read_safetensors(kn_reader *reader);
kn_status kn_read_npy(kn_reader *reader);
kn_status kn_read_npz(kn_reader *reader, kn_archive *archive);
kn_status kn_read_legacy_torch(kn_reader *reader);

/* `pickle` is the entry FOLDER/data.pkl. */
kn_status kn_read_torch_archive(kn_reader *reader, kn_archive *archive, size_t pickle);

#endif
