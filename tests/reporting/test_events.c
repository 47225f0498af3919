/* TensorBoard event files: their bytes against TensorBoard's own, resuming, and failed writes. */
#include "base/text.h"
#include "scratch.h"
#include "support/check.h"
#include "train/tensorboard/record.h"

#include <kiln/events.h>

#include <glob.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* "tag@step " for each point of each file, in TensorBoard's order. No file may have a torn end. */
static void check_points(const char *expected) {
    glob_t files;
    assert_int_equal(glob("events/events.out.tfevents.*.kiln", 0, NULL, &files), 0);
    kn_text points = {0};
    for (size_t i = 0; i < files.gl_pathc; i++) {
        FILE *file = fopen(files.gl_pathv[i], "rb");
        kn_event_record record;
        kn_event_point point;
        size_t size = 0;
        for (; kn_event_read(file, &record); size += record.size) {
            if (!kn_event_decode_point(&record, &point)) continue;
            kn_text_append(&points, "%s@%d ", point.tag, (int)point.step);
        }
        assert_int_equal(ftell(file), size);
        fclose(file);
    }
    assert_string_equal(kn_text_string(&points), expected);
    kn_text_free(&points);
    globfree(&files);
}

static off_t first_file(char path[256]) {
    glob_t files;
    struct stat status;
    assert_int_equal(glob("events/*.kiln", 0, NULL, &files), 0);
    snprintf(path, 256, "%s", files.gl_pathv[0]);
    globfree(&files);
    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

static kn_events *resume(const char *folder, int step) {
    return kn_events_open(folder, &(kn_events_options){.resume_step = KN_SET(step)});
}

/* Steps 0 to 9, then from a checkpoint at 5 up to 8, with other values. */
static void write_resumed_run(const char *folder) {
    kn_events *events = kn_events_open(folder, NULL);
    for (int step = 0; step < 10; step++) assert_ok(kn_events_scalar(events, "loss", step, step));
    assert_ok(kn_events_close(events));
    events = resume(folder, 5);
    assert_ok(kn_events_scalar(events,
                               "valid/pr\xc3\xa9"
                               "cision",
                               5, NAN));
    for (int step = 5; step < 9; step++) assert_ok(kn_events_scalar(events, "loss", step, -step));
    assert_ok(kn_events_close(events));
}

static void records_equal_tensorboards(void **state) {
    (void)state;
    kn_event_record ours[3], theirs;
    kn_event_point longest = {.step = INT64_C(1) << 40};
    memset(longest.tag, 'x', KN_EVENT_MAX_TAG);
    kn_event_encode_version(&ours[0], 1.5);
    kn_event_encode_point(&ours[1], 2.5, &(kn_event_point){"train/loss", 1}, 0.25F);
    kn_event_encode_point(&ours[2], 2.5, &longest, -3);
    FILE *file = fopen(KILN_TEST_DATA "/reporting/fixtures/tensorboard.events", "rb");
    assert_non_null(file);
    for (int i = 0; i < 3; i++) {
        assert_true(kn_event_read(file, &theirs));
        assert_int_equal(ours[i].size, theirs.size);
        assert_memory_equal(ours[i].bytes, theirs.bytes, theirs.size);
    }
    fclose(file);
}

static void a_resumed_run_has_each_point_once(void **state) {
    (void)state;
    write_resumed_run("events");
    check_points("loss@0 loss@1 loss@2 loss@3 loss@4 loss@5 valid/pr\xc3\xa9"
                 "cision@5 "
                 "loss@6 loss@7 loss@8 ");
    assert_ok(kn_events_close(kn_events_open("events", NULL)));
    assert_ok(kn_events_close(resume("events", 1)));
    check_points("loss@0 loss@1 ");

    write_text("events/events.out.tfevents.1.host", "another program's");
    assert_ok(kn_events_close(resume("events", -1)));
    check_points("");
    assert_int_equal(access("events/events.out.tfevents.1.host", F_OK), 0);
}

static void resuming_drops_a_torn_record(void **state) {
    (void)state;
    kn_events *events = resume("events", -1);
    for (int step = 1; step <= 3; step++) assert_ok(kn_events_scalar(events, "a", step, 0));
    assert_ok(kn_events_close(events));
    char path[256];
    const off_t size = first_file(path);
    assert_int_equal(truncate(path, size - 5), 0);
    events = resume("events", 3);
    assert_ok(kn_events_scalar(events, "a", 3, 0));
    check_points("a@1 a@2 a@3 ");
    assert_ok(kn_events_close(events));
}

static void a_failed_write_keeps_the_earlier_points(void **state) {
    (void)state;
    kn_events *events = kn_events_open("events", NULL);
    assert_ok(kn_events_scalar(events, "a", 1, 0));
    char path[256];
    struct rlimit original;
    getrlimit(RLIMIT_FSIZE, &original);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)first_file(path) + 10, original.rlim_max});
    const kn_status status = kn_events_scalar(events, "a", 2, 0);
    setrlimit(RLIMIT_FSIZE, &original);
    assert_fails(status, KN_ERROR_IO, "File too large");
    check_points("a@1 ");
    assert_ok(kn_events_scalar(events, "a", 3, 0));
    check_points("a@1 a@3 ");
    assert_ok(kn_events_close(events));
}

static void bad_arguments_are_refused(void **state) {
    (void)state;
    assert_null(kn_events_open("no/such/folder", NULL));
    assert_fails(kn_error_status(), KN_ERROR_IO, "no/such/folder: No such");
    assert_null(resume("events", -2));
    assert_fails(kn_events_scalar(NULL, "a", 0, 0), KN_ERROR_ARGUMENT, "NULL");
    kn_events *events = kn_events_open("events", NULL);
    char long_tag[KN_EVENT_MAX_TAG + 2] = "";
    memset(long_tag, 'x', KN_EVENT_MAX_TAG + 1);
    assert_fails(kn_events_scalar(events, long_tag, 0, 0), KN_ERROR_ARGUMENT, "1 to 255 bytes");
    assert_fails(kn_events_scalar(events, "\xff", 0, 0), KN_ERROR_ARGUMENT, "UTF-8");
    assert_fails(kn_events_scalar(events, "a", -1, 0), KN_ERROR_ARGUMENT, "negative");
    assert_ok(kn_events_close(events));
    check_points("");
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], "--write") == 0) {
        write_resumed_run(argv[2]);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_equal_tensorboards),
        scratch_test(a_resumed_run_has_each_point_once),
        scratch_test(resuming_drops_a_torn_record),
        scratch_test(a_failed_write_keeps_the_earlier_points),
        scratch_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
