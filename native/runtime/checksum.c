#include "checksum.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "cpu_features.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_FEATURE "sse4.2"
#define CRC_TARGET "sse4.2"
#define CRC_WORD(state, word) ((uint32_t)_mm_crc32_u64(state, word))
#else
#include <arm_acle.h>
#define CRC_FEATURE "crc"
#define CRC_TARGET "+crc"
#define CRC_WORD(state, word) __crc32cd(state, word)
#endif

/* Polynomials are bit-reversed: the top bit is the constant term. */
#define POLYNOMIAL 0x82F63B78u
#define ONE 0x80000000u
enum { STREAM_BYTES = 8192 };

static uint32_t byte_table[256];
static uint32_t stream_shift; /* x^(8 STREAM_BYTES): multiplying a state by it skips that many zero bytes */
static bool has_instruction;
static pthread_once_t prepared = PTHREAD_ONCE_INIT;

static uint32_t times_x(uint32_t a) { return (a >> 1) ^ (a & 1 ? POLYNOMIAL : 0); }

static uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (uint32_t term = ONE; term; term >>= 1, a = times_x(a))
        if (b & term) product ^= a;
    return product;
}

static void prepare(void) {
    const uint32_t byte_shift = ONE >> 8;
    for (uint32_t byte = 0; byte < 256; byte++) byte_table[byte] = multiply(byte, byte_shift);
    stream_shift = byte_shift;
    for (int bytes = 1; bytes < STREAM_BYTES; bytes *= 2) stream_shift = multiply(stream_shift, stream_shift);
    has_instruction = ge_cpu_has(CRC_FEATURE, strlen(CRC_FEATURE));
}

static uint32_t update_bytes(uint32_t state, const uint8_t *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) state = (state >> 8) ^ byte_table[(state ^ data[i]) & 0xFF];
    return state;
}

static uint64_t word_at(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

/* The instruction has a latency of three cycles, so three independent streams run three times as fast as one. */
__attribute__((target(CRC_TARGET))) static uint32_t update_words(uint32_t state, const uint8_t *data, size_t bytes) {
    for (; bytes >= 3 * STREAM_BYTES; data += 3 * STREAM_BYTES, bytes -= 3 * STREAM_BYTES) {
        uint32_t second = 0, third = 0;
        for (size_t i = 0; i < STREAM_BYTES; i += 8) {
            state = CRC_WORD(state, word_at(data + i));
            second = CRC_WORD(second, word_at(data + STREAM_BYTES + i));
            third = CRC_WORD(third, word_at(data + 2 * STREAM_BYTES + i));
        }
        state = multiply(multiply(state, stream_shift) ^ second, stream_shift) ^ third;
    }
    for (; bytes >= 8; data += 8, bytes -= 8) state = CRC_WORD(state, word_at(data));
    return update_bytes(state, data, bytes);
}

uint32_t ge_crc32c_portable(uint32_t crc, const void *data, size_t bytes) {
    pthread_once(&prepared, prepare);
    return ~update_bytes(~crc, data, bytes);
}

uint32_t ge_crc32c(uint32_t crc, const void *data, size_t bytes) {
    pthread_once(&prepared, prepare);
    return has_instruction ? ~update_words(~crc, data, bytes) : ge_crc32c_portable(crc, data, bytes);
}
