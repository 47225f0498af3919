/* An index in a plan loop's body that is known for all trips before the loop begins. What it picks
 * can then be one of the loop's sequences, whose gradient takes one pass in place of one a trip. */
#ifndef KILN_ONNX_RUN_TRIP_INDEX_H
#define KILN_ONNX_RUN_TRIP_INDEX_H

#include "ops/loop/loop.h"

typedef struct kn_onnx_trip_index {
    kn_open_loop *loop; /* NULL if it is no such index */
    kn_tensor of_trips; /* [trips]; absent if it is the trip's number */
} kn_onnx_trip_index;

/* For a single index into an axis of `data` with this size. It needs to be elementwise arithmetic
 * on a loop's items, while `data` stays the same and has no fewer slices than there are trips. */
kn_onnx_trip_index kn_onnx_trip_index_of(kn_tensor index, kn_tensor data, int64_t size);

#endif
