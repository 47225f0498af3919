/* Redirects a standard stream to a temporary file, and reads it back. */
#include "support/capture.h"

#include "support/check.h"

#include <unistd.h>

static FILE *captured, *file;
static int original;

void start_capture(FILE *stream) {
#ifdef __EMSCRIPTEN__
    print_message("Emscripten cannot redirect a standard stream.\n");
    skip();
#endif
    fflush(stream);
    captured = stream;
    file = tmpfile();
    assert_non_null(file);
    original = dup(fileno(stream));
    assert_true(dup2(fileno(file), fileno(stream)) >= 0);
}

const char *captured_text(void) {
    static char text[16384];
    fflush(captured);
    dup2(original, fileno(captured));
    close(original);
    rewind(file);
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return text;
}
