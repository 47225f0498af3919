/* Describes, as JSON, what determines the course of a run: its data, optimizer, schedule and
 * monitored metric. Checkpoints store the keys and error messages show them, so they are readable
 * phrases and must never change. */
#include "base/optional.h"
#include "data/dataset.h"
#include "optim/optimizer.h"
#include "train/checkpoint/data_digest.h"
#include "train/checkpoint/format.h"
#include "weights/weights.h"

#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

/* Enough to tell settings apart, and few enough to print 0.1 as that. */
#define SETUP_DIGITS 15

#define SAMPLES_SECTION "items in the checksums"
#define PREFIX_CAPACITY 400

typedef struct setup_text {
    json_t *sections;
    const char *section; /* Where entries go, with `prefix` before their names. */
    char prefix[PREFIX_CAPACITY];
    bool failed;
} setup_text;

static void begin(setup_text *setup, const char *section, const char *prefix) {
    setup->section = section;
    snprintf(setup->prefix, sizeof setup->prefix, "%s", prefix);
}

static void put(setup_text *setup, const char *name, json_t *value) {
    char key[PREFIX_CAPACITY + 64];
    snprintf(key, sizeof key, "%s%s", setup->prefix, name);
    if (!json_object_get(setup->sections, setup->section))
        json_object_set_new(setup->sections, setup->section, json_object());
    json_t *section = json_object_get(setup->sections, setup->section);
    setup->failed |= json_object_set_new(section, key, value) != 0;
}

static void put_number(setup_text *setup, const char *name, double value) {
    if (!isfinite(value))
        put(setup, name, json_null());
    else if (value == floor(value) && fabs(value) <= 0x1p53)
        put(setup, name, json_integer((json_int_t)value));
    else
        put(setup, name, json_real(value));
}

static void put_checksum(setup_text *setup, const char *name, unsigned long checksum) {
    put(setup, name, json_sprintf("crc32:%08lx", checksum));
}

/* ---- The data ---- */

static kn_status describe_items(setup_text *setup, const char *name, const kn_loader *loader,
                                uint64_t seed, const json_t *saved) {
    const kn_dataset *dataset = kn_loader_dataset(loader);
    const json_t *covered = json_object_get(json_object_get(saved, SAMPLES_SECTION), name);
    kn_data_digest digest;
    KN_TRY(kn_digest_data(dataset, seed, json_integer_value(covered), &digest));
    begin(setup, KN_SETUP_DATA, name);
    put_number(setup, " of length", (double)dataset->length);
    if (digest.items > 0) put_checksum(setup, " with checksum", digest.checksum);
    begin(setup, SAMPLES_SECTION, "");
    put_number(setup, name, (double)digest.items);
    return KN_OK;
}

static kn_status describe_data(setup_text *setup, const kn_learner *learner, const json_t *saved) {
    const kn_loader *train = learner->agreed.loaders[0], *valid = learner->agreed.loaders[1];
    const kn_sampler *sampler = kn_loader_sampler(train);
    begin(setup, KN_SETUP_BATCHES, "");
    put_number(setup, "batch size", (double)KN_MIN(kn_loader_batch_size(train), learner->items));
    begin(setup, KN_SETUP_DATA, "");
    put(setup, "shuffle", json_boolean(sampler->shuffle));
    if (sampler->shuffle || sampler->cumulative)
        put(setup, "shuffle seed", json_sprintf("%" PRIu64, sampler->seed));
    put(setup, "sampling weights", json_boolean(sampler->cumulative));
    if (sampler->cumulative)
        put_checksum(setup, "sampling weights with checksum",
                     crc32_z(0, (const unsigned char *)sampler->cumulative,
                             (size_t)sampler->length * sizeof *sampler->cumulative));
    put(setup, "validation", json_boolean(valid));
    /* Without a shuffle the seed matters only to transforms, and so shows in the checksum. */
    KN_TRY(describe_items(setup, "training data", train, sampler->seed, saved));
    return valid ? describe_items(setup, "validation data", valid, 0, saved) : KN_OK;
}

/* ---- The optimizer ---- */

static void describe_rules(setup_text *setup, const kn_optimizer *optimizer) {
    kn_text rules = {0};
    for (size_t i = 0; i < optimizer->groups.count; i++)
        kn_text_append(&rules, "%s%s", i ? ", " : "", optimizer->groups.items[i].composite->name);
    setup->failed |= rules.failed;
    begin(setup, KN_SETUP_OPTIMIZER, "");
    put(setup, "optimizer", json_string(kn_text_string(&rules)));
    kn_text_free(&rules);
    unsigned long checksum = 0;
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const char *name = optimizer->parameters.items[i].name;
        checksum = crc32_z(checksum, (const unsigned char *)name, strlen(name) + 1);
    }
    put(setup, "an optimizer of",
        json_sprintf("%zu parameters, crc32:%08lx", optimizer->parameters.count, checksum));
}

static void describe_group(setup_text *setup, const kn_optimizer *optimizer, size_t group) {
    const kn_update_rule *rule = &optimizer->groups.items[group];
    char prefix[48] = "optimizer ";
    if (optimizer->groups.count > 1) snprintf(prefix, sizeof prefix, "optimizer group %zu ", group);
    begin(setup, KN_SETUP_UPDATE, prefix);
    if (optimizer->groups.count > 1) put_number(setup, "learning_rate", rule->learning_rate);
    for (int i = 0; i < rule->setting_count; i++)
        if (rule->setting_names[i]) put_number(setup, rule->setting_names[i], rule->settings[i]);
    put_number(setup, "initial_sum", rule->initial_moment);
    kn_text moments = {0};
    for (int i = 0; i < rule->moment_count; i++)
        kn_text_append(&moments, "%s%s", i ? ", " : "", rule->moment_names[i]);
    setup->failed |= moments.failed;
    put(setup, "moments", json_string(kn_text_string(&moments)));
    kn_text_free(&moments);
}

static void describe_optimizer(setup_text *setup, const kn_optimizer *optimizer) {
    describe_rules(setup, optimizer);
    for (size_t i = 0; i < optimizer->groups.count; i++) describe_group(setup, optimizer, i);
    begin(setup, KN_SETUP_UPDATE, "");
    put_number(setup, "clip max_value", optimizer->clipping.max_value);
    put_number(setup, "clip max_norm", optimizer->clipping.max_norm);
    put(setup, "loss scaling", json_boolean(!kn_is_absent(optimizer->loss_scale)));
    put_number(setup, "loss scaling growth_factor", optimizer->scaling.growth_factor);
    put_number(setup, "loss scaling backoff_factor", optimizer->scaling.backoff_factor);
    put_number(setup, "loss scaling growth_interval", optimizer->scaling.growth_interval);
    put(setup, "averaging", json_boolean(kn_optimizer_averages(optimizer)));
    put_number(setup, "averaging decay", kn_value_or(optimizer->averaging.decay, NAN));
    put_number(setup, "averaging start", optimizer->averaging.start);
}

/* ---- The schedule ---- */

/* A custom schedule is identified by its factors at updates 0, 1, 2, 3, 4, 6, 9, 13 and so on. They
 * are rounded to f32, so that another maths library gives the same. */
static void describe_function(setup_text *setup, const kn_schedule *schedule, int64_t length) {
    for (int64_t t = 0; t < KN_MIN(length, INT64_MAX / 2); t += KN_MAX(t / 2, 1)) {
        char name[48];
        snprintf(name, sizeof name, "function at %" PRId64 " giving", t);
        put_number(setup, name, (float)schedule->function(schedule->user, t));
    }
}

/* Lists only the fields that its kind uses. `length` is the most updates that the run takes from
 * it. */
static void describe_schedule(setup_text *setup, const kn_schedule *schedule, const char *prefix,
                              int64_t length) {
    static const char *const kinds[] = {
        [KN_SCHEDULE_CONSTANT] = "constant",
        [KN_SCHEDULE_LINEAR] = "linear",
        [KN_SCHEDULE_EXPONENTIAL] = "exponential",
        [KN_SCHEDULE_STEP] = "step",
        [KN_SCHEDULE_COSINE] = "cosine",
        [KN_SCHEDULE_CUSTOM] = "custom",
        [KN_SCHEDULE_NOAM] = "Noam",
        [KN_SCHEDULE_ONE_CYCLE] = "one cycle",
        [KN_SCHEDULE_SEQUENCE] = "sequence",
        [KN_SCHEDULE_PRODUCT] = "product",
    };
    const kn_schedule_kind kind = schedule->kind;
    const bool has_parts = kind == KN_SCHEDULE_SEQUENCE || kind == KN_SCHEDULE_PRODUCT;
    const bool has_ends =
        kind == KN_SCHEDULE_LINEAR || kind == KN_SCHEDULE_COSINE || kind == KN_SCHEDULE_ONE_CYCLE;
    begin(setup, KN_SETUP_SCHEDULE, prefix);
    put(setup, "kind", json_string(kinds[kind]));
    put_number(setup, "warmup_updates", (double)schedule->warmup_updates);
    if (has_ends || has_parts) put_number(setup, "total_updates", (double)schedule->total_updates);
    if (has_ends) put_number(setup, "final_factor", schedule->final_factor);
    if (has_ends || kind == KN_SCHEDULE_CONSTANT)
        put_number(setup, "initial_factor",
                   kn_value_or(schedule->initial_factor, kind == KN_SCHEDULE_ONE_CYCLE ? NAN : 1));
    if (kind == KN_SCHEDULE_EXPONENTIAL || kind == KN_SCHEDULE_STEP)
        put_number(setup, "gamma", schedule->gamma);
    if (kind == KN_SCHEDULE_STEP) put_number(setup, "step_size", (double)schedule->step_size);
    if (kind == KN_SCHEDULE_ONE_CYCLE) put_number(setup, "rise_fraction", schedule->rise_fraction);
    if (kind == KN_SCHEDULE_NOAM) put_number(setup, "model_width", (double)schedule->model_width);
    length -= KN_MIN(schedule->warmup_updates, length);
    if (kind == KN_SCHEDULE_CUSTOM) describe_function(setup, schedule, length);
    if (!has_parts) return;

    put_number(setup, "part_count", (double)schedule->part_count);
    for (size_t i = 0; i < schedule->part_count; i++) {
        const kn_schedule *part = &schedule->parts[i];
        const bool ends = kind == KN_SCHEDULE_SEQUENCE && i + 1 < schedule->part_count;
        const int64_t own_length = ends ? KN_MIN(part->total_updates, length) : length;
        char inner[PREFIX_CAPACITY];
        snprintf(inner, sizeof inner, "%spart %zu ", prefix, i);
        describe_schedule(setup, part, inner, own_length);
        begin(setup, KN_SETUP_SCHEDULE, inner);
        if (!ends) continue;
        put_number(setup, "total_updates", (double)part->total_updates);
        length -= own_length;
    }
}

static void describe_monitor(setup_text *setup, const kn_learner_options *options) {
    begin(setup, KN_SETUP_MONITOR, "");
    put(setup, "monitor", json_string_nocheck(options->monitor));
    put_number(setup, "min_delta", options->min_delta);
    put(setup, "plateau", json_boolean(options->plateau));
    const kn_plateau_options *plateau = options->plateau;
    if (!plateau) return;
    put_number(setup, "plateau gamma", plateau->gamma);
    put_number(setup, "plateau patience", kn_value_or(plateau->patience, NAN));
    put_number(setup, "plateau threshold", kn_value_or(plateau->threshold, NAN));
    put(setup, "plateau absolute", json_boolean(plateau->absolute));
    put_number(setup, "plateau cooldown", (double)plateau->cooldown);
    put_number(setup, "plateau min_factor", plateau->min_factor);
}

kn_status kn_describe_setup(kn_learner *learner, const json_t *saved) {
    const kn_learner_options *options = &learner->options;
    setup_text setup = {.sections = json_object()};
    kn_status status = describe_data(&setup, learner, saved);
    describe_optimizer(&setup, learner->optimizer);
    describe_schedule(&setup, &options->schedule, "schedule ", kn_learner_run_length(learner));
    describe_monitor(&setup, options);
    setup.failed |= json_object_set_new(setup.sections, "epochs", json_integer(options->epochs));
    char *text =
        setup.failed ? NULL : json_dumps(setup.sections, JSON_REAL_PRECISION(SETUP_DIGITS));
    json_decref(setup.sections);
    kn_free(learner->setup);
    learner->setup = text ? kn_copy_string(text) : NULL;
    free(text);
    return status == KN_OK && !learner->setup ? kn_json_out_of_memory() : status;
}
