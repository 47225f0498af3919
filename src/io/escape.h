/* Text from a file, made safe for a terminal and for a message of one line. */
#ifndef KILN_IO_ESCAPE_H
#define KILN_IO_ESCAPE_H

typedef struct kn_printable_text {
    char text[164];
} kn_printable_text;

kn_printable_text kn_printable(const char *text);

/* Cut short, and with control characters escaped. Valid to the end of the statement. */
#define KN_PRINTABLE(string) (kn_printable(string).text)

#endif
