/* Learning-rate schedules. A schedule is a plain value that maps the number of updates made so far
 * to a factor on the base rate. It has no state, so the update count alone resumes it. */
#ifndef KILN_SCHEDULE_H
#define KILN_SCHEDULE_H

#include <kiln/base.h>

KN_BEGIN_DECLS

/** The curve of a schedule. `t` counts the updates since the warm-up ended. */
typedef enum kn_schedule_kind {
    KN_SCHEDULE_CONSTANT = 0,    /**< 1. */
    KN_SCHEDULE_LINEAR = 1,      /**< A straight line from 1 to `final_factor`. */
    KN_SCHEDULE_EXPONENTIAL = 2, /**< gamma ^ t. */
    KN_SCHEDULE_STEP = 3,        /**< gamma ^ floor(t / step_size). */
    KN_SCHEDULE_COSINE = 4,      /**< Half a cosine wave from 1 to `final_factor`. */
    KN_SCHEDULE_CUSTOM = 5       /**< function(user, t). */
} kn_schedule_kind;

/** A schedule; a zeroed one is constant. Fields that its kind does not use are ignored. */
typedef struct kn_schedule {
    kn_schedule_kind kind;
    /** Update i of the first `warmup_updates` has the factor (i + 1) / warmup_updates. */
    int64_t warmup_updates;
    /** Linear and cosine: the update count, warm-up included, from which the factor stays at
     *  `final_factor`. A learner takes 0 as the length of its run. */
    int64_t total_updates;
    double final_factor; /**< Linear and cosine. Default 0. */
    double gamma;        /**< Exponential, where it is required, and step. Default 0.1. */
    int64_t step_size;   /**< Step: updates between two drops. Required. */
    /** Custom: a factor of 0 or more that depends on `t` alone. */
    double (*function)(void *user, int64_t t);
    void *user;
} kn_schedule;

/** The factor on the base rate after `updates` updates, 0 or more; 1 for NULL. A schedule that
 *  makes no sense gives NaN, which kn_optimizer_set_learning_rate refuses, and the error message
 *  names the field. */
KN_API double kn_schedule_factor(const kn_schedule *schedule, int64_t updates);

KN_END_DECLS

#endif
