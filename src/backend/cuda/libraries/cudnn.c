/* Convolutions and their gradients through cuDNN's graph API, each as a graph of one operation.
 * Only engines that are deterministic and keep full precision are used. */
#include "backend/cuda/libraries/libraries.h"
#include "backend/cuda/libraries/staged.h"
#include "base/memory.h"

#define MAX_CONFIGURATIONS 32 /* that one heuristic lists */
#define SHORT_LIST 3 /* that usually holds the first acceptable one, and is quicker to get */
#define MAX_DESCRIPTORS (2 * MAX_CONFIGURATIONS + SHORT_LIST + 16)

/* An engine may take this much, and as much again as the convolution's own tensors. */
#define SPARE_WORKSPACE_BYTES ((int64_t)128 << 20)

/* The library may be newer than the headers, which name this note only from cuDNN 9.1 on. */
#define STRICT_NAN_PROPAGATION ((cudnnBackendNumericalNote_t)9)

typedef cudnnBackendDescriptor_t descriptor;

typedef struct convolution {
    kn_staged staged;
    kn_cudnn *dnn;
    cudnnHandle_t planner; /* while it is built */
    descriptor plan;
    descriptor owned[MAX_DESCRIPTORS];
    int owned_count;
    bool has_failed; /* then building does nothing more */
} convolution;

/* A tensor's identifier is its operand's number. */
static const int64_t identifiers[] = {KN_FIRST, KN_SECOND, KN_RESULT};

static descriptor create(convolution *self, cudnnBackendDescriptorType_t type) {
    descriptor made = NULL;
    self->has_failed = self->has_failed || self->owned_count == MAX_DESCRIPTORS ||
                       self->dnn->cudnnBackendCreateDescriptor(type, &made);
    if (!self->has_failed) self->owned[self->owned_count++] = made;
    return made;
}

static void set(convolution *self, descriptor of, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int count, const void *values) {
    self->has_failed =
        self->has_failed || self->dnn->cudnnBackendSetAttribute(of, name, type, count, values);
}

static void attach(convolution *self, descriptor to, cudnnBackendAttributeName_t name,
                   descriptor part) {
    set(self, to, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&part);
}

static descriptor finalize(convolution *self, descriptor made) {
    self->has_failed = self->has_failed || self->dnn->cudnnBackendFinalize(made);
    return made;
}

/* Returns how many values there are. */
static int get(convolution *self, descriptor of, cudnnBackendAttributeName_t name,
               cudnnBackendAttributeType_t type, int capacity, void *values) {
    int64_t count = 0;
    self->has_failed = self->has_failed || self->dnn->cudnnBackendGetAttribute(
                                               of, name, type, capacity, &count, values);
    return self->has_failed ? 0 : (int)KN_MIN(count, capacity);
}

static cudnnDataType_t type_of(kn_dtype dtype) {
    if (dtype == KN_F16) return CUDNN_DATA_HALF;
    if (dtype == KN_BF16) return CUDNN_DATA_BFLOAT16;
    return dtype == KN_F32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

/* cuDNN lists channels second, wherever they lie. */
static descriptor describe_tensor(convolution *self, int64_t identifier, int spatial_axes) {
    const kn_library_operand *operand = &self->staged.layout.operands[identifier];
    int64_t dims[5], strides[5];
    for (int i = 0; i < 2 + spatial_axes; i++) {
        const int axis = i == 0 ? 0 : i == 1 ? 4 : i + 2 - spatial_axes;
        dims[i] = operand->padded[axis];
        strides[i] = kn_library_stride(operand, axis);
    }
    const cudnnDataType_t type = type_of(operand->dtype);
    const int64_t alignment = kn_library_alignment(operand, 32);
    descriptor tensor = create(self, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(self, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(self, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 2 + spatial_axes, dims);
    set(self, tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 2 + spatial_axes, strides);
    set(self, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &identifier);
    set(self, tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
    return finalize(self, tensor);
}

/* cuDNN 9.14 accepts more padding at the end, but one of its engines then gives wrong gradients.
 * Another never returned from such an input gradient, with stride and dilation on one axis. */
static bool is_trusted(const kn_kernel *kernel) {
    const kn_conv_shape *shape = &kernel->conv;
    for (int i = 0; i < 3; i++) {
        const bool has_gaps =
            shape->stride[i] > 1 && shape->dilation[i] > 1 && shape->kernel_size[i] > 1;
        if (has_gaps && kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT) return false;
        const int64_t room = shape->input_size[i] + 2 * shape->padding[i] -
                             (shape->kernel_size[i] - 1) * shape->dilation[i];
        if (shape->padding[i] < 0 || room < 1 ||
            shape->output_size[i] != kn_ceil_div(room, shape->stride[i])) {
            return false;
        }
    }
    return true;
}

static descriptor describe_geometry(convolution *self, const kn_kernel *kernel, int axes) {
    const kn_conv_shape *shape = &kernel->conv;
    const int first = 3 - axes;
    const cudnnDataType_t sums = type_of(kn_compute_dtype(kernel->product_dtype));
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    descriptor made = create(self, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(self, made, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums);
    set(self, made, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
    set(self, made, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &(int64_t){axes});
    set(self, made, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, axes,
        shape->padding + first);
    set(self, made, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, axes,
        shape->padding + first);
    set(self, made, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, axes,
        shape->dilation + first);
    set(self, made, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, axes,
        shape->stride + first);
    return finalize(self, made);
}

#define ATTRIBUTE(pass, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##name
#define ATTRIBUTES(pass, first, second, result)                                                    \
    {ATTRIBUTE(pass, first), ATTRIBUTE(pass, second), ATTRIBUTE(pass, result)},                    \
        ATTRIBUTE(pass, CONV_DESC), ATTRIBUTE(pass, ALPHA), ATTRIBUTE(pass, BETA)

static const struct pass {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t tensors[3], geometry, alpha, beta;
} passes[] = {
    [KN_KERNEL_CONV_FORWARD] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                ATTRIBUTES(FORWARD, X, W, Y)},
    [KN_KERNEL_CONV_INPUT_GRADIENT] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                       ATTRIBUTES(BWD_DATA, DY, W, DX)},
    [KN_KERNEL_CONV_WEIGHT_GRADIENT] = {
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
        ATTRIBUTES(BWD_FILTER, X, DY, DW)}};

static descriptor describe_graph(convolution *self, const kn_kernel *kernel) {
    const kn_conv_shape *shape = &kernel->conv;
    const struct pass *pass = &passes[kernel->kind];
    const bool is_flat = shape->input_size[0] == 1 && shape->output_size[0] == 1 &&
                         shape->kernel_size[0] == 1 && shape->padding[0] == 0;
    const int axes = is_flat ? 2 : 3;
    descriptor operation = create(self, pass->type);
    for (int i = 0; i < 3; i++)
        attach(self, operation, pass->tensors[i], describe_tensor(self, identifiers[i], axes));
    attach(self, operation, pass->geometry, describe_geometry(self, kernel, axes));
    if (kernel->product_dtype == KN_F64) {
        set(self, operation, pass->alpha, CUDNN_TYPE_DOUBLE, 1, &(double){1});
        set(self, operation, pass->beta, CUDNN_TYPE_DOUBLE, 1, &(double){0});
    } else {
        set(self, operation, pass->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1});
        set(self, operation, pass->beta, CUDNN_TYPE_FLOAT, 1, &(float){0});
    }
    descriptor graph = create(self, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    attach(self, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, finalize(self, operation));
    set(self, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
        (const void *)&self->planner);
    return finalize(self, graph);
}

typedef enum engine_kind { ON_TENSOR_CORES, PLAIN, REFUSED } engine_kind;

/* An engine must be deterministic, sum in full precision without Winograd or FFT, and need no
 * run-time compilation, which would be repeated in each process. */
static engine_kind kind_of(convolution *self, descriptor configuration) {
    descriptor engine = create(self, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    if (self->has_failed) return REFUSED;
    self->owned_count--;
    get(self, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
        (void *)&engine);
    cudnnBackendNumericalNote_t notes[32];
    cudnnBackendBehaviorNote_t behaviors[32];
    int note_count = get(self, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                         CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
    int behavior_count = get(self, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                             CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT, behaviors);
    self->dnn->cudnnBackendDestroyDescriptor(engine);
    engine_kind kind = PLAIN;
    while (note_count--) {
        if (notes[note_count] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
            kind = ON_TENSOR_CORES;
        else if (notes[note_count] != STRICT_NAN_PROPAGATION)
            return REFUSED;
    }
    while (behavior_count--) {
        if (behaviors[behavior_count] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) return REFUSED;
    }
    return self->has_failed ? REFUSED : kind;
}

/* Counts `rank` down over a heuristic's acceptable configurations; NULL if they run out first.
 * Tensor cores come first, as the heuristic may prefer a plain engine that is ten times slower. */
static descriptor configuration_at(convolution *self, descriptor graph, cudnnBackendHeurMode_t mode,
                                   int capacity, bool allows_tensor_cores, int *rank) {
    descriptor heuristic = create(self, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    attach(self, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    set(self, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    finalize(self, heuristic);
    descriptor listed[MAX_CONFIGURATIONS];
    for (int i = 0; i < capacity; i++) listed[i] = create(self, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    const int count = get(self, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                          CUDNN_TYPE_BACKEND_DESCRIPTOR, capacity, (void *)listed);
    static const engine_kind preferred[] = {ON_TENSOR_CORES, PLAIN};
    for (size_t turn = allows_tensor_cores ? 0 : 1; turn < KN_COUNT_OF(preferred); turn++) {
        for (int i = 0; i < count; i++) {
            if (kind_of(self, listed[i]) == preferred[turn] && (*rank)-- == 0) return listed[i];
        }
        if (capacity == SHORT_LIST) break;
    }
    return NULL;
}

static bool build_plan(convolution *self, const kn_kernel *kernel, bool allows_tf32, int rank) {
    const bool allows_tensor_cores = allows_tf32 || kernel->product_dtype != KN_F32;
    descriptor graph = describe_graph(self, kernel);
    descriptor chosen = rank ? NULL
                             : configuration_at(self, graph, CUDNN_HEUR_MODE_A, SHORT_LIST,
                                                allows_tensor_cores, &(int){0});
    const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    for (size_t i = 0; !chosen && i < KN_COUNT_OF(modes); i++)
        chosen =
            configuration_at(self, graph, modes[i], MAX_CONFIGURATIONS, allows_tensor_cores, &rank);
    if (!chosen) return false;
    self->plan = create(self, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    set(self, self->plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
        (const void *)&self->planner);
    attach(self, self->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, chosen);
    finalize(self, self->plan);
    int64_t bytes = 0, allowed = SPARE_WORKSPACE_BYTES;
    get(self, self->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
    for (int i = 0; i < 3; i++) {
        const kn_library_operand *operand = &self->staged.layout.operands[identifiers[i]];
        allowed += kn_padded_count(operand) * (int64_t)kn_dtype_size(operand->dtype);
    }
    self->staged.routine.workspace_bytes = (size_t)bytes;
    return !self->has_failed && bytes <= allowed;
}

static cudnnStatus_t execute(const convolution *self, descriptor pack, CUstream stream,
                             void *const tensors[KN_OPERAND_COUNT], void *workspace) {
    const kn_cudnn *dnn = self->dnn;
    void *const pointers[] = {tensors[KN_FIRST], tensors[KN_SECOND], tensors[KN_RESULT]};
    cudnnStatus_t status = dnn->cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS,
                                                         CUDNN_TYPE_INT64, 3, identifiers);
    if (!status) {
        status = dnn->cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                                               CUDNN_TYPE_VOID_PTR, 3, (const void *)pointers);
    }
    if (!status) {
        status = dnn->cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                                               CUDNN_TYPE_VOID_PTR, 1, (const void *)&workspace);
    }
    if (!status) status = dnn->cudnnBackendFinalize(pack);
    if (!status) status = dnn->cudnnSetStream(dnn->handle, stream);
    return status ? status : dnn->cudnnBackendExecute(dnn->handle, self->plan, pack);
}

static kn_status compute(kn_staged *staged, CUstream stream, void *const tensors[KN_OPERAND_COUNT],
                         void *workspace) {
    const convolution *self = (convolution *)staged;
    kn_cudnn *dnn = self->dnn;
    descriptor pack;
    cudnnStatus_t status =
        dnn->cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack);
    if (!status) {
        kn_mutex_lock(&dnn->lock);
        status = execute(self, pack, stream, tensors, workspace);
        kn_mutex_unlock(&dnn->lock);
        dnn->cudnnBackendDestroyDescriptor(pack);
    }
    if (!status) return KN_OK;
    return kn_fail(KN_ERROR_DEVICE, "cuDNN could not run a convolution: %s",
                   dnn->cudnnGetErrorString(status));
}

static void free_convolution(kn_cuda_routine *routine) {
    convolution *self = (convolution *)routine;
    while (self->owned_count)
        self->dnn->cudnnBackendDestroyDescriptor(self->owned[--self->owned_count]);
    kn_free(self);
}

/* Planning takes a millisecond, so the threads that prepare a plan do it side by side. */
static cudnnHandle_t take_planner(kn_cudnn *dnn) {
    kn_mutex_lock(&dnn->lock);
    while (!dnn->idle_count && dnn->planner_count == KN_CUDNN_PLANNERS)
        kn_condition_wait(&dnn->has_idle_planner, &dnn->lock);
    cudnnHandle_t planner = NULL;
    if (dnn->idle_count)
        planner = dnn->idle_planners[--dnn->idle_count];
    else if (dnn->cudnnCreate(&planner) == CUDNN_STATUS_SUCCESS)
        dnn->planner_count++;
    else
        planner = NULL;
    kn_mutex_unlock(&dnn->lock);
    return planner;
}

static void return_planner(kn_cudnn *dnn, cudnnHandle_t planner) {
    kn_mutex_lock(&dnn->lock);
    dnn->idle_planners[dnn->idle_count++] = planner;
    kn_condition_wake_all(&dnn->has_idle_planner);
    kn_mutex_unlock(&dnn->lock);
}

kn_status kn_cudnn_routine(kn_cuda *cuda, const kn_kernel *kernel, const kn_product_layout *layout,
                           bool allows_tf32, int rank, kn_cuda_routine **routine) {
    kn_cudnn *dnn = is_trusted(kernel) ? kn_cudnn_of(cuda) : NULL;
    if (!dnn) return KN_OK;
    convolution *self = kn_alloc(1, sizeof *self);
    if (!self) return KN_ERROR_MEMORY;
    self->dnn = dnn;
    self->staged = (kn_staged){
        .routine = {.name = "cuDNN", .outlives_its_work = true, .free = free_convolution},
        .layout = *layout,
        .compute = compute};
    self->planner = take_planner(dnn);
    const bool is_built = self->planner && build_plan(self, kernel, allows_tf32, rank);
    if (self->planner) return_planner(dnn, self->planner);
    if (is_built) return kn_finish_staged(cuda, &self->staged, routine);
    free_convolution(&self->staged.routine);
    return KN_OK;
}
