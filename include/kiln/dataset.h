/* Data sets: numbered items in host memory, and ways to combine them.
 *
 * An item is a few named arrays, its fields; each field has one type and shape in every item.
 * A data set never changes, and any thread may read it.
 *
 * A function that makes a data set from others takes them over, also when it fails, so calls nest
 * with no frees; kn_dataset_retain lets you go on using one. A failed constructor returns NULL.
 * Every function accepts that NULL, and kn_error_message() keeps the first cause. */
#ifndef KILN_DATASET_H
#define KILN_DATASET_H

#include <kiln/base.h>

KN_BEGIN_DECLS

/** The most fields that an item can have. */
#define KN_MAX_FIELDS 16

/** One array of every item, row-major. Constructors copy all of this. */
typedef struct kn_field {
    const char *name;
    kn_dtype dtype;
    kn_shape shape; /**< Of one item; zeroed for a single number. */
    /** Optional: the classes of a label, or the columns of a table's row. */
    const char *const *names;
    int64_t name_count;
} kn_field;

/** A counted reference to a data set. */
typedef struct kn_dataset kn_dataset;

/** Adds a reference and returns `dataset`. */
KN_API kn_dataset *kn_dataset_retain(kn_dataset *dataset);

/** Gives up a reference; the last one frees the data set. */
KN_API void kn_dataset_free(kn_dataset *dataset);

/** The number of items; -1 for NULL. */
KN_API int64_t kn_dataset_length(const kn_dataset *dataset);

/** The number of fields; -1 for NULL. */
KN_API int kn_dataset_field_count(const kn_dataset *dataset);

/** A field's description, valid while the data set lives; NULL for a bad index. */
KN_API const kn_field *kn_dataset_field(const kn_dataset *dataset, int field);

/** The index of the field with this name; -1, with an error that lists the names, if none. */
KN_API int kn_dataset_find_field(const kn_dataset *dataset, const char *name);

/** Writes item `index` to `fields`: one buffer for each field, of its type and shape. `seed`
 * decides what random transforms do. An index outside the data set is KN_ERROR_INDEX. */
KN_API kn_status kn_dataset_read(const kn_dataset *dataset, int64_t index, uint64_t seed,
                                 void *const *fields);

/** Copies `length` items. `arrays[i]` holds field i of all items, one item after another. */
KN_API kn_dataset *kn_dataset_from_memory(int64_t length, const kn_field *fields, int field_count,
                                          const void *const *arrays);

/** The random stream of one item. A loader derives it from its seed, the epoch and the item's
 *  position, so code that draws only from it gives the same batches with any number of workers. */
typedef struct kn_item_random kn_item_random;

/** The next draw, uniform in [0, 1). */
KN_API double kn_item_uniform(kn_item_random *random);

/** The next draw, uniform among 0 to `count` - 1; 0 if `count` is below 1. */
KN_API int64_t kn_item_integer(kn_item_random *random, int64_t count);

/** Fills every buffer of `fields` with item `index`, or returns kn_fail(...). Several threads may
 *  call it at once. It must not use tensors. */
typedef kn_status (*kn_read_item)(void *user, int64_t index, kn_item_random *random,
                                  void *const *fields);

/** Fills every buffer of `outputs` from an item's `inputs`, under the rules of kn_read_item. */
typedef kn_status (*kn_map_item)(void *user, const void *const *inputs, kn_item_random *random,
                                 void *const *outputs);

/** What goes with a callback. */
typedef struct kn_item_callback_options {
    void *user; /**< Passed to the callback. */
    /** Called once with `user`, when the data set is freed or could not be made. */
    void (*free_user)(void *user);
} kn_item_callback_options;

/** `length` items that `read` produces on demand. */
KN_API kn_dataset *kn_dataset_from_callback(int64_t length, const kn_field *fields, int field_count,
                                            kn_read_item read,
                                            const kn_item_callback_options *options);

/** Each item of `source` passed through `map` when it is read. `fields` describes the result; NULL
 *  means the fields of `source`. */
KN_API kn_dataset *kn_dataset_map(kn_dataset *source, const kn_field *fields, int field_count,
                                  kn_map_item map, const kn_item_callback_options *options);

/** The items at `indices`, which may repeat. One outside `source` is KN_ERROR_INDEX. */
KN_API kn_dataset *kn_dataset_subset(kn_dataset *source, const int64_t *indices, int64_t count);

/** Items `start` up to but without `stop`; 0 <= start <= stop <= length, else KN_ERROR_INDEX. */
KN_API kn_dataset *kn_dataset_slice(kn_dataset *source, int64_t start, int64_t stop);

/** How kn_dataset_split chooses. */
typedef struct kn_dataset_split_options {
    bool in_order; /**< Hold out the last items. Default: a random choice. */
    uint64_t seed;
} kn_dataset_split_options;

/** Divides `source`: `held_out` gets `fraction` (0 to 1) of the items, rounded to nearest, and
 * `rest` the others. Both are NULL on failure. */
KN_API kn_status kn_dataset_split(kn_dataset *source, double fraction, kn_dataset **rest,
                                  kn_dataset **held_out, const kn_dataset_split_options *options);

/** `source` with the class numbers and the column order that `training`, which is only borrowed,
 * has in its fields of the same name. Other columns are dropped, and a category that `source` never
 *  takes is 0. KN_ERROR_ARGUMENT: a class or category that `training` lacks, a column that `source`
 *  lacks, or one that a transform or map has already used in another order. A learner does this to
 *  its validation and test data. */
KN_API kn_dataset *kn_dataset_match(kn_dataset *source, const kn_dataset *training);

/** The items of each part in turn. The parts must have equal fields, class names included. */
KN_API kn_dataset *kn_dataset_concatenate(kn_dataset *const *parts, int count);

/** Item i has the fields of item i of every part. Lengths must be equal and field names differ. */
KN_API kn_dataset *kn_dataset_zip(kn_dataset *const *parts, int count);

/** Item i stacks the `size` items from i * `stride` on, along a new first axis of every field.
 *  Only whole windows count. */
KN_API kn_dataset *kn_dataset_window(kn_dataset *source, int64_t size, int64_t stride);

/** Reads every item once, now, and keeps the result in memory. Put random transforms after it. */
KN_API kn_dataset *kn_dataset_cache(kn_dataset *source);

KN_END_DECLS

#endif
