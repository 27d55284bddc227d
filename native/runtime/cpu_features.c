#include "cpu_features.h"

#include <stdint.h>
#include <string.h>

static bool is_named(const char *known, const char *name, size_t length) {
    return strlen(known) == length && memcmp(known, name, length) == 0;
}

#if defined(__x86_64__)

#include <cpuid.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { EAX, EBX, ECX, EDX };
enum { LEAF_1, LEAF_7, LEAF_7_1, LEAF_EXTENDED, LEAF_COUNT };
/* The register state that the operating system must save, as bits of XCR0. */
enum { ANY = 0, YMM = 0x6, ZMM = 0xE6, TILES = 0x60000 };

static const struct feature {
    const char *name;
    int leaf, reg, bit;
    uint32_t state;
} FEATURES[] = {
    {"cx8", LEAF_1, EDX, 8, ANY},
    {"cmov", LEAF_1, EDX, 15, ANY},
    {"mmx", LEAF_1, EDX, 23, ANY},
    {"fxsr", LEAF_1, EDX, 24, ANY},
    {"sse", LEAF_1, EDX, 25, ANY},
    {"sse2", LEAF_1, EDX, 26, ANY},
    {"sse3", LEAF_1, ECX, 0, ANY},
    {"pclmul", LEAF_1, ECX, 1, ANY},
    {"ssse3", LEAF_1, ECX, 9, ANY},
    {"fma", LEAF_1, ECX, 12, YMM},
    {"cx16", LEAF_1, ECX, 13, ANY},
    {"sse4.1", LEAF_1, ECX, 19, ANY},
    {"sse4.2", LEAF_1, ECX, 20, ANY},
    {"crc32", LEAF_1, ECX, 20, ANY},
    {"movbe", LEAF_1, ECX, 22, ANY},
    {"popcnt", LEAF_1, ECX, 23, ANY},
    {"xsave", LEAF_1, ECX, 26, YMM},
    {"avx", LEAF_1, ECX, 28, YMM},
    {"f16c", LEAF_1, ECX, 29, YMM},
    {"bmi", LEAF_7, EBX, 3, ANY},
    {"avx2", LEAF_7, EBX, 5, YMM},
    {"bmi2", LEAF_7, EBX, 8, ANY},
    {"avx512f", LEAF_7, EBX, 16, ZMM},
    {"avx512dq", LEAF_7, EBX, 17, ZMM},
    {"adx", LEAF_7, EBX, 19, ANY},
    {"avx512ifma", LEAF_7, EBX, 21, ZMM},
    {"avx512cd", LEAF_7, EBX, 28, ZMM},
    {"avx512bw", LEAF_7, EBX, 30, ZMM},
    {"avx512vl", LEAF_7, EBX, 31, ZMM},
    {"avx512vbmi", LEAF_7, ECX, 1, ZMM},
    {"avx512vbmi2", LEAF_7, ECX, 6, ZMM},
    {"gfni", LEAF_7, ECX, 8, ANY},
    {"avx512vnni", LEAF_7, ECX, 11, ZMM},
    {"avx512bitalg", LEAF_7, ECX, 12, ZMM},
    {"avx512vpopcntdq", LEAF_7, ECX, 14, ZMM},
    {"amx-bf16", LEAF_7, EDX, 22, TILES},
    {"avx512fp16", LEAF_7, EDX, 23, ZMM},
    {"amx-tile", LEAF_7, EDX, 24, TILES},
    {"amx-int8", LEAF_7, EDX, 25, TILES},
    {"avxvnni", LEAF_7_1, EAX, 4, YMM},
    {"avx512bf16", LEAF_7_1, EAX, 5, ZMM},
    {"amx-fp16", LEAF_7_1, EAX, 21, TILES},
    {"avxvnniint8", LEAF_7_1, EDX, 4, YMM},
    {"avxneconvert", LEAF_7_1, EDX, 5, YMM},
    {"amx-complex", LEAF_7_1, EDX, 8, TILES},
    {"sahf", LEAF_EXTENDED, ECX, 0, ANY},
    {"lzcnt", LEAF_EXTENDED, ECX, 5, ANY},
    {"prfchw", LEAF_EXTENDED, ECX, 8, ANY},
};

static unsigned leaves[LEAF_COUNT][4];
static uint32_t saved_state;

static void read_leaf(unsigned leaf, unsigned subleaf, unsigned registers[4]) {
    __get_cpuid_count(leaf, subleaf, &registers[EAX], &registers[EBX], &registers[ECX], &registers[EDX]);
}

static void read_cpuid(void) {
    read_leaf(1, 0, leaves[LEAF_1]);
    read_leaf(7, 0, leaves[LEAF_7]);
    if (leaves[LEAF_7][EAX] >= 1) read_leaf(7, 1, leaves[LEAF_7_1]);
    read_leaf(0x80000001, 0, leaves[LEAF_EXTENDED]);
    if (leaves[LEAF_1][ECX] & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved_state) : "c"(0) : "edx");
}

/* Linux kills a process that touches the tile registers without having asked. */
static bool request_tiles(void) {
    enum { ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18 };
    return syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0;
}

static bool is_present(const struct feature *feature) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_cpuid);
    if (!(leaves[feature->leaf][feature->reg] >> feature->bit & 1)) return false;
    if ((saved_state & feature->state) != feature->state) return false;
    return feature->state != TILES || request_tiles();
}

#else

#include <sys/auxv.h>

/* Bit numbers are those of Linux's asm/hwcap.h, which on an old system lacks the newer ones. */
static const struct feature {
    const char *name;
    unsigned long word;
    int bit;
} FEATURES[] = {
    {"fp-armv8", AT_HWCAP, 0},  {"neon", AT_HWCAP, 1},  {"crc", AT_HWCAP, 7},      {"lse", AT_HWCAP, 8},
    {"fullfp16", AT_HWCAP, 10}, {"rdm", AT_HWCAP, 12},  {"dotprod", AT_HWCAP, 20}, {"sve", AT_HWCAP, 22},
    {"fp16fml", AT_HWCAP, 23},  {"sve2", AT_HWCAP2, 1}, {"i8mm", AT_HWCAP2, 13},   {"bf16", AT_HWCAP2, 14},
};

static bool is_present(const struct feature *feature) { return getauxval(feature->word) >> feature->bit & 1; }

#endif

bool ge_cpu_has(const char *name, size_t length) {
    for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++)
        if (is_named(FEATURES[i].name, name, length)) return is_present(&FEATURES[i]);
    return false;
}
