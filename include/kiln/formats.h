/* Data sets from files.
 *
 * Each function returns NULL on failure: KN_ERROR_IO with the system's reason, or KN_ERROR_FORMAT
 * with the file, the place and the cause. None depends on the C locale. Images and sounds are read
 * when their item is; every other file is read into memory at once, and may be gzip-compressed. */
#ifndef KILN_FORMATS_H
#define KILN_FORMATS_H

#include <kiln/create.h>
#include <kiln/dataset.h>
#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** An IDX file as one field, named `field`, whose items lie along the first axis. */
KN_API kn_dataset *kn_dataset_idx(const char *path, const char *field);

/** The two halves of a published data set. */
typedef enum kn_data_part { KN_DATA_TRAIN = 0, KN_DATA_TEST = 1 } kn_data_part;

/** MNIST, or a set in its layout, from train-images-idx3-ubyte and train-labels-idx1-ubyte (t10k-
 *  for the test part) in `folder`, each with or without .gz.
 *  Fields: "image", u8 [1, height, width], and "label", one i64. */
KN_API kn_dataset *kn_dataset_mnist(const char *folder, kn_data_part part);

/** CIFAR-10's binary version, from data_batch_1.bin to data_batch_5.bin or test_batch.bin.
 *  Fields: "image", u8 [3, 32, 32], and "label", one i64, named by batches.meta.txt if present. */
KN_API kn_dataset *kn_dataset_cifar10(const char *folder, kn_data_part part);

/** CIFAR-100's binary version, from train.bin or test.bin. Fields: "image", "label" (100 classes)
 *  and "coarse_label" (20), named by fine_label_names.txt and coarse_label_names.txt if present. */
KN_API kn_dataset *kn_dataset_cifar100(const char *folder, kn_data_part part);

/** A NumPy .npy file as one field, named `field`, whose items lie along the first axis. It may hold
 *  bools, integers or floats, in either byte order and either layout. */
KN_API kn_dataset *kn_dataset_npy(const char *path, const char *field);

/** A list of names; a zeroed one is empty. */
typedef struct kn_names {
    const char *const *items;
    int64_t count;
} kn_names;

/** Which columns of a table become which field. A name matches exactly, or else in another case.
 *  A field with no column is left out. Each field's `names` are its columns or its classes.
 *
 *  True and yes are 1, false and no are 0. A feature of other text is a category: one number for
 *  each value, named as "city=Oslo", that is 1 in the rows with that value and otherwise 0. */
typedef struct kn_table_options {
    /** Field "features", [numbers]. Default: every named column that has no other role. The `names`
     *  of the training file's field give another file the same columns, order and categories. */
    kn_names features;
    kn_names targets;  /**< Field "target", [numbers]. */
    const char *label; /**< Field "label", one i64: the position of the cell among the classes. */
    /** Such as those of the training file. Default: the distinct cells, numbers by value and then
     *  text by its bytes. A missing label is an error, unless its spelling is listed here. */
    kn_names classes;
    kn_names ignore; /**< Columns that are not features. */
    /** A cell that is absent, empty, NA, n/a, NaN, null or ? is no error. A number is then NaN, and
     *  a category all zeros. */
    bool allow_missing;
    /** Of the file, by iconv's name, such as "CP1252" or "CP932". A byte-order mark overrides it.
     *  Default: UTF-8. */
    const char *encoding;
    /** Columns that are categories whatever they hold: postal codes, "18-25", thousands of names.
     */
    kn_names categories;
    /** Of features and targets: KN_F32 or KN_F64. Default: f32, and an error for a column whose
     *  values that would merge, such as Unix times. */
    kn_dtype dtype;
} kn_table_options;

/** The columns to take from a CSV file, and what need not be detected. */
typedef struct kn_csv_options {
    kn_table_options table;
    /** Default: a comma, semicolon, tab or |, whichever the rows agree on; else spaces. */
    char delimiter;
    char decimal_mark;  /**< '.' or ','. Default: as the numbers show; in doubt, an error. */
    int64_t first_line; /**< Where the table starts, from 1. Default: below any title. */
    bool no_header;     /**< The table starts with data; its columns are "1", "2" and so on. */
    int64_t last_line;  /**< Where it ends. Default: with the file; a row of totals is an error. */
} kn_csv_options;

/** One item for each row of a CSV file that is not blank. What could be read in two ways is an
 * error that names the line and the option that settles it. */
KN_API kn_dataset *kn_dataset_csv(const char *path, const kn_csv_options *options);

/** One item for each line that is not blank, each a JSON object. The keys of all lines are the
 *  columns; an array of numbers, equally long in every line, gives several values, named as "v[0]".
 *  Python's NaN is a missing value. */
KN_API kn_dataset *kn_dataset_json_lines(const char *path, const kn_table_options *options);

/** One item for each byte of a file. Field: "text", one u8. kn_dataset_window makes sequences. */
KN_API kn_dataset *kn_dataset_text(const char *path);

/** One item for each line of a text file, blank ones too. Fields: "text", u8 [length], the line
 *  without its end, cut or padded with zeros, and "length", one i64, the bytes that are text. */
KN_API kn_dataset *kn_dataset_text_lines(const char *path, int64_t length);

/** How a folder's files get the field "label", one i64. Each subfolder is a class, and holds its
 *  files at any depth. Hidden files and folders are skipped, and names are sorted by their bytes.
 */
typedef struct kn_folder_options {
    kn_names classes; /**< Such as those of the training folder. Default: the subfolders. */
    bool unlabeled;   /**< Take every file below the folder, with no label. */
} kn_folder_options;

/** What kn_dataset_image_folder makes of each image. */
typedef struct kn_image_folder_options {
    kn_folder_options folder;
    int channels; /**< 1 for grey, or 3 for RGB, the default. What is transparent becomes white. */
    /** With `width`, the size that images are scaled to, as by kn_dataset_resize. Default: all
     *  must be the size of the first. */
    int64_t height;
    int64_t width;
} kn_image_folder_options;

/** The PNG, JPEG, WebP, TIFF, BMP, GIF, PGM and PPM files of a folder, turned upright by their EXIF
 *  tags. An image in another format, such as HEIC, is an error.
 *  Fields: "image", u8 [channels, height, width], and "label". */
KN_API kn_dataset *kn_dataset_image_folder(const char *folder,
                                           const kn_image_folder_options *options);

/** One such file, upright and on white, as RGB [3, height, width] from 0 to 255. It is u8 unless
 *  the options give a type. On failure the handle carries the cause. */
KN_API kn_tensor kn_image_load(const char *path, const kn_tensor_options *options);

/** Writes `image`, [height, width] or [channels, height, width], as an 8-bit PNG file, which is
 *  replaced whole or not at all. One to four channels are grey, grey and alpha, RGB, and RGBA.
 *  White is 255 for integers, and for floats that are all whole numbers from 0 to 255, some above
 * 8, as from kn_image_load. Otherwise it is 1. Values beyond are clipped. NaN is refused, and so
 * are floats that may be on either scale. A side is from 1 to 10^6, and there are at most 2^30
 * values, else KN_ERROR_SHAPE. */
KN_API kn_status kn_png_save(kn_tensor image, const char *path);

/** What kn_dataset_wav_folder makes of each sound. */
typedef struct kn_wav_folder_options {
    kn_folder_options folder;
    int channels;      /**< What every file must have. Default: any, averaged into one. */
    int sample_rate;   /**< What every file must have. Default: that of the first. */
    bool random_start; /**< Cut a longer sound at a random place. Default: at its start. */
} kn_wav_folder_options;

/** The WAV and FLAC files of a folder; a sound in another format, such as MP3, is an error.
 *  Fields: "audio", f32 [channels, length] with full scale at 1, cut or
 *  padded with zeros; then one i64 each: "length", the samples that are sound, "sample_rate" and
 *  "label". */
KN_API kn_dataset *kn_dataset_wav_folder(const char *folder, int64_t length,
                                         const kn_wav_folder_options *options);

/** Options of kn_wav_save. */
typedef struct kn_wav_save_options {
    /** Store f32. Default: 16-bit integers; louder samples are clipped. NaN is refused, and so is a
     *  sound that lies mostly beyond 8, as unscaled integers do. */
    bool floating_point;
} kn_wav_save_options;

/** Writes `audio`, [length] or [channels, length] with full scale at 1, as a WAV file, which is
 *  replaced whole or not at all. At most 256 channels and 10^9 samples, else KN_ERROR_SHAPE. */
KN_API kn_status kn_wav_save(kn_tensor audio, const char *path, int sample_rate,
                             const kn_wav_save_options *options);

/** The path of an item of an image or WAV folder, valid while the data set lives. NULL for a bad
 *  index, and for any other data set, also one that was made from such a folder. */
KN_API const char *kn_dataset_item_path(const kn_dataset *dataset, int64_t index);

KN_END_DECLS

#endif
