/* The ncurses session and its drawing thread, which also reads keys, follows resizes and handles
 * Ctrl-Z. rescue.c covers the exits on which ncurses cannot be called. */
#include "train/dashboard/terminal.h"

#include "base/memory.h"
#include "train/dashboard/rescue.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>

#include <fcntl.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <term.h>

enum { FRAME_MILLISECONDS = 100, FRAMES_PER_REPAINT = 20, CONTROL_L = 'L' - '@' };

static atomic_bool is_taken, is_closing;

static struct {
    kn_terminal_client client;
    SCREEN *screen;
    int output, wake[2];
    locale_t locale; /* The user's character set, for ncurses alone. */
    bool has_unicode, has_input;
    pthread_t thread;
    kn_rescue_plan plan;
} terminal;

static bool is_in_foreground(int descriptor) {
    return tcgetpgrp(descriptor) == getpgrp();
}

static bool is_usable(int output) {
    const char *kind = getenv("TERM");
    return kind && *kind && strcmp(kind, "dumb") != 0 && isatty(output) &&
           is_in_foreground(output) && is_in_foreground(STDIN_FILENO);
}

static int append_to_plan(int byte) {
    kn_rescue_plan *plan = &terminal.plan;
    if (plan->length < sizeof plan->sequence) plan->sequence[plan->length++] = (char)byte;
    return byte;
}

static const char *capability(const char *name) {
    const char *text = tigetstr(name);
    return (intptr_t)text == -1 ? NULL : text;
}

/* Checked before newterm, which writes to any terminal and leaks on one that it does not know. */
static bool can_move_cursor(int output) {
    TERMINAL *previous = set_curterm(NULL);
    int outcome;
    const bool can_move = setupterm(NULL, output, &outcome) == OK && capability("cup");
    if (cur_term) del_curterm(cur_term);
    set_curterm(previous);
    return can_move;
}

/* What endwin would write, for use where it cannot be called. */
static void plan_rescue(void) {
    static const char *const undoing[] = {"sgr0", "op", "cnorm", "rmkx", "rmcup"};
    for (size_t i = 0; i < KN_COUNT_OF(undoing); i++) {
        if (capability(undoing[i])) tputs(capability(undoing[i]), 1, append_to_plan);
    }
    if (!capability("rmcup") && capability("clear")) tputs(capability("clear"), 1, append_to_plan);
}

static bool start_curses(FILE *stream) {
    /* ncurses would keep its handler for this signal for good; the size is polled instead. */
    struct sigaction on_resize;
    sigaction(SIGWINCH, NULL, &on_resize);
    terminal.screen = newterm(NULL, stream, stdin);
    sigaction(SIGWINCH, &on_resize, NULL);
    if (!terminal.screen) return false;
    plan_rescue();
    cbreak();
    noecho();
    nodelay(stdscr, TRUE);
    keypad(stdscr, TRUE);
    set_escdelay(25);
    typeahead(-1);
    curs_set(0);
    const char *no_color = getenv("NO_COLOR");
    if (has_colors() && !(no_color && *no_color) && start_color() == OK) {
        const short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
        for (short color = COLOR_RED; color <= COLOR_CYAN; color++) {
            init_pair(color, color, background);
        }
    }
    /* The Linux console speaks UTF-8, but its fonts have no braille. */
    terminal.has_unicode =
        strcmp(nl_langinfo(CODESET), "UTF-8") == 0 && strcmp(termname(), "linux") != 0;
    return true;
}

static void leave_screen(void) {
    if (kn_rescue_is_armed()) endwin();
    kn_rescue_arm(NULL);
}

/* A shell resets the modes when a job is stopped, even by a signal that cannot be caught. */
static bool were_modes_reset(void) {
    struct termios modes;
    return tcgetattr(terminal.output, &modes) == 0 && (modes.c_lflag & ICANON);
}

static void follow_size(void) {
    struct winsize size;
    if (ioctl(terminal.output, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col &&
        is_term_resized(size.ws_row, size.ws_col)) {
        resize_term(size.ws_row, size.ws_col);
        clearok(curscr, TRUE);
    }
}

static void draw_frame(unsigned frame) {
    if (!kn_rescue_is_armed() || were_modes_reset()) {
        if (!isendwin()) endwin();
        kn_rescue_arm(&terminal.plan);
        refresh();
    }
    for (int key = getch(); key != ERR; key = getch()) {
        if (key == CONTROL_L) clearok(curscr, TRUE);
        terminal.client.press(terminal.client.user, key);
    }
    follow_size();
    /* Rewriting every cell now and then removes what other code has printed. */
    if (frame % FRAMES_PER_REPAINT == 0) redrawwin(stdscr);
    terminal.client.draw(terminal.client.user, terminal.has_unicode);
    refresh();
}

static void wait_for_event(bool reads_keys) {
    struct pollfd sources[] = {{.fd = terminal.wake[0], .events = POLLIN},
                               {.fd = reads_keys ? STDIN_FILENO : -1, .events = POLLIN}};
    if (poll(sources, KN_COUNT_OF(sources), FRAME_MILLISECONDS) <= 0) return;
    if (sources[1].revents & (POLLHUP | POLLERR | POLLNVAL)) terminal.has_input = false;
    char bytes[16];
    while (read(terminal.wake[0], bytes, sizeof bytes) > 0) continue;
}

static void *keep_drawn(void *unused) {
    (void)unused;
    uselocale(terminal.locale);
    for (unsigned frame = 1; !atomic_load(&is_closing); frame++) {
        const bool suspends = kn_rescue_take_suspend_request();
        bool is_shown = false;
        if (kn_rescue_begin_output()) {
            is_shown = !suspends && is_in_foreground(terminal.output);
            if (is_shown) draw_frame(frame);
            if (suspends) leave_screen();
            kn_rescue_end_output();
        }
        if (suspends) {
            kn_rescue_suspend();
        } else {
            wait_for_event(is_shown && terminal.has_input);
        }
    }
    uselocale(LC_GLOBAL_LOCALE);
    return NULL;
}

/* Signals stay with the program's threads, except the faults that this one might cause. */
static bool start_thread(void) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    atomic_store(&is_closing, false);
    const bool is_started = pthread_create(&terminal.thread, NULL, keep_drawn, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return is_started;
}

/* Keeps handlers off this thread while it writes to the terminal. Returns the mask to restore. */
static sigset_t hold_signals(void) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    return previous;
}

static void give_back(void) {
    const sigset_t mask = hold_signals();
    if (kn_rescue_begin_output()) {
        leave_screen();
        kn_rescue_end_output();
    }
    if (terminal.screen) delscreen(terminal.screen);
    kn_rescue_uninstall();
    if (terminal.locale) freelocale(terminal.locale);
    close(terminal.wake[0]);
    close(terminal.wake[1]);
    atomic_store(&is_taken, false);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

static bool take_screen(FILE *stream) {
    const sigset_t mask = hold_signals();
    /* Before ncurses starts, since it claims the signals that have no handler. */
    kn_rescue_install(terminal.wake[1]);
    bool is_started = kn_rescue_begin_output();
    if (is_started) {
        const locale_t previous = uselocale(terminal.locale);
        is_started = start_curses(stream);
        uselocale(previous);
        if (terminal.screen) kn_rescue_arm(&terminal.plan);
        kn_rescue_end_output();
    }
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return is_started;
}

bool kn_terminal_open(FILE *stream, kn_terminal_client client) {
    const int output = fileno(stream);
    if (!is_usable(output) || atomic_exchange(&is_taken, true)) return false;
    terminal.client = client;
    terminal.screen = NULL;
    terminal.output = output;
    terminal.has_input = true;
    terminal.plan = (kn_rescue_plan){.descriptor = output};
    if (!can_move_cursor(output) || tcgetattr(output, &terminal.plan.modes) != 0 ||
        pipe2(terminal.wake, O_CLOEXEC | O_NONBLOCK) != 0) {
        atomic_store(&is_taken, false);
        return false;
    }
    terminal.locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
    fflush(stream);
    if (take_screen(stream) && start_thread()) return true;
    give_back();
    return false;
}

void kn_terminal_close(void) {
    atomic_store(&is_closing, true);
    kn_rescue_wake();
    pthread_join(terminal.thread, NULL);
    give_back();
}
