/* Greedy non-maximum suppression. It reads the boxes back to the host, and so waits for the device.
 * The kept boxes are sorted into strips, so that a candidate meets only those that are near. */
#include "onnx/run/checked.h"

#include <math.h>
#include <stdlib.h>

/* Overlaps are tested so many at a time, in a loop that has no exit and so is vectorised. */
#define BATCH 32

typedef struct candidate {
    double score;
    int64_t index;
} candidate;

typedef struct box {
    float low[2], high[2], area;
} box;

/* The kept boxes whose low edges on axis 0 lie in one interval: those from `first` to `end`. */
typedef struct box_strip {
    int64_t first, end;
    float reach; /* their highest edge */
} box_strip;

typedef struct suppressor {
    const double *corners; /* of the image's boxes */
    bool is_centred;
    float threshold;
    box_strip *strips;
    int64_t strip_count;
    float origin, strips_per_unit;
    float *low[2], *high[2], *area; /* of the kept boxes */
} suppressor;

static int by_falling_score(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static box box_of(const suppressor *s, int64_t index) {
    box result = {.area = 1};
    for (int i = 0; i < 2; i++) {
        const float a = (float)s->corners[4 * index + i], b = (float)s->corners[4 * index + 2 + i];
        result.low[i] = s->is_centred ? a - b / 2 : KN_MIN(a, b);
        result.high[i] = s->is_centred ? a + b / 2 : KN_MAX(a, b);
        result.area *= result.high[i] - result.low[i];
    }
    return result;
}

static box_strip *strip_at(const suppressor *s, float edge) {
    const float place = (edge - s->origin) * s->strips_per_unit;
    return &s->strips[place > 0 ? (int64_t)KN_MIN(place, (float)(s->strip_count - 1)) : 0];
}

static int64_t strips_for(int64_t count) {
    return 1 + (int64_t)sqrt((double)count);
}

/* Empties the strips, and gives each room for all the candidates that begin in it. */
static void lay_strips(suppressor *s, const candidate *list, int64_t count) {
    float lowest = INFINITY, highest = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        const float edge = box_of(s, list[i].index).low[0];
        if (edge < lowest) lowest = edge;
        if (edge > highest) highest = edge;
    }
    s->strip_count = strips_for(count);
    s->origin = lowest;
    s->strips_per_unit = (float)s->strip_count / (highest - lowest);
    memset(s->strips, 0, (size_t)s->strip_count * sizeof *s->strips);
    for (int64_t i = 0; i < count; i++) strip_at(s, box_of(s, list[i].index).low[0])->end++;
    for (int64_t i = 0, first = 0; i < s->strip_count; i++) {
        const int64_t room = s->strips[i].end;
        s->strips[i] = (box_strip){first, first, -INFINITY};
        first += room;
    }
}

static bool overlaps_any(const suppressor *s, box b, int64_t first, int64_t end) {
    int found = 0;
    for (int64_t i = first; i < end; i++) {
        const float height = KN_MIN(s->high[0][i], b.high[0]) - KN_MAX(s->low[0][i], b.low[0]),
                    width = KN_MIN(s->high[1][i], b.high[1]) - KN_MAX(s->low[1][i], b.low[1]),
                    shared = height * width;
        found |=
            (height > 0) & (shared > 0) & (shared / (s->area[i] + b.area - shared) > s->threshold);
    }
    return found;
}

static bool is_suppressed(const suppressor *s, box b) {
    for (int64_t i = strip_at(s, b.high[0]) - s->strips; i >= 0; i--) {
        const box_strip *near = &s->strips[i];
        for (int64_t j = near->first; near->reach > b.low[0] && j < near->end; j += BATCH) {
            if (overlaps_any(s, b, j, KN_MIN(j + BATCH, near->end))) return true;
        }
    }
    return false;
}

static void keep(const suppressor *s, box b) {
    box_strip *own = strip_at(s, b.low[0]);
    for (int i = 0; i < 2; i++) {
        s->low[i][own->end] = b.low[i];
        s->high[i][own->end] = b.high[i];
    }
    s->area[own->end++] = b.area;
    if (b.high[0] > own->reach) own->reach = b.high[0];
}

/* Moves the kept candidates to the front, best first, and returns their count. */
static int64_t suppress(suppressor *s, candidate *list, int64_t count, int64_t limit) {
    qsort(list, (size_t)count, sizeof *list, by_falling_score);
    lay_strips(s, list, count);
    int64_t kept = 0;
    for (int64_t i = 0; i < count && kept < limit; i++) {
        const box b = box_of(s, list[i].index);
        if (is_suppressed(s, b)) continue;
        keep(s, b);
        list[kept++] = list[i];
    }
    return kept;
}

static bool make_room(kn_onnx_call *call, suppressor *s, int64_t count) {
    float **columns[] = {&s->low[0], &s->low[1], &s->high[0], &s->high[1], &s->area};
    for (size_t i = 0; i < KN_COUNT_OF(columns); i++)
        *columns[i] = kn_onnx_scratch(call, (size_t)count, sizeof(float));
    s->strips = kn_onnx_scratch(call, (size_t)strips_for(count), sizeof *s->strips);
    return !call->error;
}

static kn_tensor non_max_suppression(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_ranked_shape(call, 1, 3, 3);
    const int64_t classes = shape.dims[1], count = shape.dims[2];
    kn_onnx_shaped_input(call, 0, KN_SHAPE(shape.dims[0], count, 4));
    const int64_t asked = kn_onnx_input_int(call, 2, 0), limit = KN_MAX(0, KN_MIN(asked, count));
    suppressor s = {.is_centred = kn_onnx_flag(call, "center_point_box", false),
                    .threshold = (float)kn_onnx_input_float(call, 3, 0)};
    const double least = kn_onnx_input_float(call, 4, -INFINITY);
    const kn_onnx_floats boxes = kn_onnx_input_floats(call, 0),
                         scores = kn_onnx_input_floats(call, 1);
    if (call->error) return kn_onnx_failed(call);
    if (!scores.count || !limit) return kn_zeros(KN_SHAPE(0, 3), KN_ONNX_PLACE(call, KN_I64));
    const int64_t rows = shape.dims[0] * classes;
    candidate *list = kn_onnx_scratch(call, (size_t)count, sizeof *list);
    int64_t(*chosen)[3] = kn_onnx_scratch(call, (size_t)(rows * limit), sizeof *chosen), total = 0;
    if (!list || !chosen || !make_room(call, &s, count)) return kn_onnx_failed(call);
    for (int64_t row = 0; row < rows; row++) {
        const int64_t image = row / classes;
        int64_t listed = 0;
        for (int64_t i = 0; i < count; i++) {
            const double score = scores.items[row * count + i];
            if (score > least) list[listed++] = (candidate){score, i};
        }
        s.corners = boxes.items + 4 * image * count;
        const int64_t kept = suppress(&s, list, listed, limit);
        for (int64_t i = 0; i < kept; i++, total++) {
            chosen[total][0] = image;
            chosen[total][1] = row % classes;
            chosen[total][2] = list[i].index;
        }
    }
    return kn_from_data(chosen, KN_I64, KN_SHAPE(total, 3), KN_ONNX_PLACE(call, KN_I64));
}

const kn_onnx_operator kn_onnx_suppression_operators[] = {
    {"NonMaxSuppression", 10, .run = non_max_suppression, .settings = KN_INPUT(3) | KN_INPUT(4)},
    {0}};
