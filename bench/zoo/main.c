/* kiln-zoo FOLDER [SECONDS [OUTPUTS]]: times one model of the zoo by the method of ort_side.py, and
 * prints a JSON line. A run takes its inputs from host memory and returns every output to it. */
#include "../timing.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LEAST_RUNS 9 /* the median must come after the run that packs the weights */
#define MOST_RUNS 4096

typedef struct host_array {
    kn_dtype dtype;
    kn_shape shape;
    void *data;
    size_t capacity;
} host_array;

typedef struct session {
    const char *folder;
    kn_module *model;
    size_t input_count, output_count;
    host_array *arrays;     /* the inputs, then the outputs */
    kn_named_tensor *ports; /* likewise */
    kn_tensor *results;
} session;

static _Noreturn void fail(const char *message) {
    fprintf(stderr, "kiln-zoo: %s\n", message);
    exit(EXIT_FAILURE);
}

static void check(kn_status status) {
    if (status != KN_OK) fail(kn_error_message());
}

static void *allocated(void *memory) {
    if (!memory) fail("out of memory");
    return memory;
}

static void read_array(kn_tensor x, host_array *array) {
    check(kn_tensor_status(x));
    array->dtype = kn_tensor_dtype(x);
    array->shape = kn_tensor_shape(x);
    const size_t count = (size_t)kn_tensor_count(x), bytes = count * kn_dtype_size(array->dtype);
    if (bytes >= array->capacity) {
        array->capacity = bytes + 1;
        array->data = allocated(realloc(array->data, array->capacity));
    }
    check(kn_read(x, array->dtype, array->data, count));
}

static kn_tensor tensor_of(const host_array *array) {
    return kn_from_data(array->data, array->dtype, array->shape, NULL);
}

/* False if the folder has no such set of inputs. */
static bool read_inputs(const session *self, int set) {
    for (size_t i = 0; i < self->input_count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/inputs/%d/%zu.npy", self->folder, set, i);
        if (set && access(path, F_OK) != 0) return false;
        const kn_scope scope = kn_scope_open();
        read_array(kn_npy_load(path, NULL), &self->arrays[i]);
        kn_scope_close(scope);
    }
    return true;
}

static void write_outputs(const session *self, const char *folder, int set) {
    for (size_t i = 0; folder && i < self->output_count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%d-%zu.npy", folder, set, i);
        const kn_scope scope = kn_scope_open();
        check(kn_npy_save(tensor_of(&self->arrays[self->input_count + i]), path));
        kn_scope_close(scope);
    }
}

static double run_ms(const session *self) {
    const double start = now_ms();
    const kn_scope scope = kn_scope_open();
    kn_named_tensor *outputs = self->ports + self->input_count;
    for (size_t i = 0; i < self->input_count; i++)
        self->ports[i].tensor = tensor_of(&self->arrays[i]);
    check(
        kn_onnx_forward(self->model, self->ports, self->input_count, outputs, self->output_count));
    for (size_t i = 0; i < self->output_count; i++) self->results[i] = outputs[i].tensor;
    check(kn_eval_many(self->results, self->output_count));
    for (size_t i = 0; i < self->output_count; i++)
        read_array(self->results[i], &self->arrays[self->input_count + i]);
    kn_scope_close(scope);
    return now_ms() - start;
}

static double steady_ms(const session *self, double seconds) {
    static double times[MOST_RUNS];
    size_t count = 0;
    for (double total = 0; count < LEAST_RUNS || (total < 1e3 * seconds && count < MOST_RUNS);)
        total += times[count++] = run_ms(self);
    return median_of(times, count);
}

/* Unlike getrusage, this does not count the parent's memory before exec. */
static double peak_resident_mib(void) {
    FILE *status = fopen("/proc/self/status", "r");
    double kib = 0;
    for (char line[256]; status && fgets(line, sizeof line, status);) {
        if (strncmp(line, "VmHWM:", strlen("VmHWM:")) == 0)
            kib = strtod(line + strlen("VmHWM:"), NULL);
    }
    if (status) fclose(status);
    return kib / 1024;
}

static session open_session(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/model.onnx", folder);
    session self = {.folder = folder, .model = kn_onnx_load(KN_ROOT, "model", path, NULL)};
    check(kn_module_status(self.model));
    const kn_onnx_info *info = kn_onnx_info_of(self.model);
    self.input_count = info->input_count;
    self.output_count = info->output_count;
    self.arrays = allocated(calloc(self.input_count + self.output_count, sizeof *self.arrays));
    self.ports = allocated(calloc(self.input_count + self.output_count, sizeof *self.ports));
    self.results = allocated(calloc(self.output_count, sizeof *self.results));
    return self;
}

static void close_session(const session *self) {
    for (size_t i = 0; i < self->input_count + self->output_count; i++) free(self->arrays[i].data);
    free(self->arrays);
    free(self->ports);
    free(self->results);
    kn_module_free(self->model);
}

int main(int count, char **arguments) {
    if (count < 2 || count > 4 || arguments[1][0] == '-') {
        fputs("usage: kiln-zoo FOLDER [SECONDS [OUTPUTS]]\n", stderr);
        return 2;
    }
    const double seconds = count > 2 ? strtod(arguments[2], NULL) : 1;
    const char *outputs = count > 3 ? arguments[3] : NULL;

    const double idle_mib = peak_resident_mib(), start = now_ms();
    const session self = open_session(arguments[1]);
    const double load = now_ms() - start;
    read_inputs(&self, 0);
    const double first = run_ms(&self), steady = steady_ms(&self, seconds);
    const double peak_mib = peak_resident_mib() - idle_mib;
    write_outputs(&self, outputs, 0);

    double unseen = 0;
    int sets = 0;
    for (; self.input_count && read_inputs(&self, sets + 1); sets++) unseen += run_ms(&self);
    if (sets) write_outputs(&self, outputs, sets);
    printf("{\"load_ms\": %.4f, \"first_ms\": %.4f, \"steady_ms\": %.4f, \"unseen_ms\": %.4f, "
           "\"peak_mib\": %.1f}\n",
           load, first, steady, sets ? unseen / sets : 0, peak_mib);
    close_session(&self);
    return EXIT_SUCCESS;
}
