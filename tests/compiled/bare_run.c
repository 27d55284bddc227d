/* Runs compiled models on a bare machine in Bochs, which prints what is sent to port 0xE9. tests/emulation.py lays the
 * runs out on its disk. For each this sends the entry's status, and then each output's sizes and elements. */
#include "ge_abi.h"

typedef struct {
    int64_t rank, element_bytes, bytes, shape[32];
    void *data;
} result;

typedef struct run {
    struct run *next;
    ge_entry entry;
    const uint8_t *weights;
    const ge_input *inputs;
    int64_t threads, result_count;
    result *results;
} run;

/* A call, with what the services need. */
typedef struct {
    ge_call call;
    run *run;
    char *unused, *regions[GE_MAX_REGIONS];
    int64_t region_bytes[GE_MAX_REGIONS];
} context;

static void send(const void *data, int64_t bytes) {
    __asm__ volatile("rep outsb" : "+S"(data), "+c"(bytes) : "d"(0xE9) : "memory");
}

static void out(uint16_t port, uint8_t value) { __asm__ volatile("outb %0, %1" : : "a"(value), "d"(port)); }

/* From the first ATA disk, by its registers at 0x1F0. */
static void read_sector(uint32_t sector, void *to) {
    uint8_t command[] = {1, sector, sector >> 8, sector >> 16, 0xE0, 0x20}, status;
    for (int i = 0; i < 6; i++) out(0x1F2 + i, command[i]);
    do __asm__ volatile("inb %1, %0" : "=a"(status) : "d"((uint16_t)0x1F7));
    while ((status & 0x88) != 0x08); /* until it is not busy, and has data */
    int64_t words = 256;
    __asm__ volatile("rep insw" : "+D"(to), "+c"(words) : "d"(0x1F0) : "memory");
}

/* Filled with NaN, so that a read of what was never written shows. */
static void *allocate(context *c, int64_t bytes) {
    char *start = c->unused, *to = start;
    c->unused += (bytes / GE_ALIGNMENT + 1) * GE_ALIGNMENT;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(bytes) : "a"(0xFF) : "memory");
    return start;
}

static int64_t launch(ge_call *call, ge_kernel kernel, const int64_t *args, int64_t chunks, int64_t scratch_bytes) {
    context *c = (context *)call;
    int64_t *scratch = allocate(c, scratch_bytes);
    *scratch = 0;
    for (int64_t chunk = chunks - 1; chunk >= 0; chunk--) kernel(args, chunk, chunk + 1, scratch);
    c->unused = (char *)scratch;
    return 0;
}

static void *reserve(ge_call *call, int64_t region, int64_t bytes) {
    context *c = (context *)call;
    if (!c->regions[region] || c->region_bytes[region] < bytes) {
        c->regions[region] = allocate(c, bytes);
        c->region_bytes[region] = bytes;
    }
    return c->regions[region];
}

static void *output(ge_call *call, int64_t index, const int64_t *shape) {
    result *r = &((context *)call)->run->results[index];
    r->bytes = r->element_bytes;
    for (int64_t axis = 0; axis < r->rank; axis++) r->bytes *= r->shape[axis] = shape[axis];
    return r->data = allocate((context *)call, r->bytes);
}

static int64_t interrupted(ge_call *call) { return !call; }

__attribute__((section(".text.startup"))) void start(void) {
    static const ge_services services = {
        .launch = launch, .reserve = reserve, .output = output, .interrupted = interrupted};
    for (uint32_t sector = 0; sector < SECTORS; sector++) read_sector(sector, (char *)RUNS + 512 * sector);
    send("results:", 8);
    for (run *r = *(run **)RUNS; r; r = r->next) {
        context c = {.call = {.services = &services, .weights = r->weights, .inputs = r->inputs, .threads = r->threads},
                     .run = r,
                     .unused = (char *)HEAP};
        int64_t status = r->entry(&c.call);
        send(&status, sizeof status);
        for (result *each = r->results; !status && each < r->results + r->result_count; each++) {
            send(each->shape, each->rank * 8);
            send(each->data, each->bytes);
        }
    }
}
