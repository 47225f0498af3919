/* ONNX's feature extraction for classical machine learning: TF-IDF, and two operators of the
 * ai.onnx.ml domain. */
#include "onnx/run/checked.h"

#define MAX_GRAM 16
#define MAX_SKIP 64

static kn_tensor binarizer(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0);
    return kn_cast(kn_greater_scalar(x, kn_onnx_float(call, "threshold", 0)), kn_tensor_dtype(x));
}

static kn_tensor array_feature_extractor(kn_onnx_call *call) {
    const int rank = kn_onnx_ranked_shape(call, 0, 1, KN_MAX_RANK).rank;
    const kn_tensor y =
        kn_index_select(kn_onnx_input(call, 0), -1, kn_flatten(kn_onnx_input(call, 1), 0, -1));
    return rank == 1 ? kn_unsqueeze(y, 0) : y;
}

/* How often each of `grams` [count, n] occurs in each row of `tokens`, as f32 [rows, count]. */
static kn_tensor occurrences(kn_onnx_call *call, kn_tensor tokens, kn_tensor grams, int64_t n) {
    const int64_t low = kn_onnx_bounded(call, "min_gram_length", 0, 1, MAX_GRAM);
    const int64_t high = kn_onnx_bounded(call, "max_gram_length", 0, low, MAX_GRAM);
    const int64_t skips = kn_onnx_bounded(call, "max_skip_count", -1, 0, MAX_SKIP);
    kn_tensor sum = kn_zeros(KN_SHAPE(kn_tensor_size(tokens, 0), kn_tensor_size(grams, 0)),
                             KN_ONNX_PLACE(call, KN_F32));
    for (int64_t gap = 1; n >= low && n <= high && gap <= (n == 1 ? 1 : skips + 1); gap++) {
        const int64_t starts = kn_tensor_size(tokens, 1) - (n - 1) * gap;
        if (starts < 1) break;
        kn_tensor matches = KN_ABSENT;
        for (int64_t i = 0; i < n; i++) {
            const kn_tensor same = kn_equal(kn_unsqueeze(kn_narrow(tokens, 1, i * gap, starts), 2),
                                            kn_select(grams, 1, i));
            matches = i ? kn_logical_and(matches, same) : same;
        }
        sum = kn_add(sum, kn_sum(kn_cast(matches, KN_F32), KN_AXES(1), NULL));
    }
    return sum;
}

/* The occurrences of every n-gram in the node's pool, in the pool's order. */
static kn_tensor pool_occurrences(kn_onnx_call *call, kn_tensor tokens) {
    const kn_onnx_ints pool = kn_onnx_int_list(call, "pool_int64s");
    const kn_onnx_ints starts = kn_onnx_int_list(call, "ngram_counts");
    if (!pool.count) return kn_onnx_unsupported(call, "a pool that is not of integers");
    const int64_t lengths =
        kn_onnx_within(call, "the length of ngram_counts", (int64_t)starts.count, 1, MAX_GRAM);
    kn_tensor parts[MAX_GRAM];
    for (int64_t n = 1; n <= lengths && !call->error; n++) {
        const int64_t size = (int64_t)pool.count;
        const int64_t start = kn_onnx_within(call, "ngram_counts", starts.items[n - 1], 0, size);
        const int64_t end =
            n < lengths ? kn_onnx_within(call, "ngram_counts", starts.items[n], start, size) : size;
        if ((end - start) % n) return kn_onnx_invalid(call, "ngram_counts cuts an n-gram in two");
        const kn_tensor grams = kn_from_i64(pool.items + start, KN_SHAPE((end - start) / n, n),
                                            KN_ONNX_PLACE(call, KN_I64));
        parts[n - 1] = occurrences(call, tokens, grams, n);
    }
    return call->error ? kn_onnx_failed(call) : kn_cat(parts, (size_t)lengths, 1);
}

static kn_tensor tf_idf_vectorizer(kn_onnx_call *call) {
    enum { TF, IDF, TF_IDF };
    const int mode = KN_ONNX_CHOICE(call, "mode", "TF", "IDF", "TFIDF");
    const bool is_single = kn_onnx_ranked_shape(call, 0, 1, 2).rank == 1;
    const kn_tensor x = kn_onnx_integer_input(call, 0);
    const kn_tensor counts = pool_occurrences(call, is_single ? kn_unsqueeze(x, 0) : x);
    const kn_onnx_ints places = kn_onnx_int_list(call, "ngram_indexes");
    const kn_onnx_floats weights = kn_onnx_float_list(call, "weights");
    if (kn_tensor_status(counts) != KN_OK) return counts;
    if ((int64_t)places.count != kn_tensor_size(counts, 1))
        return kn_onnx_invalid(call, "ngram_indexes does not have an entry for each n-gram");
    int64_t last = 0;
    for (size_t i = 0; i < places.count; i++) {
        const int64_t place =
            kn_onnx_within(call, "ngram_indexes", places.items[i], 0, KN_ONNX_MAX_TABLE);
        last = KN_MAX(last, place);
    }
    const kn_tensor_options *floats = KN_ONNX_PLACE(call, KN_F32);
    kn_tensor y = kn_index_add(
        kn_zeros(KN_SHAPE(kn_tensor_size(counts, 0), last + 1), floats), 1,
        kn_from_i64(places.items, KN_SHAPE((int64_t)places.count), KN_ONNX_PLACE(call, KN_I64)),
        counts);
    if (mode == IDF) y = kn_sign(y);
    if (mode != TF && weights.count) {
        if ((int64_t)weights.count <= last) return kn_onnx_invalid(call, "it has too few weights");
        y = kn_mul(y, kn_from_f64(weights.items, KN_SHAPE(last + 1), floats));
    }
    return is_single ? kn_squeeze(y, 0) : y;
}

const kn_onnx_operator kn_onnx_features_operators[] = {
    {"TfIdfVectorizer", 9, .run = tf_idf_vectorizer,
     .limits = "Strings, n-grams longer than 16, and more than 64 skips."},
    {"ai.onnx.ml.Binarizer", 1, .run = binarizer},
    {"ai.onnx.ml.ArrayFeatureExtractor", 1, .run = array_feature_extractor},
    {0}};
