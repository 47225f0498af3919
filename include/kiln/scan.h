/* Recurrences of your own, as one loop whose cost to record and to plan does not grow with its
 * length. */
#ifndef KILN_SCAN_H
#define KILN_SCAN_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** One step of a scan. It gets the step's item of each sequence, replaces each of `states` with its
 *  next value, which has the same type and shape, and sets each of `outputs`.
 *
 *  It is called once, to record ops that then run at every step. It may use any other tensor,
 *  variable or module, and gradients reach those too. Random draws differ from step to step. It
 *  cannot assign, and what depends on a state or an item cannot be read, kept or moved to another
 *  device. Its handles end with the scan. */
typedef void (*kn_scan_body)(void *user, kn_tensor *states, const kn_tensor *items,
                             kn_tensor *outputs);

/** The tensors of a scan. Each array may be NULL if its count is 0, and holds at most 4096. */
typedef struct kn_scan_tensors {
    kn_tensor *states; /**< Before the first step; they are replaced by those after the last. */
    size_t state_count;
    const kn_tensor *sequences; /**< Each has an item for each step along `axis`. */
    size_t sequence_count;
    kn_tensor *outputs; /**< They are set to each output of all steps, stacked along `axis`. */
    size_t output_count;
} kn_scan_tensors;

/** Options of kn_scan. */
typedef struct kn_scan_options {
    int axis;     /**< Default 0. A negative one counts from the end of each tensor. */
    bool reverse; /**< The last item comes first. An output stays at its item's position. */
    /** How many steps there are; needed only if there is no sequence. Up to 2^31 - 1. */
    int64_t steps;
} kn_scan_options;

/** Runs `body` for each step. Scans nest up to 4 deep, and a recurrent layer or CTC in a body
 * counts as one. On failure, the states and outputs carry it.
 */
KN_API kn_status kn_scan(kn_scan_body body, void *user, const kn_scan_tensors *tensors,
                         const kn_scan_options *options);

KN_END_DECLS

#endif
