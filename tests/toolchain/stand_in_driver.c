/* Stands in for NVIDIA's driver, under the names, types and constants of its own cuda.h.
 *
 * Device memory is the host's, and a module is the path of an emulated kernel's library. A chain
 * runs only when its stream is awaited, so that a result which is read too soon is wrong.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#if CUDA_VERSION < 13000
#define cuGraphAddDependencies cuGraphAddDependencies_v2
#endif

#define REQUIRE(condition)                                                                         \
    if (!(condition)) return CUDA_ERROR_INVALID_VALUE
#define IN_CONTEXT                                                                                 \
    if (!contexts_pushed) return CUDA_ERROR_INVALID_CONTEXT

/* For the tests to set and read. */
int capability = 90, driver_version = 13000, failure, is_full, handles, early_starts;
static _Thread_local int contexts_pushed;

struct CUfunc_st {
    void (*emulate)(const void *arguments, int blocks);
    int threads, argument_bytes, most_shared_bytes;
};
struct CUgraphNode_st {
    CUDA_KERNEL_NODE_PARAMS launch;
    char arguments[1024];
    CUgraphNode before;
};
struct CUgraph_st {
    int count;
    struct CUgraphNode_st nodes[512];
};
struct CUstream_st {
    int count;
    CUgraph waiting[64];
};

static CUresult create(void *handle, size_t size) {
    IN_CONTEXT;
    handles++;
    *(void **)handle = calloc(1, size);
    return CUDA_SUCCESS;
}

static CUresult destroy(void *handle) {
    IN_CONTEXT;
    handles--;
    free(handle);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = driver_version, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int index) { return *device = 7 + index, CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_LAUNCH_FAILED ? "launch failed" : "something else";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    REQUIRE(device == 7);
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = 2;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = capability / 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = capability % 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) *value = 227 << 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) *value = 0;
    else return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    REQUIRE(device == 7);
    return strncpy(name, "NVIDIA Stand-in", room), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    REQUIRE(device == 7);
    return *bytes = (size_t)8 << 30, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    REQUIRE(device == 7);
    if (is_full) return CUDA_ERROR_OUT_OF_MEMORY;
    return *context = (CUcontext)&capability, CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context == (CUcontext)&capability && !contexts_pushed);
    return contexts_pushed++, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) { return contexts_pushed--, CUDA_SUCCESS; }

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) { return create(memory, size); }
CUresult cuMemFreeHost(void *memory) { return destroy(memory); }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    IN_CONTEXT;
    return memcpy((void *)to, from, size), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return cuMemcpyHtoDAsync((CUdeviceptr)to, (void *)from, size, stream);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    return create(stream, sizeof **stream);
}

CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }

CUresult cuStreamSynchronize(CUstream stream) {
    IN_CONTEXT;
    int chains = stream->count;
    stream->count = 0;
    if (chains && failure) return failure;
    for (int chain = 0; chain < chains; chain++)
        for (int i = 0; i < stream->waiting[chain]->count; i++) {
            CUgraphNode node = stream->waiting[chain]->nodes + i;
            node->launch.func->emulate(node->arguments, node->launch.gridDimX);
        }
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    REQUIRE(*module = dlopen(image, RTLD_NOW));
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    REQUIRE(!strcmp(name, dlsym(module, "entry")));
    const int *sizes = dlsym(module, "sizes");
    *function = malloc(sizeof **function);
    **function = (struct CUfunc_st){dlsym(module, "emulate"), sizes[0], sizes[1], 48 << 10};
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= 227 << 10);
    return function->most_shared_bytes = value, CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    REQUIRE((size_t)map % 64 == 0 && (size_t)address % 16 == 0 && rank == 4 && 2 * box[0] == 128);
    REQUIRE(type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 && swizzle == CU_TENSOR_MAP_SWIZZLE_128B);
    REQUIRE(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE);
    REQUIRE(promotion == CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
    REQUIRE(fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    map->opaque[0] = (size_t)address;
    for (int axis = 0; axis < 4; axis++) {
        REQUIRE(steps[axis] == 1 && box[axis] <= 256 && (!axis || strides[axis - 1] % 16 == 0));
        map->opaque[1 + axis] = sizes[axis], map->opaque[8 + axis] = box[axis];
        if (axis) map->opaque[4 + axis] = strides[axis - 1];
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) { return create(graph, sizeof **graph); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec chain) { return destroy(chain); }

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *launch) {
    CUfunction function = launch->func;
    REQUIRE(!count && !launch->extra && !launch->kern && !launch->ctx && launch->gridDimX);
    REQUIRE(launch->gridDimY * launch->gridDimZ * launch->blockDimY * launch->blockDimZ == 1);
    REQUIRE(launch->blockDimX == function->threads);
    REQUIRE(launch->sharedMemBytes == function->most_shared_bytes);
    *node = graph->nodes + graph->count++;
    (*node)->launch = *launch;
    memcpy((*node)->arguments, launch->kernelParams[0], function->argument_bytes);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *edge, size_t count) {
    const CUgraphEdgeData early = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                   .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    REQUIRE(count == 1 && (!edge || !memcmp(edge, &early, sizeof early)));
    early_starts += !!edge;
    return (*to)->before = *from, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *chain, CUgraph graph, unsigned long long flags) {
    for (int i = 1; i < graph->count; i++) REQUIRE(graph->nodes[i].before == graph->nodes + i - 1);
    REQUIRE(!flags && !create(chain, sizeof *graph));
    return memcpy(*chain, graph, sizeof *graph), CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec chain, CUstream stream) {
    IN_CONTEXT;
    return stream->waiting[stream->count++] = (CUgraph)chain, CUDA_SUCCESS;
}
