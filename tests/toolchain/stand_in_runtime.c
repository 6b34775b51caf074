/* Stands in for CUDA's runtime and cuBLAS under a real build of ggml, as a card of 80 GiB.
 *
 * Nothing is computed, and every result is zero. A launch, copy or product that breaks NVIDIA's
 * documented limits, or leaves its allocation, fails as it would there.
 */
#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                                         \
    if (!(condition)) return fprintf(stderr, "%s needs %s\n", __func__, #condition), last_error = 1
#define SUCCEEDS(name, ...)                                                                        \
    cudaError_t name(__VA_ARGS__) { return cudaSuccess; }
#define CREATES(name, handle, ...)                                                                 \
    cudaError_t name(handle *made, ##__VA_ARGS__) { return *made = (handle) & used, cudaSuccess; }

enum { MOST = 1 << 16, PLAIN_SHARED = 48 << 10, MOST_SHARED = 227 << 10 };
static const size_t TOTAL = (size_t)80 << 30;

/* For the caller to read. */
long launches, products;
static _Thread_local int last_error, is_capturing;

/* Memory. Its addresses are never valid on the host, so a read there is a crash. */

static struct {
    size_t start, size;
} blocks[MOST];
static size_t block_count, used, next_address = (size_t)1 << 56;

static int is_on_device(const void *address) { return (size_t)address >> 56; }

static int is_allocated(const void *address, size_t size) {
    for (size_t i = 0; i < block_count; i++)
        if ((size_t)address - blocks[i].start <= blocks[i].size &&
            (size_t)address + size <= blocks[i].start + blocks[i].size)
            return 1;
    return 0;
}

cudaError_t cudaMalloc(void **address, size_t size) {
    if (size > TOTAL - used) return last_error = cudaErrorMemoryAllocation;
    REQUIRE(block_count < MOST);
    blocks[block_count].start = next_address, blocks[block_count++].size = size;
    *address = (void *)next_address;
    return used += size, next_address += 2 * TOTAL, cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    size_t i = 0;
    while (i < block_count && blocks[i].start != (size_t)address) i++;
    REQUIRE(i < block_count);
    return used -= blocks[i].size, blocks[i] = blocks[--block_count], cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    return *free = TOTAL - used, *total = TOTAL, cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    REQUIRE(kind == cudaMemcpyDeviceToHost ? !is_on_device(to) : is_allocated(to, size));
    REQUIRE(kind == cudaMemcpyHostToDevice ? !is_on_device(from) : is_allocated(from, size));
    if (kind == cudaMemcpyDeviceToHost) memset(to, 0, size);
    return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    REQUIRE(width <= to_pitch && width <= from_pitch && (to_pitch | from_pitch) >> 31 == 0);
    for (size_t row = 0; row < height; row++)
        REQUIRE(
            !cudaMemcpyAsync(to + row * to_pitch, from + row * from_pitch, width, kind, stream));
    return cudaSuccess;
}

cudaError_t cudaMemset(void *to, int value, size_t size) {
    REQUIRE(is_allocated(to, size));
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    return cudaMemset(to, value, size);
}

/* The card. */

extern int capability;

cudaError_t cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int *device) { return *device = 0, cudaSuccess; }
cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    int error = last_error;
    return last_error = 0, error;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *card, int device) {
    *card = (struct cudaDeviceProp){
        .name = "NVIDIA Stand-in",
        .totalGlobalMem = TOTAL,
        .major = capability / 10,
        .minor = capability % 10,
        .multiProcessorCount = 132,
        .warpSize = 32,
        .sharedMemPerBlock = PLAIN_SHARED,
        .sharedMemPerBlockOptin = MOST_SHARED,
    };
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    REQUIRE(attribute == cudaDevAttrCooperativeLaunch);
    return *value = 1, cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int room, int device) {
    return strncpy(text, "0000:01:00.0", room), cudaSuccess;
}

SUCCEEDS(cudaSetDevice, int device)
SUCCEEDS(cudaDeviceSynchronize, void)

/* Streams and graphs. */

CREATES(cudaStreamCreateWithFlags, cudaStream_t, unsigned flags)
CREATES(cudaGraphInstantiate, cudaGraphExec_t, cudaGraph_t graph, unsigned long long flags)
SUCCEEDS(cudaStreamDestroy, cudaStream_t stream)
SUCCEEDS(cudaGraphDestroy, cudaGraph_t graph)
SUCCEEDS(cudaGraphExecDestroy, cudaGraphExec_t graph)
SUCCEEDS(cudaGraphLaunch, cudaGraphExec_t graph, cudaStream_t stream)
SUCCEEDS(cudaGraphExecUpdate, cudaGraphExec_t old, cudaGraph_t new,
         cudaGraphExecUpdateResultInfo *result)

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    REQUIRE(!is_capturing);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    REQUIRE(!is_capturing);
    return is_capturing = 1, cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    REQUIRE(is_capturing);
    return is_capturing = 0, *graph = (cudaGraph_t)&used, cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return *status = is_capturing, cudaSuccess;
}

/* Launches. */

static const void *roomy_kernels[MOST];
static int roomy_count;

cudaError_t cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute attribute, int value) {
    REQUIRE(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize && value <= MOST_SHARED);
    return roomy_kernels[roomy_count++ % MOST] = kernel, cudaSuccess;
}

static size_t most_shared(const void *kernel) {
    for (int i = 0; i < roomy_count && i < MOST; i++)
        if (roomy_kernels[i] == kernel) return MOST_SHARED;
    return PLAIN_SHARED;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    return *attributes = (struct cudaFuncAttributes){.ptxVersion = capability}, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count, const void *kernel,
                                                                   int threads, size_t shared,
                                                                   unsigned flags) {
    return *count = 2, cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
    REQUIRE(grid.x && grid.y && grid.z && block.x && block.y && block.z);
    REQUIRE(grid.x >> 31 == 0 && grid.y <= 65535 && grid.z <= 65535);
    REQUIRE(block.x * block.y * block.z <= 1024 && block.z <= 64);
    REQUIRE(shared <= most_shared(kernel));
    return launches++, cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *launch, const void *kernel,
                                void **arguments) {
    return cudaLaunchKernel(kernel, launch->gridDim, launch->blockDim, arguments,
                            launch->dynamicSmemBytes, launch->stream);
}

/* cuBLAS. ggml always transposes the first operand. */

cublasStatus_t cublasCreate(cublasHandle_t *made) { return *made = (cublasHandle_t)&used, 0; }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return 0; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { return 0; }
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) { return 0; }

static int holds(const void *matrix, cudaDataType type, size_t rows, size_t columns, size_t leading,
                 size_t stride, size_t count) {
    size_t bytes = type == CUDA_R_32F ? 4 : 2;
    size_t values = (count - 1) * stride + (columns - 1) * leading + rows;
    return leading >= rows && (size_t)matrix % bytes == 0 && is_allocated(matrix, values * bytes);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_op,
                                          cublasOperation_t b_op, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType a_type,
                                          int lda, long long a_stride, const void *b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void *beta, void *c, cudaDataType c_type, int ldc,
                                          long long c_stride, int count, cublasComputeType_t sums,
                                          cublasGemmAlgo_t algorithm) {
    REQUIRE(a_op == CUBLAS_OP_T && b_op == CUBLAS_OP_N && a_type == b_type);
    REQUIRE(holds(a, a_type, k, m, lda, a_stride, count));
    REQUIRE(holds(b, b_type, k, n, ldb, b_stride, count));
    REQUIRE(holds(c, c_type, m, n, ldc, c_stride, count));
    /* Not cuBLAS's rule but Auricle's: the accuracy budget rests on it. */
    REQUIRE(sums != CUBLAS_COMPUTE_16F);
    return products++, 0;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t sums, cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, 0, b,
                                      b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, sums, algorithm);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                           int m, int n, int k, const float *alpha, const float *a, int lda,
                           const float *b, int ldb, const float *beta, float *c, int ldc) {
    return cublasGemmEx(handle, a_op, b_op, m, n, k, alpha, a, CUDA_R_32F, lda, b, CUDA_R_32F, ldb,
                        beta, c, CUDA_R_32F, ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

/* Its matrices' addresses are a kernel's work, so only their shapes can be checked. */
cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, cublasOperation_t a_op,
                                   cublasOperation_t b_op, int m, int n, int k, const void *alpha,
                                   const void *const a[], cudaDataType a_type, int lda,
                                   const void *const b[], cudaDataType b_type, int ldb,
                                   const void *beta, void *const c[], cudaDataType c_type, int ldc,
                                   int count, cublasComputeType_t sums,
                                   cublasGemmAlgo_t algorithm) {
    REQUIRE(lda >= k && ldb >= k && ldc >= m && a_type == b_type && sums != CUBLAS_COMPUTE_16F);
    return products++, 0;
}

/* ggml links these, and calls them only on a card with virtual memory management. */
#define ABSENT(name) __asm__(".globl " #name "\n" #name " = absent")
__attribute__((used)) static CUresult absent(void) { return CUDA_ERROR_NOT_SUPPORTED; }
ABSENT(cuMemAddressFree);
ABSENT(cuMemAddressReserve);
ABSENT(cuMemCreate);
ABSENT(cuMemMap);
ABSENT(cuMemGetAllocationGranularity);
ABSENT(cuMemRelease);
ABSENT(cuMemSetAccess);
ABSENT(cuMemUnmap);
