/* Glob matching without recursion, so that no pattern takes exponential time. */
#include "base/pattern.h"

#include <string.h>

/* One alternative, which ends at `end`. After a mismatch the latest star takes one more letter. */
static bool matches_one(const char *pattern, const char *end, const char *path) {
    const char *after_star = NULL, *taken = NULL;
    while (*path) {
        if (pattern < end && *pattern == '*') {
            after_star = ++pattern;
            taken = path;
        } else if (pattern < end && *pattern == *path) {
            pattern++;
            path++;
        } else if (after_star) {
            pattern = after_star;
            path = ++taken;
        } else {
            return false;
        }
    }
    while (pattern < end && *pattern == '*') pattern++;
    return pattern == end;
}

bool kn_matches_pattern(const char *pattern, const char *path) {
    for (;;) {
        const char *end = pattern + strcspn(pattern, "|");
        if (matches_one(pattern, end, path)) return true;
        if (!*end) return false;
        pattern = end + 1;
    }
}
