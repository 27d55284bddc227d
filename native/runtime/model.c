/* Opens a model: reads the file's tables, and chooses the code for this machine. */
#include "model.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "context.h"
#include "cpu_count.h"
#include "cpu_features.h"
#include "error.h"

#define FORMAT_ND 2
#define MAX_FEATURE_BYTES 4096
#define MAX_REPORTS (1 << 24)
#define MAX_STATE_WORDS (1 << 20) /* a state takes one for each axis and four more */

/* Reads a table of words and strings. After a failure it yields zeros and empty strings, so one check at the end
 * is enough. */
typedef struct {
    const int64_t *words;
    int64_t words_left;
    bool failed;
} reader;

static reader open_table(const ge_file *file, const ge_section *section) {
    if (!section) return (reader){.failed = true};
    return (reader){(const int64_t *)(file->data + section->offset), (int64_t)(section->bytes / 8), false};
}

static bool require(reader *table, bool condition) {
    if (!condition) table->failed = true;
    return !table->failed;
}

static int64_t read_word(reader *table) {
    if (!require(table, table->words_left > 0)) return 0;
    table->words_left--;
    return *table->words++;
}

static const char *read_string(reader *table) {
    int64_t length = read_word(table), words = length / 8 + 1;
    const char *text = (const char *)table->words;
    if (!require(table, length >= 0 && words <= table->words_left && text[length] == '\0')) return "";
    table->words += words;
    table->words_left -= words;
    return text;
}

/* Reads a count, and allocates that many zeroed items. */
static void *read_array(reader *table, size_t item_bytes, int64_t *count) {
    *count = read_word(table);
    void *items = NULL;
    if (require(table, *count >= 0 && *count <= table->words_left)) items = calloc((size_t)*count + 1, item_bytes);
    if (!require(table, items != NULL)) *count = 0;
    return items;
}

static ge_tensor_spec *read_specs(reader *table, int64_t *count) {
    ge_tensor_spec *specs = read_array(table, sizeof *specs, count);
    for (int64_t i = 0; i < *count && !table->failed; i++) {
        ge_tensor_spec *spec = &specs[i];
        spec->name = read_string(table);
        spec->dtype = ge_dtype_by_code(read_word(table));
        spec->optional = read_word(table) != 0;
        spec->format = FORMAT_ND;
        spec->axes = read_array(table, sizeof *spec->axes, &spec->rank);
        require(table, spec->dtype && spec->rank <= GE_MAX_RANK);
        for (int64_t a = 0; a < spec->rank; a++) {
            ge_axis *axis = &spec->axes[a];
            axis->lowest = read_word(table);
            axis->highest = read_word(table);
            axis->expression = read_string(table);
            require(table, axis->lowest >= 0 && (axis->highest == -1 || axis->highest >= axis->lowest));
        }
    }
    return specs;
}

static void free_specs(ge_tensor_spec *specs, int64_t count) {
    for (int64_t i = 0; i < count; i++) free(specs[i].axes);
    free(specs);
}

typedef struct {
    uint32_t variant;
    int64_t abi_version, entry;
    const char *architecture, *features;
} target;

static bool can_run(const target *wanted, const char *label, ge_error *refusal) {
    if (wanted->abi_version > GE_ABI_VERSION) {
        ge_fail(refusal, GE_UNSUPPORTED,
                "%s needs runtime ABI version %" PRId64
                ", but this runtime has version %d. "
                "Upgrade graph-engine, or compile the model again",
                label, wanted->abi_version, GE_ABI_VERSION);
        return false;
    }
    if (strcmp(wanted->architecture, GE_ARCHITECTURE) != 0) {
        ge_fail(refusal, GE_UNSUPPORTED, "%s was compiled for %s, but this machine is %s. Compile it for this machine",
                label, wanted->architecture, GE_ARCHITECTURE);
        return false;
    }
    int missing = 0;
    for (const char *name = wanted->features; *name; name += strspn(name, ",")) {
        size_t length = strcspn(name, ",");
        if (!ge_cpu_has(name, length)) {
            if (!missing) ge_fail(refusal, GE_UNSUPPORTED, "%s needs CPU features that this machine lacks:", label);
            ge_error_append(refusal, "%s %.*s", missing++ ? "," : "", (int)length, name);
        }
        name += length;
    }
    if (missing) ge_error_append(refusal, ". Compile it on this machine, or for an older target");
    return !missing;
}

/* Targets are listed best first. Chooses the first that runs here or else the last, whose needs are the least. */
static bool choose_target(ge_model *model, const char *label, target *chosen, bool *runnable) {
    bool found = false;
    *runnable = false;
    for (uint32_t i = 0; i < model->file.section_count && !*runnable; i++) {
        const ge_section *section = &model->file.sections[i];
        if (section->kind != GE_SECTION_TARGET) continue;
        reader table = open_table(&model->file, section);
        chosen->variant = section->variant;
        chosen->abi_version = read_word(&table);
        chosen->entry = read_word(&table);
        chosen->architecture = read_string(&table);
        chosen->features = read_string(&table);
        if (table.failed || strnlen(chosen->features, MAX_FEATURE_BYTES) == MAX_FEATURE_BYTES) return false;
        found = true;
        *runnable = can_run(chosen, label, &model->refusal);
    }
    return found;
}

static bool read_gears(const ge_file *file, const ge_section *section, ge_description *description) {
    if (!section) return true;
    reader table = open_table(file, section);
    ge_gears *gears = &description->gears;
    gears->count = read_word(&table);
    gears->row_words = gears->label_words = read_word(&table);
    gears->table = table.words;
    if (!require(&table, (uint64_t)gears->count <= GE_MAX_GEARS && (uint64_t)gears->label_words <= 2)) return false;
    for (int64_t i = 0, inputs = description->input_count; i < inputs + description->output_count; i++) {
        ge_tensor_spec *spec = i < inputs ? &description->inputs[i] : &description->outputs[i - inputs];
        spec->gear_column = gears->row_words;
        gears->row_words += spec->rank;
    }
    return gears->count * gears->row_words == table.words_left;
}

static bool read_formats(const ge_file *file, const ge_section *section, ge_description *description) {
    if (!section) return true;
    reader table = open_table(file, section);
    for (int64_t i = 0; i < description->input_count; i++) description->inputs[i].format = read_word(&table);
    return !table.failed;
}

static bool read_cuda(const ge_file *file, const ge_section *section, ge_cuda_code *code) {
    if (!section) return true;
    reader table = open_table(file, section);
    code->capability = read_word(&table);
    code->report_count = read_word(&table);
    code->kernels = read_array(&table, sizeof *code->kernels, &code->kernel_count);
    for (int64_t i = 0; i < code->kernel_count; i++) {
        ge_cuda_kernel *kernel = &code->kernels[i];
        kernel->name = read_string(&table);
        kernel->threads = read_word(&table);
        kernel->shared_bytes = read_word(&table);
        kernel->parameter_count = read_word(&table);
        kernel->cubin = read_string(&table);
        require(&table, (uint64_t)kernel->parameter_count <= GE_MAX_KERNEL_PARAMETERS);
    }
    return require(&table, code->capability > 0 && (uint64_t)code->report_count <= MAX_REPORTS);
}

static bool read_tables(ge_model *model, uint32_t variant) {
    const ge_file *file = &model->file;
    ge_description *description = &model->description;

    reader signature = open_table(file, ge_file_find(file, GE_SECTION_SIGNATURE, variant));
    description->inputs = read_specs(&signature, &description->input_count);
    description->outputs = read_specs(&signature, &description->output_count);

    reader faults = open_table(file, ge_file_find(file, GE_SECTION_FAULTS, variant));
    model->faults = read_array(&faults, sizeof *model->faults, &model->fault_count);
    for (int64_t i = 0; i < model->fault_count; i++) model->faults[i] = read_string(&faults);

    reader info = open_table(file, ge_file_find(file, GE_SECTION_INFO, variant));
    description->info = read_string(&info);

    const ge_section *host_section = ge_file_find(file, GE_SECTION_HOST, variant);
    if (host_section) {
        reader host = open_table(file, host_section);
        description->host_operators = read_string(&host);
        if (host.failed) return false;
    }

    const ge_section *state_section = ge_file_find(file, GE_SECTION_STATE, variant);
    if (state_section) {
        reader state = open_table(file, state_section);
        description->state_words = read_word(&state);
        if (!require(&state, (uint64_t)description->state_words <= MAX_STATE_WORDS)) return false;
    }
    return !signature.failed && !faults.failed && !info.failed &&
           read_cuda(file, ge_file_find(file, GE_SECTION_CUDA, variant), &model->cuda) &&
           read_gears(file, ge_file_find(file, GE_SECTION_GEARS, variant), description) &&
           read_formats(file, ge_file_find(file, GE_SECTION_FORMATS, variant), description);
}

static ge_status load(ge_model *model, const char *label, ge_error *error) {
    ge_file *file = &model->file;
    target chosen = {0};
    bool runnable;
    if (!choose_target(model, label, &chosen, &runnable) || !read_tables(model, chosen.variant))
        return ge_fail_damaged(error, label, "one of its tables is missing or malformed");
    const ge_section *code = ge_file_find(file, GE_SECTION_CODE, chosen.variant);
    const ge_section *weights = ge_file_find(file, GE_SECTION_WEIGHTS, chosen.variant);
    if (!code || !weights || (uint64_t)chosen.entry >= code->bytes)
        return ge_fail_damaged(error, label, "its code or its weights are missing");

    model->weights = file->data + weights->offset;
    model->description.architecture = chosen.architecture;
    model->description.cuda_capability = model->cuda.capability;
    model->description.features = chosen.features;
    model->description.weight_bytes = (int64_t)weights->bytes;
    model->description.file = file->data;
    model->description.file_bytes = file->bytes;
    model->output_cache = ge_output_cache_create(model->description.output_count);
    size_t state_words = (size_t)model->description.state_words;
    if (state_words) model->state.words = calloc(state_words, sizeof(int64_t));
    if (!model->output_cache || (state_words && !model->state.words))
        return ge_fail(error, GE_NO_MEMORY, "out of memory while loading %s", label);

    if (runnable) {
        const uint8_t *start = ge_file_map_code(file, code);
        if (start)
            model->entry = (ge_entry)(uintptr_t)(start + chosen.entry);
        else
            ge_fail(&model->refusal, GE_UNSUPPORTED, "this system forbids running the code in %s: %s", label,
                    strerror(errno));
    }
    return GE_OK;
}

/* Takes over the file, which has been opened with this `status`. */
static ge_status make_model(ge_file file, ge_status status, const char *label, int threads, ge_model **opened,
                            ge_error *error) {
    *opened = NULL;
    if (threads < 0) status = ge_fail(error, GE_BAD_ARGUMENT, "the number of threads cannot be %d", threads);
    ge_model *model = status == GE_OK ? calloc(1, sizeof *model) : NULL;
    if (!model) {
        ge_file_close(&file);
        return status != GE_OK ? status : ge_fail(error, GE_NO_MEMORY, "out of memory while loading %s", label);
    }
    model->file = file;
    pthread_mutex_init(&model->cuda.uploading, NULL);
    if (threads == 0) threads = ge_available_cpus();
    model->threads = threads < GE_MAX_THREADS ? threads : GE_MAX_THREADS;
    status = load(model, label, error);
    if (status == GE_OK)
        *opened = model;
    else
        ge_model_close(model);
    return status;
}

ge_status ge_model_open_fd(int fd, const char *label, int threads, ge_model **opened, ge_error *error) {
    ge_file file;
    ge_status status = ge_file_open(&file, fd, label, error);
    return make_model(file, status, label, threads, opened, error);
}

ge_status ge_model_open_bytes(const void *data, size_t bytes, const char *label, int threads, ge_model **opened,
                              ge_error *error) {
    ge_file file;
    ge_status status = ge_file_copy(&file, data, bytes, label, error);
    return make_model(file, status, label, threads, opened, error);
}

ge_status ge_model_open(const char *path, int threads, ge_model **opened, ge_error *error) {
    *opened = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a pipe would otherwise wait for a writer */
    if (fd < 0) return ge_fail(error, GE_BAD_FILE, "cannot open %s: %s", path, strerror(errno));
    ge_status status = ge_model_open_fd(fd, path, threads, opened, error);
    close(fd);
    return status;
}

void ge_model_close(ge_model *model) {
    if (!model) return;
    ge_contexts_free(model);
    ge_cuda_code_free(&model->cuda);
    ge_output_cache_release(model->output_cache);
    free_specs(model->description.inputs, model->description.input_count);
    free_specs(model->description.outputs, model->description.output_count);
    free(model->faults);
    free(model->state.words);
    ge_file_close(&model->file);
    free(model);
}

const ge_description *ge_model_description(const ge_model *model) { return &model->description; }

int ge_model_threads(const ge_model *model) { return model->threads; }

ge_status ge_model_check_runnable(const ge_model *model, ge_error *error) {
    int any = -1;
    if (model->entry) return model->cuda.capability ? ge_model_choose_gpu(model, &any, error) : GE_OK;
    *error = model->refusal;
    return GE_UNSUPPORTED;
}

ge_status ge_model_choose_gpu(const ge_model *model, int *gpu, ge_error *error) {
    if (!atomic_load(&model->cuda.uploaded)) return ge_cuda_choose_gpu(&model->cuda, gpu, error);
    if (*gpu < 0) *gpu = model->cuda.gpu;
    return GE_OK; /* a run refuses any other */
}

ge_status ge_model_check_self_contained(const ge_model *model, ge_error *error) {
    if (!model->description.host_operators) return GE_OK;
    return ge_fail(error, GE_UNSUPPORTED,
                   "the model has host operators, which run only in Python: load it there with ge.load, or compile it "
                   "without them. They are %s",
                   model->description.host_operators);
}

bool ge_model_last_memory(const ge_model *model, int64_t memory[3]) {
    if (!atomic_load(&model->has_run)) return false;
    for (int i = 0; i < 3; i++) memory[i] = atomic_load(&model->last_memory[i]);
    return true;
}
