/* Work on groups whose sizes only the device knows, at fixed shapes. Each group is cut into tiles
 * of one height, the last of them padded, so that no tile has rows of two groups. */
#include "ops/composed.h"
#include "ops/index/indexing.h"
#include "ops/linalg/grouped.h"

#include <math.h>

/* Each tile takes a copy of its weights, which costs about as much as multiplying so many rows. */
#define ROWS_PER_WEIGHT_COPY 256
#define SUMMED_TILE_HEIGHT 64

typedef struct group_tiles {
    int64_t count, height;
    kn_tensor starts, first_tiles; /* of each group */
    kn_tensor groups;              /* of each tile */
    kn_tensor rows, is_real;       /* [count, height] */
} group_tiles;

kn_tensor kn_groups_of_positions(int64_t count, kn_tensor ends) {
    if (kn_tensor_status(ends) != KN_OK) return ends;
    const kn_tensor positions = kn_positions(kn_tensor_device(ends).id, 2, 0, count);
    const kn_tensor earlier = kn_narrow(ends, 0, 0, kn_tensor_count(ends) - 1);
    return kn_cast(kn_sum(kn_less_equal(earlier, positions), KN_AXES(1), NULL), KN_I32);
}

static group_tiles cut_into_tiles(kn_tensor ends, int64_t rows, int64_t height) {
    const int64_t most_padding = KN_MIN(kn_tensor_count(ends), rows) * (height - 1);
    const int device = kn_tensor_device(ends).id;
    group_tiles tiles = {.count = (rows + most_padding) / height,
                         .height = height,
                         .starts = kn_pad(ends, 0, 1, -1, NULL)};
    const kn_tensor counts =
        kn_floor_divide(kn_add_scalar(kn_sub(ends, tiles.starts), (double)(height - 1)),
                        kn_number_like(ends, (double)height));
    const kn_tensor tile_ends = kn_cast(kn_cumsum(counts, 0), KN_I32);
    tiles.first_tiles = kn_sub(tile_ends, counts);
    tiles.groups = kn_groups_of_positions(tiles.count, tile_ends);
    const kn_tensor places = kn_sub(kn_positions(device, 1, 0, tiles.count),
                                    kn_rows_at(tiles.first_tiles, tiles.groups));
    const kn_tensor first_rows =
        kn_add(kn_rows_at(tiles.starts, tiles.groups), kn_mul_scalar(places, (double)height));
    tiles.rows = kn_add(kn_unsqueeze(first_rows, 1), kn_positions(device, 2, 1, height));
    tiles.is_real = kn_less(tiles.rows, kn_unsqueeze(kn_rows_at(ends, tiles.groups), 1));
    return tiles;
}

/* Low tiles waste less on padding and more on copies of the weights; this height balances the two.
 */
static group_tiles tiles_for_matmul(kn_tensor ends, int64_t rows) {
    const int64_t mean = kn_ceil_div(rows, kn_tensor_count(ends));
    const int64_t height = KN_MIN(mean, (int64_t)sqrt((double)mean * ROWS_PER_WEIGHT_COPY));
    return cut_into_tiles(ends, rows, height < 32 ? height : kn_ceil_div(height, 8) * 8);
}

/* [tiles, height, width], with some other row for padding. */
static kn_tensor tiled(kn_tensor x, const group_tiles *tiles) {
    const kn_shape shape = KN_SHAPE(tiles->count, tiles->height, kn_tensor_size(x, 1));
    return kn_reshape(kn_rows_at(x, kn_flatten(tiles->rows, 0, 1)), shape);
}

static kn_tensor tiled_with_zeros(kn_tensor x, const group_tiles *tiles) {
    return kn_where(kn_unsqueeze(tiles->is_real, 2), tiled(x, tiles), kn_number_like(x, 0));
}

/* Adds up the results [tiles, ...] of each group's tiles. */
static kn_tensor sum_by_group(kn_tensor results, const group_tiles *tiles) {
    if (kn_tensor_status(results) != KN_OK) return results;
    kn_shape shape = kn_tensor_shape(results);
    shape.dims[0] = kn_tensor_count(tiles->starts);
    const kn_tensor zeros = kn_expand(kn_number_like(results, 0), shape);
    return kn_scatter_add_unchecked(zeros, 0, kn_lanes_of_list(tiles->groups, shape, 0), results);
}

kn_tensor kn_tiled_grouped_matmul(kn_tensor x, kn_tensor w, bool transposes_w, kn_tensor ends) {
    const int64_t rows = kn_tensor_size(x, 0), columns = kn_tensor_size(w, transposes_w ? 1 : 2);
    if (kn_tensor_count(x) == 0) return kn_expand(kn_number_like(x, 0), KN_SHAPE(rows, columns));
    const group_tiles tiles = tiles_for_matmul(ends, rows);
    const kn_tensor products =
        kn_product(tiled(x, &tiles), kn_rows_at(w, tiles.groups), false, transposes_w);
    const kn_tensor shifts =
        kn_sub(kn_mul_scalar(tiles.first_tiles, (double)tiles.height), tiles.starts);
    const kn_tensor places = kn_add(kn_positions(kn_tensor_device(x).id, 1, 0, rows),
                                    kn_rows_at(shifts, kn_groups_of_positions(rows, ends)));
    return kn_rows_at(kn_flatten(products, 0, 1), places);
}

kn_tensor kn_tiled_outer_products(kn_tensor a, kn_tensor b, kn_tensor ends) {
    if (kn_tensor_count(a) == 0 || kn_tensor_count(b) == 0) {
        return kn_expand(kn_number_like(a, 0), KN_SHAPE(kn_tensor_count(ends), kn_tensor_size(a, 1),
                                                        kn_tensor_size(b, 1)));
    }
    const group_tiles tiles = tiles_for_matmul(ends, kn_tensor_size(a, 0));
    /* Both are padded with zeros, since 0 times another group's infinity would be NaN. */
    return sum_by_group(
        kn_product(tiled_with_zeros(a, &tiles), tiled_with_zeros(b, &tiles), true, false), &tiles);
}

kn_tensor kn_group_sums(kn_tensor x, kn_tensor ends) {
    if (kn_tensor_status(x) != KN_OK) return x;
    const int64_t rows = kn_tensor_size(x, 0), groups = kn_tensor_count(ends);
    if (kn_tensor_count(x) == 0)
        return kn_expand(kn_number_like(x, 0), KN_SHAPE(groups, kn_tensor_size(x, 1)));
    const group_tiles tiles =
        cut_into_tiles(ends, rows, KN_MIN(kn_ceil_div(rows, groups), SUMMED_TILE_HEIGHT));
    const kn_tensor sums =
        kn_sum(kn_in_compute_type(tiled_with_zeros(x, &tiles)), KN_AXES(1), NULL);
    return kn_cast_like(sum_by_group(sums, &tiles), x);
}
