/* A run's history of metrics in its checkpoints. Each holds only the recent lines, and refers to
 * metrics.jsonl for the rest, so its size does not grow with the run. It also holds the best
 * earlier line and the state of reduce-on-plateau, so losing that file loses only the curves. */
#include "base/optional.h"
#include "train/checkpoint/format.h"
#include "weights/weights.h"

#include <math.h>
#include <zlib.h>

#define EARLIER_FORMAT "{sI sI so}"
#define PLATEAU_FORMAT "{so sI sI sI sf}"

static kn_status save_plateau(const kn_learner *learner, kn_weights *snapshot) {
    const kn_plateau *state = &learner->plateau_state;
    json_t *best = kn_is_set(state->best) ? json_real(state->best.value) : json_null();
    return kn_write_json_entry(
        snapshot, "plateau",
        json_pack(PLATEAU_FORMAT, "best", best, "bad_scores", (json_int_t)state->bad_scores,
                  "cooldown_left", (json_int_t)state->cooldown_left, "drops",
                  (json_int_t)state->drops, "factor", learner->plateau_factor));
}

kn_status kn_save_history(const kn_learner *learner, kn_weights *snapshot) {
    if (learner->options.plateau) KN_TRY(save_plateau(learner, snapshot));
    const kn_history *history = &learner->history;
    const char *recent = kn_text_string(&history->text) + history->earlier.bytes;
    if (history->earlier.bytes == 0) return kn_weights_set_metadata(snapshot, "history", recent);
    KN_TRY(kn_weights_set_metadata(snapshot, "recent_history", recent));
    const kn_result best = kn_learner_best_among(learner, history->earlier.lines);
    json_t *best_line =
        best.found ? json_incref(json_array_get(history->lines, best.line)) : json_null();
    return kn_write_json_entry(snapshot, "earlier_history",
                               json_pack(EARLIER_FORMAT, "bytes",
                                         (json_int_t)history->earlier.bytes, "crc32",
                                         (json_int_t)history->earlier.checksum, "best", best_line));
}

static kn_status keep_best_alone(kn_learner *learner, const char *path, const json_t *best) {
    kn_learner_note(learner, "%s lacks the run's earlier epochs: of those, only the best is known.",
                    path);
    KN_TRY(kn_set_file_aside(path, "damaged"));
    return json_is_object(best) ? kn_history_add_line(&learner->history, best) : KN_OK;
}

static kn_status restore_earlier_lines(kn_learner *learner, json_t *earlier) {
    json_int_t bytes, checksum;
    json_t *best;
    if (json_unpack(earlier, EARLIER_FORMAT, "bytes", &bytes, "crc32", &checksum, "best", &best))
        return kn_fail(KN_ERROR_FORMAT, "its history is incomplete");
    const kn_path path = kn_run_folder_file(learner->folder, KN_METRICS_FILE);
    if (!kn_name_is_taken(path.text)) return keep_best_alone(learner, path.text, best);
    size_t size;
    char *text = kn_read_file_start(path.text, (size_t)bytes, &size);
    if (!text) return kn_error_status();
    const bool is_whole =
        size == (size_t)bytes && (json_int_t)crc32_z(0, (unsigned char *)text, size) == checksum;
    const kn_status status = is_whole ? kn_history_parse(&learner->history, text)
                                      : keep_best_alone(learner, path.text, best);
    kn_free(text);
    return status;
}

static kn_status restore_lines(kn_learner *learner, const kn_weights *checkpoint) {
    const char *whole = kn_weights_metadata(checkpoint, "history");
    if (whole) return kn_history_parse(&learner->history, whole);
    const char *recent = kn_weights_metadata(checkpoint, "recent_history");
    if (!recent) return kn_fail(KN_ERROR_FORMAT, "it has no history");
    json_t *earlier;
    KN_TRY(kn_read_json_entry(checkpoint, "earlier_history", &earlier));
    const kn_status status = restore_earlier_lines(learner, earlier);
    json_decref(earlier);
    KN_TRY(status);
    return kn_history_parse(&learner->history, recent);
}

static kn_status restore_plateau(kn_learner *learner, json_t *saved) {
    json_t *best;
    json_int_t bad_scores, cooldown_left, drops;
    if (json_unpack(saved, PLATEAU_FORMAT, "best", &best, "bad_scores", &bad_scores,
                    "cooldown_left", &cooldown_left, "drops", &drops, "factor",
                    &learner->plateau_factor) != 0 ||
        KN_MAX(bad_scores, drops) > INT64_MAX / 2)
        return kn_fail(KN_ERROR_FORMAT, "its plateau is incomplete");
    learner->plateau_state = (kn_plateau){
        {json_number_value(best), json_is_number(best)}, bad_scores, cooldown_left, drops};
    return KN_OK;
}

kn_status kn_restore_history(kn_learner *learner, const kn_weights *checkpoint, bool replays) {
    KN_TRY(restore_lines(learner, checkpoint));
    json_t *plateau = NULL;
    if (!replays && learner->options.plateau)
        KN_TRY(kn_read_json_entry(checkpoint, "plateau", &plateau));
    if (!plateau) {
        kn_learner_follow_plateau(learner, 0);
        return KN_OK;
    }
    const kn_status status = restore_plateau(learner, plateau);
    json_decref(plateau);
    return status;
}
