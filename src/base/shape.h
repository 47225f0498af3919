/* Shape arithmetic and shapes in messages. */
#ifndef KILN_BASE_SHAPE_H
#define KILN_BASE_SHAPE_H

#include <kiln/base.h>

typedef struct kn_shape_text {
    char text[KN_MAX_RANK * 22 + 4];
} kn_shape_text;

kn_shape_text kn_describe_dims(const int64_t *dims, int rank);

/* "[2, 3]", valid to the end of the statement. */
#define KN_SHAPE_TEXT(shape) (kn_describe_dims((shape).dims, (shape).rank).text)

/* False if the sizes do not broadcast. `result` may be one of the inputs. */
bool kn_broadcast_shapes(const kn_shape *a, const kn_shape *b, kn_shape *result);

#endif
