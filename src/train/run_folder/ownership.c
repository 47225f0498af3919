/* Formats the ledger's lines, and judges each file of a run folder by the ledger and by its
 * content. */
#include "train/run_folder/ownership.h"

#include "train/run_folder/ownership_evidence.h"
#include "weights/formats/safetensors.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

/* Kiln puts a checkpoint's key first; another writer of safetensors may not. */
#define START_BYTES 4096

/* In these forms, # stands for a number. */
#define LOG_LINE_FORM "#-#-#T#:#:#Z "
#define METRICS_LINE_FORM "{\"epoch\": #, \"step\": #, \"phase\": \""

typedef struct inspection {
    const char *folder, *config;
    char *ledger; /* NULL without one. */
    kn_folder_survey *survey;
} inspection;

/* Tells whether the regular file `name`, at `path`, is the run's. */
typedef kn_status (*file_judge)(inspection *work, const char *name, const char *path,
                                kn_ownership *owner);

kn_status kn_refuse_foreign_file(const char *path) {
    return kn_fail(KN_ERROR_STATE,
                   "%s is not as an earlier run in this folder wrote it, so Kiln leaves it alone: "
                   "move it away or choose another folder",
                   path);
}

/* ---- The ledger ---- */

static kn_ledger_line ledger_line(const char *verb, const char *name) {
    kn_ledger_line line;
    snprintf(line.text, sizeof line.text, "%s %s\n", verb, name);
    return line;
}

kn_ledger_line kn_ledger_wrote(const char *name) {
    return ledger_line("wrote", name);
}

kn_ledger_line kn_ledger_deleted(const char *name) {
    return ledger_line("deleted", name);
}

static kn_ledger_line content_line(const char *name, const char *bytes, size_t size) {
    kn_ledger_line line;
    snprintf(line.text, sizeof line.text, "wrote %s %08lx\n", name,
             crc32_z(0, (const unsigned char *)bytes, size));
    return line;
}

kn_ledger_line kn_ledger_wrote_config(const char *text, size_t size) {
    return content_line(KN_CONFIG_FILE, text, size);
}

/* Reads a file as if it were safetensors: the length field and the header. NULL on failure. */
static char *read_header(const char *path, size_t limit, size_t *size) {
    uint64_t length = 0;
    char *start = kn_read_file_start(path, sizeof length, size);
    if (!start) return NULL;
    memcpy(&length, start, *size);
    kn_free(start);
    if (length > KN_MAX_HEADER_BYTES) length = 0;
    return kn_read_file_start(path, sizeof length + KN_MIN(length, limit), size);
}

/* The header holds the checksum of the weights, so it identifies the model even if they are
 * damaged. */
kn_status kn_ledger_wrote_model(const char *path, kn_ledger_line *line) {
    size_t size;
    char *header = read_header(path, KN_MAX_HEADER_BYTES, &size);
    if (!header) return kn_error_status();
    *line = content_line(KN_MODEL_FILE, header, size);
    kn_free(header);
    return KN_OK;
}

static bool ledger_holds(const inspection *work, const char *words) {
    return work->ledger && strstr(work->ledger, words);
}

static bool is_listed(const inspection *work, const char *name) {
    const kn_ledger_line wrote = kn_ledger_wrote(name);
    const char *last = NULL;
    for (const char *at = work->ledger; at && (at = strstr(at, wrote.text)) != NULL; at++)
        last = at;
    return last && !strstr(last, kn_ledger_deleted(name).text);
}

/* ---- The files ---- */

/* A power cut can leave zeros in place of what was appended. NULL on failure. */
static char *read_without_zeros(const char *path, size_t limit) {
    size_t size, kept = 0;
    char *text = kn_read_file_start(path, limit, &size);
    if (!text) return NULL;
    for (size_t i = 0; i < size; i++)
        if (text[i]) text[kept++] = text[i];
    text[kept] = '\0';
    return text;
}

/* The text may end early, as a killed process leaves it. */
static bool starts_like(const char *text, const char *form) {
    for (; *text && *form; form++) {
        if (*form == '#' ? !isdigit((unsigned char)*text) : *text != *form) return false;
        text += *form == '#' ? strspn(text, "0123456789") : 1;
    }
    return true;
}

static kn_ownership own_if(bool is_own) {
    return is_own ? KN_FILE_OWN : KN_FILE_FOREIGN;
}

static kn_status judge_ledger(inspection *work, const char *name, const char *path,
                              kn_ownership *owner) {
    (void)name;
    work->ledger = read_without_zeros(path, SIZE_MAX);
    if (!work->ledger) return kn_error_status();
    *owner = own_if(starts_like(work->ledger, KN_LEDGER_HEADING));
    return KN_OK;
}

static kn_status judge_log(inspection *work, const char *name, const char *path,
                           kn_ownership *owner) {
    const bool listed = is_listed(work, name);
    char *text = read_without_zeros(path, listed ? START_BYTES : SIZE_MAX);
    if (!text) return kn_error_status();
    *owner = own_if(starts_like(text, LOG_LINE_FORM) &&
                    (listed || !*text || strstr(text, KN_LOGGED_START)));
    kn_free(text);
    return KN_OK;
}

static kn_status judge_metrics(inspection *work, const char *name, const char *path,
                               kn_ownership *owner) {
    (void)name;
    char *text = read_without_zeros(path, SIZE_MAX);
    if (!text) return kn_error_status();
    const char *line = text;
    while (*line && starts_like(line, METRICS_LINE_FORM)) {
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    *owner = own_if(!*line);
    work->survey->holds_results |= *text != '\0';
    kn_free(text);
    return KN_OK;
}

static bool is_same_json(const char *text, const char *other) {
    json_t *left = json_loads(text, 0, NULL), *right = json_loads(other, 0, NULL);
    const bool is_same = json_equal(left, right);
    json_decref(left);
    json_decref(right);
    return is_same;
}

static kn_status judge_config(inspection *work, const char *name, const char *path,
                              kn_ownership *owner) {
    (void)name;
    size_t size;
    char *text = kn_read_file_start(path, KN_MAX_HEADER_BYTES, &size);
    if (!text) return kn_error_status();
    bool is_own = ledger_holds(work, kn_ledger_wrote_config(text, size).text);
    kn_status status = KN_OK;
    if (!is_own && !ledger_holds(work, KN_LEDGER_KEPT_CONFIG))
        status = kn_find_config_evidence(work->folder, text, &is_own);
    work->survey->config = own_if(is_own);
    *owner = own_if(is_own || is_same_json(text, work->config));
    kn_free(text);
    return status;
}

static kn_status judge_model(inspection *work, const char *name, const char *path,
                             kn_ownership *owner) {
    kn_ledger_line line;
    KN_TRY(kn_ledger_wrote_model(path, &line));
    *owner = own_if(ledger_holds(work, line.text));
    if (*owner != KN_FILE_OWN) KN_TRY(kn_find_model_evidence(work->folder, owner));
    if (*owner == KN_FILE_PRESUMED_OWN && ledger_holds(work, name)) *owner = KN_FILE_FOREIGN;
    work->survey->model = *owner;
    work->survey->holds_results = true;
    return lstat(path, &work->survey->model_info) == 0 ? KN_OK : kn_file_refused("read", path);
}

kn_status kn_has_checkpoint_header(const char *path, bool *has_header) {
    static const char key[] = "\"" KN_CHECKPOINT_KEY "\"";
    static const size_t limits[] = {START_BYTES, KN_MAX_HEADER_BYTES};
    struct stat info;
    *has_header = false;
    if (lstat(path, &info) != 0 || !S_ISREG(info.st_mode)) return KN_OK;
    for (size_t i = 0; i < KN_COUNT_OF(limits) && !*has_header; i++) {
        size_t size;
        char *header = read_header(path, limits[i], &size);
        if (!header) return kn_error_status();
        *has_header = memmem(header, size, key, strlen(key)) != NULL;
        kn_free(header);
    }
    return KN_OK;
}

/* A file without a checkpoint's header is the run's only if it is blank, or listed and damaged. */
static kn_status judge_checkpoint(inspection *work, const char *name, const char *path,
                                  kn_ownership *owner) {
    bool has_header;
    KN_TRY(kn_has_checkpoint_header(path, &has_header));
    work->survey->holds_results = true;
    *owner = KN_FILE_OWN;
    if (has_header) return KN_OK;
    if (is_listed(work, name)) {
        kn_weights *weights = kn_weights_load(path, NULL);
        if (!weights) return kn_error_status() == KN_ERROR_MEMORY ? KN_ERROR_MEMORY : KN_OK;
        kn_weights_free(weights);
    }
    char *text = read_without_zeros(path, START_BYTES);
    if (!text) return kn_error_status();
    *owner = own_if(!*text);
    kn_free(text);
    return KN_OK;
}

/* A run makes no links, so one is the user's, and so is what it leads to. */
static kn_status inspect(inspection *work, const char *name, file_judge judge) {
    const kn_path path = kn_path_in(work->folder, name);
    struct stat info;
    if (lstat(path.text, &info) != 0) return KN_OK;
    kn_ownership owner = KN_FILE_FOREIGN;
    if (S_ISREG(info.st_mode)) KN_TRY(judge(work, name, path.text, &owner));
    return owner == KN_FILE_FOREIGN ? kn_refuse_foreign_file(path.text) : KN_OK;
}

static kn_status inspect_all(inspection *work, kn_checkpoint_list *checkpoints) {
    KN_TRY(inspect(work, KN_LEDGER_FILE, judge_ledger));
    KN_TRY(inspect(work, KN_LOG_FILE, judge_log));
    KN_TRY(inspect(work, KN_METRICS_FILE, judge_metrics));
    KN_TRY(kn_list_checkpoints(work->folder, checkpoints));
    for (size_t i = 0; i < checkpoints->count; i++)
        KN_TRY(inspect(work, kn_name_checkpoint(checkpoints->items[i]).text, judge_checkpoint));
    KN_TRY(inspect(work, KN_CONFIG_FILE, judge_config));
    return inspect(work, KN_MODEL_FILE, judge_model);
}

kn_status kn_survey_folder(const char *folder, const char *config, kn_folder_survey *survey) {
    *survey = (kn_folder_survey){0};
    inspection work = {.folder = folder, .config = config, .survey = survey};
    kn_checkpoint_list checkpoints = {0};
    const kn_status status = inspect_all(&work, &checkpoints);
    kn_free(checkpoints.items);
    kn_free(work.ledger);
    return status;
}
