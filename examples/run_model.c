/* Runs an .om of fixed shapes without Python, and prints the median time of a run.
 *
 *     cc run_model.c $(ge config --cflags --libs) -o run_model
 *     ./run_model MODEL.om RUNS OUTPUT.bin INPUT.bin...
 *
 * Each input's file has its raw bytes, as NumPy's tofile writes them. The output's file gets all outputs in order. */
#include <acl/acl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void require(int holds, const char *what) {
    if (holds) return;
    const char *why = aclGetRecentErrMsg();
    fprintf(stderr, "run_model: cannot %s%s%s\n", what, why ? ": " : "", why ? why : "");
    exit(1);
}

/* The device is the CPU, so the program may read and write its memory directly. */
static void *add_buffer(aclmdlDataset *dataset, size_t bytes) {
    void *memory = NULL;
    require(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST) == ACL_SUCCESS, "allocate a tensor");
    require(aclmdlAddDatasetBuffer(dataset, aclCreateDataBuffer(memory, bytes)) == ACL_SUCCESS, "add a buffer");
    return memory;
}

static void destroy(aclmdlDataset *dataset) {
    for (size_t i = 0; i < aclmdlGetDatasetNumBuffers(dataset); i++) {
        aclrtFree(aclGetDataBufferAddr(aclmdlGetDatasetBuffer(dataset, i)));
        aclDestroyDataBuffer(aclmdlGetDatasetBuffer(dataset, i));
    }
    aclmdlDestroyDataset(dataset);
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_time(uint32_t model, const aclmdlDataset *inputs, aclmdlDataset *outputs, size_t runs) {
    double *times = calloc(runs, sizeof *times);
    require(times != NULL, "allocate memory");
    for (size_t i = 0; i < runs; i++) {
        const double start = milliseconds();
        require(aclmdlExecute(model, inputs, outputs) == ACL_SUCCESS, "run the model");
        times[i] = milliseconds() - start;
    }
    qsort(times, runs, sizeof *times, compare);
    const double median = times[runs / 2];
    free(times);
    return median;
}

int main(int argc, char **argv) {
    const long runs = argc >= 4 ? strtol(argv[2], NULL, 10) : 0;
    require(runs > 0, "read the arguments: MODEL.om RUNS OUTPUT.bin INPUT.bin...");
    uint32_t model = 0;
    aclmdlDesc *desc = aclmdlCreateDesc();
    require(aclInit(NULL) == ACL_SUCCESS && aclrtSetDevice(0) == ACL_SUCCESS, "initialise");
    require(aclmdlLoadFromFile(argv[1], &model) == ACL_SUCCESS && aclmdlGetDesc(desc, model) == ACL_SUCCESS, "load");
    require(aclmdlGetNumInputs(desc) == (size_t)argc - 4, "match the files to the model's inputs");

    aclmdlDataset *inputs = aclmdlCreateDataset(), *outputs = aclmdlCreateDataset();
    for (size_t i = 0; i < aclmdlGetNumInputs(desc); i++) {
        const size_t bytes = aclmdlGetInputSizeByIndex(desc, i);
        FILE *file = fopen(argv[4 + i], "rb");
        require(file && fread(add_buffer(inputs, bytes), bytes, 1, file) == 1, "read all of an input");
        fclose(file);
    }
    for (size_t i = 0; i < aclmdlGetNumOutputs(desc); i++) add_buffer(outputs, aclmdlGetOutputSizeByIndex(desc, i));
    printf("%.3f ms\n", median_time(model, inputs, outputs, (size_t)runs));

    FILE *file = fopen(argv[3], "wb");
    require(file != NULL, "open the output's file");
    for (size_t i = 0; i < aclmdlGetNumOutputs(desc); i++) {
        const aclDataBuffer *buffer = aclmdlGetDatasetBuffer(outputs, i);
        require(fwrite(aclGetDataBufferAddr(buffer), aclGetDataBufferSizeV2(buffer), 1, file) == 1, "write an output");
    }
    require(fclose(file) == 0, "write the outputs");
    destroy(inputs);
    destroy(outputs);
    aclmdlDestroyDesc(desc);
    return aclmdlUnload(model) != ACL_SUCCESS || aclFinalize() != ACL_SUCCESS;
}
