/* A thread's floating-point mode: how it rounds, whether it flushes subnormals, and what traps.
 *
 * The flags that record an overflow or an underflow are no part of it, and are left as they are. */
#ifndef COITERATE_FLOAT_MODE_H
#define COITERATE_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)

/* The mode has the control bits of MXCSR in its low 16 bits. Above them are the rounding and the
 * precision of the x87 unit, which computes `long double`. */
#define CO_SSE_CONTROL 0xFFC0u
#define CO_X87_CONTROL 0x0F00u

static inline uint64_t co_get_float_mode(void) {
    uint32_t sse;
    uint16_t x87;
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(sse), "=m"(x87));
    return (sse & CO_SSE_CONTROL) | (x87 & CO_X87_CONTROL) << 16;
}

static inline void co_set_float_mode(uint64_t mode) {
    uint32_t sse;
    uint16_t x87;
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(sse), "=m"(x87));
    sse = (sse & ~CO_SSE_CONTROL) | (mode & CO_SSE_CONTROL);
    x87 = (x87 & ~CO_X87_CONTROL) | (mode >> 16);
    __asm__ volatile("ldmxcsr %0; fldcw %1" : : "m"(sse), "m"(x87) : "memory");
}

#elif defined(__aarch64__)

/* FPCR holds only controls; the flags are in FPSR. */
static inline uint64_t co_get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void co_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else /* standard C can reach only the rounding */

#include <fenv.h>

static inline uint64_t co_get_float_mode(void) { return (uint64_t)fegetround(); }
static inline void co_set_float_mode(uint64_t mode) { fesetround((int)mode); }

#endif
#endif
