/* Finds the marked loops of a WGSL text, and repeats their bodies. */
#include "backend/webgpu/unroll.h"

#include "backend/codegen/source.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEYWORD " unroll "
#define MOST_TRIPS 256

typedef struct marked_loop {
    char name[32];
    long trips;
    const char *body, *end; /* after the opening brace, and at the closing one */
} marked_loop;

static long value_of(const char *text, const char *count) {
    if (isdigit((unsigned char)*count)) return strtol(count, NULL, 10);
    const kn_term opening = kn_term_of("const %s = ", count);
    const char *definition = strstr(text, opening.text);
    return definition ? strtol(definition + strlen(opening.text), NULL, 10) : 0;
}

static bool parse(const char *text, const char *mark, marked_loop *loop) {
    char head[96], count[32];
    int length = 0;
    snprintf(head, sizeof head, "%.95s", mark + strlen(KEYWORD));
    if (sscanf(head, "%31[a-z_] < %31[A-Z0-9_] {%n", loop->name, count, &length) != 2 || !length)
        return false;
    loop->trips = value_of(text, count);
    loop->body = mark + strlen(KEYWORD) + length;
    int depth = 1;
    for (loop->end = loop->body; *loop->end; loop->end++) {
        depth += (*loop->end == '{') - (*loop->end == '}');
        if (!depth) return loop->trips > 0 && loop->trips <= MOST_TRIPS;
    }
    return false;
}

static void unroll_range(kn_text *out, const char *text, const char *from, const char *end) {
    for (const char *mark; (mark = strstr(from, KEYWORD)) != NULL && mark < end;) {
        marked_loop loop;
        const bool is_loop = parse(text, mark, &loop);
        kn_text_append(out, "%.*s ", (int)(mark - from), from);
        for (long trip = 0; is_loop && trip < loop.trips; trip++) {
            kn_text_append(out, "{ const %s = %ldu;", loop.name, trip);
            unroll_range(out, text, loop.body, loop.end);
            kn_text_append(out, "}");
        }
        from = is_loop ? loop.end + 1 : mark + 1;
    }
    kn_text_append(out, "%.*s", (int)(end - from), from);
}

void kn_unroll(kn_text *out, const char *text) {
    unroll_range(out, text, text, text + strlen(text));
}
