/* Lowers the learning rate when a score stops improving, as PyTorch's ReduceLROnPlateau. */
#include "base/optional.h"
#include "optim/rule.h"

/* Unlike PyTorch's, a relative threshold scales the best score's magnitude, so that it demands a
 * gain for negative scores too. */
static bool is_better(const kn_plateau *plateau, double score, const kn_plateau_options *options) {
    if (!kn_is_set(plateau->best)) return isfinite(score);
    const double best = plateau->best.value, threshold = kn_value_or(options->threshold, 1e-4);
    const double gain = options->maximize ? score - best : best - score;
    return gain > (options->absolute ? threshold : threshold * fabs(best));
}

double kn_plateau_update(kn_plateau *plateau, double score, const kn_plateau_options *options) {
    const kn_plateau_options chosen = options ? *options : (kn_plateau_options){0};
    const double gamma = kn_nonzero_or(chosen.gamma, 0.1);
    const double patience = kn_value_or(chosen.patience, 10);
    if (!plateau) kn_fail(KN_ERROR_ARGUMENT, "%s: the state is NULL", __func__);
    if (!plateau || !kn_check_option("plateau", "gamma", gamma, 1) ||
        !kn_check_option("plateau", "patience", patience, INFINITY) ||
        !kn_check_option("plateau", "threshold", kn_value_or(chosen.threshold, 0), INFINITY) ||
        !kn_check_option("plateau", "cooldown", (double)chosen.cooldown, INFINITY) ||
        !kn_check_option("plateau", "min_factor", chosen.min_factor, 1))
        return NAN;

    plateau->bad_scores++;
    if (is_better(plateau, score, &chosen)) {
        plateau->best = KN_SET(score);
        plateau->bad_scores = 0;
    }
    if (plateau->cooldown_left > 0) {
        plateau->cooldown_left--;
        plateau->bad_scores = 0;
    }
    if ((double)plateau->bad_scores > patience) {
        plateau->drops++;
        plateau->cooldown_left = chosen.cooldown;
        plateau->bad_scores = 0;
    }
    return fmax(pow(gamma, (double)plateau->drops), chosen.min_factor);
}
