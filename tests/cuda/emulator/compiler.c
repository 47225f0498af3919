/* NVRTC, whose "machine code" is the text itself, and the loading of modules, which compiles it. */
#include "emulator.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct _nvrtcProgram { // NOLINT: the name is NVIDIA's
    char *source;
    char log[4096];
};

/* N if this is a copy named libnvrtc.so.N, else 0. */
static int version_in_name(void) {
    static const char stem[] = "libnvrtc.so.";
    Dl_info self;
    const char *name = dladdr(stem, &self) ? strstr(self.dli_fname, stem) : NULL;
    return name ? (int)strtol(name + strlen(stem), NULL, 10) : 0;
}

/* Like a build of NVRTC that has no run path. */
static bool finds_builtins(void) {
    char name[64];
    snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.9", version_in_name());
    return !version_in_name() || dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = version_in_name() ? version_in_name() : CUDA_VERSION / 1000;
    *minor = version_in_name() ? 9 : 0;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result ? "failure" : "success";
}

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
    *numArchs = 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
    *supportedArchs =
        version_in_name() >= 13 && emulated_capability() < 75 ? 75 : emulated_capability();
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
    (void)name, (void)numHeaders, (void)headers, (void)includeNames;
    *prog = calloc(1, sizeof **prog);
    if (!*prog || !((*prog)->source = strdup(src))) fault("too little memory for a kernel");
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    free((*prog)->source);
    free(*prog);
    return NVRTC_SUCCESS;
}

static void *symbol(void *library, const char *name) {
    void *address = library ? dlsym(library, name) : NULL;
    if (!address) fault(dlerror());
    return address;
}

#define REAL(name) ((__typeof__(name) *)symbol(library, #name))

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    if (!finds_builtins()) return NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
    const char *path = getenv("KILN_EMULATOR_NVRTC");
    if (!path) return NVRTC_SUCCESS;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    nvrtcProgram real;
    REAL(nvrtcCreateProgram)(&real, prog->source, "kernel.cu", 0, NULL, NULL);
    const nvrtcResult result = REAL(nvrtcCompileProgram)(real, numOptions, options);
    size_t bytes = 0;
    REAL(nvrtcGetProgramLogSize)(real, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log) REAL(nvrtcGetProgramLog)(real, log);
    snprintf(prog->log, sizeof prog->log, "%s", log ? log : "");
    free(log);
    REAL(nvrtcDestroyProgram)(&real);
    return result;
}

#define TEXT_GETTERS(Name, field)                                                                  \
    nvrtcResult nvrtcGet##Name##Size(nvrtcProgram prog, size_t *size) {                            \
        *size = strlen(prog->field) + 1;                                                           \
        return NVRTC_SUCCESS;                                                                      \
    }                                                                                              \
    nvrtcResult nvrtcGet##Name(nvrtcProgram prog, char *text) {                                    \
        memcpy(text, prog->field, strlen(prog->field) + 1);                                        \
        return NVRTC_SUCCESS;                                                                      \
    }
TEXT_GETTERS(ProgramLog, log)
TEXT_GETTERS(CUBIN, source)
TEXT_GETTERS(PTX, source)

static void *compile(const char *text) {
    const char *folder = getenv("TMPDIR");
    char source[512], binary[520];
    snprintf(source, sizeof source, "%s/kiln-kernel-XXXXXX.c", folder ? folder : "/tmp");
    const int file = mkstemps(source, 2);
    if (file < 0 || dprintf(file, "#include \"" EMULATOR_FOLDER "/kernel.inc\"\n%s", text) < 0)
        fault("that it cannot write a temporary file");
    close(file);
    snprintf(binary, sizeof binary, "%s.so", source);
    char *const arguments[] = {EMULATOR_COMPILER,
                               "-w",
                               "-I",
                               EMULATOR_FOLDER,
                               "-shared",
                               "-o",
                               binary,
                               source,
                               "-lm",
                               NULL};
    pid_t child;
    int status = -1;
    if (posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ) == 0)
        waitpid(child, &status, 0);
    void *library = status == 0 ? dlopen(binary, RTLD_NOW | RTLD_LOCAL) : NULL;
    unlink(binary);
    unlink(source);
    return library;
}

struct CUmod_st {
    struct CUfunc_st function;
    struct CUmod_st *earlier;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    static CUmodule _Atomic newest;
    void *library = compile(image);
    if (!library) return CUDA_ERROR_INVALID_IMAGE;
    *module = malloc(sizeof **module);
    if (!*module) return CUDA_ERROR_OUT_OF_MEMORY;
    *(machine **)symbol(library, "kiln_machine") = &emulated;
    **module = (struct CUmod_st){{(void (*)(void))symbol(library, "kiln_kernel"),
                                  (void (*)(const void *))symbol(library, "kiln_set_argument"),
                                  *(const unsigned long *)symbol(library, "kiln_argument_bytes"),
                                  strstr(image, "__syncthreads") || strstr(image, "_sync(")},
                                 newest};
    newest = *module;
    return (*module)->function.argument_bytes <= MOST_ARGUMENT_BYTES ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    *hfunc = &hmod->function;
    return strcmp(name, "kiln_kernel") == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
