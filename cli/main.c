/* The `kiln` program: its table of commands, their help text, and the dispatch to one. */
#include "commands.h"

#include <kiln/kiln.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXIT_USAGE 2

typedef struct command {
    const char *name, *arguments, *summary;
    int (*run)(int count, char **arguments);
    const char *details;
} command;

static const command commands[] = {
    {"devices", "[--json]",
     "List the devices with their limits, and why a back end is unavailable.", run_devices, ""},
    {"run", "MODEL.onnx --input NAME=FILE.npy... --out DIR",
     "Run an ONNX model, and write its output i as DIR/output_i.npy.", run_model, ""},
    {"inspect", "FILE [--json] [--skip-unknown-objects]",
     "List the tensors of a weight file or folder, or what an ONNX model holds.", run_inspect, ""},
    {"convert", "IN OUT [OPTION...]",
     "Write the weights of IN as .safetensors, .pt, .pth, .bin, .npz, .npy or .c.", run_convert,
     "\nThese apply in order. In a PATTERN, * stands for any text.\n"
     "  --only PATTERN          Drop all other tensors.\n"
     "  --skip PATTERN          Drop these tensors.\n"
     "  --rename PATTERN=NAME   The stars of NAME take what those of PATTERN stood for.\n"
     "  --transpose PATTERN     Swap the last two axes.\n"
     "  --dtype TYPE            Cast floating-point tensors to f16, bf16, f32 or f64.\n"
     "\nThen:\n"
     "  --quantize int8|int4    Quantize the floating-point matrices in blocks along their rows.\n"
     "  --block-size N          Columns that share a scale: a multiple of 32. Default 32.\n"
     "  --keep-float PATTERN    Do not quantize these.\n"
     "\nOthers:\n"
     "  --checksum              Refuse any format but safetensors, which holds a checksum.\n"
     "  --no-checksum           Write safetensors without one.\n"
     "  --symbol NAME           The table's name in C source. Default embedded_weights.\n"
     "  --skip-unknown-objects  Leave out a pickle's objects of unknown classes.\n"},
    {0},
};

int wrong_usage(const char *problem, const char *argument) {
    fprintf(stderr, "kiln: %s '%s'; see kiln --help\n", problem, argument);
    return EXIT_USAGE;
}

int failed(const char *cause) {
    fprintf(stderr, "kiln: %s\n", cause);
    return EXIT_FAILURE;
}

static bool is_help(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static void print_help(void) {
    puts("Usage: kiln COMMAND [ARGUMENT...]\n"
         "       kiln --help | --version\n"
         "\n"
         "Commands:");
    for (const command *entry = commands; entry->name; entry++) {
        printf("  %s %s\n      %s\n", entry->name, entry->arguments, entry->summary);
    }
    puts("\nExit codes: 0 done, 1 failed, 2 wrong usage, 130 interrupted.");
}

static int run_command(const command *entry, int count, char **arguments) {
    for (int i = 0; i < count; i++) {
        if (!is_help(arguments[i])) continue;
        printf("Usage: kiln %s %s\n\n%s\n%s", entry->name, entry->arguments, entry->summary,
               entry->details);
        return EXIT_SUCCESS;
    }
    return entry->run(count, arguments);
}

static int dispatch(int count, char **arguments) {
    if (count < 2) return wrong_usage("name a command, such as", commands[0].name);
    const char *name = arguments[1];
    for (const command *entry = commands; entry->name; entry++) {
        if (strcmp(name, entry->name) == 0) return run_command(entry, count - 2, arguments + 2);
    }
    if (is_help(name) || strcmp(name, "help") == 0) {
        print_help();
    } else if (strcmp(name, "--version") == 0) {
        printf("kiln %s\n", kn_version());
    } else {
        return wrong_usage(name[0] == '-' ? "unknown option" : "unknown command", name);
    }
    return EXIT_SUCCESS;
}

int main(int count, char **arguments) {
    const int code = dispatch(count, arguments);
    if (code == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        perror("kiln: cannot write to stdout");
        return EXIT_FAILURE;
    }
    return code;
}
