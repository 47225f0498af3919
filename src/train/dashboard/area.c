/* Clips text a character at a time, by its width in terminal cells. */
#include "train/dashboard/area.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

void kn_area_put(kn_area area, int row, int column, attr_t style, wchar_t character) {
    if (row < 0 || row >= area.height || column < 0 || column >= area.width) return;
    attrset(style);
    mvaddnwstr(area.top + row, area.left + column, &character, 1);
    attrset(A_NORMAL);
}

int kn_area_print(kn_area area, int row, int column, attr_t style, const char *format, ...) {
    char text[KN_LINE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (const char *rest = text; *rest;) {
        wchar_t character;
        size_t bytes = mbrtowc(&character, rest, strlen(rest), &(mbstate_t){0});
        const bool is_valid = bytes <= MB_CUR_MAX;
        if (!is_valid || wcwidth(character) < 0) character = L'?';
        rest += is_valid ? bytes : 1;
        const int cells = wcwidth(character);
        if (cells && column + cells <= area.width) kn_area_put(area, row, column, style, character);
        column += cells;
    }
    return column;
}

attr_t kn_phase_style(kn_phase phase) {
    static const short colors[KN_PHASE_COUNT] = {COLOR_CYAN, COLOR_YELLOW, COLOR_GREEN};
    return COLOR_PAIR(colors[phase]);
}
