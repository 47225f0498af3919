/* The dashboard without a terminal: plain lines, curves, time left, and drawing at every size. */
#include "base/memory.h"
#include "support/check.h"
#include "train/dashboard/view.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void plain_lines_are_few_and_clean(void **state) {
    (void)state;
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    kn_dashboard *dashboard =
        kn_dashboard_open(&(kn_dashboard_options){.stream = stream, .interval = 1000});
    assert_false(kn_dashboard_is_interactive(dashboard));
    int due = 0;
    for (int batch = 1; batch <= 500; batch++) {
        due += kn_dashboard_is_due(dashboard);
        assert_ok(kn_dashboard_record(dashboard, "lo\033ss", KN_PHASE_TRAIN, 0, 1.0 / batch));
        kn_dashboard_progress(dashboard, &(kn_progress){KN_PHASE_TRAIN, 1, 0, batch, 500});
    }
    kn_dashboard_note(dashboard, "a\033[1m\xc2\x9b%s\n", "b");
    kn_dashboard_close(dashboard);
    fclose(stream);
    assert_int_equal(due, 1);
    assert_string_equal(text, "epoch 1  train 1/500  lo ss 1.0000\n"
                              "epoch 1  train 500/500  lo ss 0.0020\na [1m  b \n");
    free(text);
}

static void off_prints_nothing(void **state) {
    (void)state;
    FILE *stream = tmpfile();
    kn_dashboard *dashboards[] = {NULL, kn_dashboard_open(&(kn_dashboard_options){
                                            .stream = stream, .mode = KN_DASHBOARD_OFF})};
    for (size_t i = 0; i < KN_COUNT_OF(dashboards); i++) {
        assert_false(kn_dashboard_is_due(dashboards[i]) || kn_dashboard_wants_stop(dashboards[i]));
        assert_ok(kn_dashboard_record(dashboards[i], "loss", KN_PHASE_TRAIN, 0, 0));
        kn_dashboard_progress(dashboards[i], &(kn_progress){KN_PHASE_TRAIN, 1, 1, 1, 1});
        kn_dashboard_note(dashboards[i], "note");
        kn_dashboard_close(dashboards[i]);
    }
    assert_int_equal(ftell(stream), 0);
    fclose(stream);
}

static void bad_arguments_are_refused(void **state) {
    (void)state;
    assert_null(kn_dashboard_open(&(kn_dashboard_options){.interval = NAN}));
    kn_dashboard *dashboard =
        kn_dashboard_open(&(kn_dashboard_options){.mode = KN_DASHBOARD_PLAIN});
    assert_fails(kn_dashboard_record(dashboard, "a", (kn_phase)3, 0, 0), KN_ERROR_ARGUMENT,
                 "phase");
    for (int i = 0; i < KN_MAX_SERIES; i++) {
        assert_ok(
            kn_dashboard_record(dashboard, kn_word_of_count(i, 0).text, KN_PHASE_TRAIN, 0, 0));
    }
    assert_fails(kn_dashboard_record(dashboard, "more", KN_PHASE_TRAIN, 0, 0), KN_ERROR_ARGUMENT,
                 "64 metrics");
    kn_dashboard_close(dashboard);
}

static void a_long_curve_keeps_its_shape(void **state) {
    (void)state;
    kn_dashboard_state *run = kn_alloc(1, sizeof *run);
    for (int i = 0; i < 100000; i++) {
        assert_ok(kn_dashboard_state_record(run, "line", KN_PHASE_TRAIN, i, 3.0 * i));
    }
    assert_ok(kn_dashboard_state_record(run, "line", KN_PHASE_TRAIN, 1e5, NAN));
    const kn_curve *curve = &run->series[0]->curves[KN_PHASE_TRAIN];
    assert_true(isnan(curve->value));
    assert_int_equal(curve->count, 100000 / 256 + 1);
    for (size_t i = 0; i + 1 < curve->count; i++) {
        assert_close(curve->points[i].x, 256.0 * (double)i + 127.5, 1e-9);
        assert_close(curve->points[i].y, 3 * curve->points[i].x, 1e-9);
    }
    kn_dashboard_state_free(run);
    kn_free(run);
}

static void time_left_counts_validation_but_not_pauses(void **state) {
    (void)state;
    kn_dashboard_state *run = kn_alloc(1, sizeof *run);
    assert_true(isnan(kn_dashboard_seconds_left(run)));
    double now = 0;
    for (int batch = 1; batch <= 100; batch++) {
        kn_dashboard_state_advance(run, &(kn_progress){KN_PHASE_TRAIN, 1, 3, batch, 100},
                                   now += 0.1);
    }
    for (int batch = 1; batch <= 20; batch++) {
        kn_dashboard_state_advance(run, &(kn_progress){KN_PHASE_VALID, 1, 3, batch, 20},
                                   now += 0.05);
    }
    kn_dashboard_state_advance(run, &(kn_progress){KN_PHASE_TRAIN, 2, 3, 50, 100}, now += 5);
    assert_close(kn_dashboard_seconds_left(run), 5 + 1 + 11, 1e-9);
    assert_close(kn_dashboard_share_done(run), 0.5, 1e-9);
    kn_dashboard_state_advance(run, &(kn_progress){KN_PHASE_TRAIN, 2, 3, 51, 100}, now + 3600);
    assert_true(kn_dashboard_seconds_left(run) < 25);
    assert_string_equal(kn_word_of_duration(3725).text, "1:02:05");
    kn_free(run);
}

static bool screen_shows(const char *text) {
    char line[256];
    for (int row = 0; row < getmaxy(stdscr); row++) {
        if (mvinnstr(row, 0, line, sizeof line - 1) != ERR && strstr(line, text)) return true;
    }
    return false;
}

static void any_values_draw_at_any_size(void **state) {
    (void)state;
    FILE *stream = tmpfile();
    SCREEN *screen = newterm("xterm", stream, stream);
    assert_non_null(screen);
    kn_dashboard_state *run = kn_alloc(1, sizeof *run);
    for (int i = 0; i < 50; i++) {
        kn_dashboard_state_record(run, "loss", KN_PHASE_TRAIN, i / 10.0, 0.125);
        kn_dashboard_state_record(run, "huge", KN_PHASE_VALID, i % 2 * -DBL_MAX,
                                  i % 3 ? DBL_MAX : -DBL_MAX);
        kn_dashboard_state_record(run, "nan\xff", KN_PHASE_TEST, i, NAN);
    }
    run->note_count = 1000;
    kn_dashboard_state_advance(run, &(kn_progress){KN_PHASE_TRAIN, 2, 3, 4, 5}, 0);
    for (int rows = 1; rows <= 26; rows++) {
        for (int columns = 1; columns <= 110; columns += 1 + columns / 8) {
            resize_term(rows, columns);
            for (size_t i = 0; i < run->series_count; i++) {
                kn_view_draw(run, false);
                if (i == 0 && columns >= 20) assert_true(screen_shows("epoch 2/3"));
                if (i == 0 && columns >= 20 && rows >= 2) assert_true(screen_shows("0.1250"));
                if (i == 0 && columns >= 30 && rows >= 18) assert_true(screen_shows("*****"));
                kn_view_press(run, 'j');
            }
        }
    }
    assert_false(screen_shows("log"));
    for (int i = 0; i <= 4; i++) {
        kn_dashboard_state_record(run, "falling", KN_PHASE_TRAIN, i, pow(10, 2 - i));
    }
    kn_view_press(run, 'k');
    kn_view_draw(run, false);
    assert_true(screen_shows("log +--") && screen_shows("100.00 +*") && screen_shows("0.0100 +"));
    endwin();
    delscreen(screen);
    fclose(stream);
    kn_dashboard_state_free(run);
    kn_free(run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_lines_are_few_and_clean),
        cmocka_unit_test(off_prints_nothing),
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(a_long_curve_keeps_its_shape),
        cmocka_unit_test(time_left_counts_validation_but_not_pauses),
        cmocka_unit_test(any_values_draw_at_any_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
