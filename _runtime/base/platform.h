/* What the runtime needs from the compiler, the processor and the operating system. */
#ifndef COITERATE_PLATFORM_H
#define COITERATE_PLATFORM_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <sched.h>
#include <sys/mman.h>
#include <time.h>
#endif

#ifdef __SANITIZE_ADDRESS__ /* instrumenting every inlined copy of a kernel would take minutes */
#define CO_INLINE static inline
#else
#define CO_INLINE static inline __attribute__((always_inline))
#endif
#define CO_KERNEL static __attribute__((unused, noinline))

#ifdef _WIN32 /* which exports only what is marked */
#define CO_HIDDEN
#else
#define CO_HIDDEN __attribute__((visibility("hidden")))
#endif

#if defined(__x86_64__)
#define CO_X86 1
#else
#define CO_X86 0
#endif

/* AddressSanitizer is told which bytes of a shared allocation belong to no buffer. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define CO_RED_ZONE 256
#define co_poison(start, n_bytes) __asan_poison_memory_region(start, n_bytes)
#else
#define CO_RED_ZONE 0
#define co_poison(start, n_bytes) ((void)0)
#endif

/* The address need not be valid. */
#define co_prefetch(base, n_bytes) __builtin_prefetch((const void *)((uintptr_t)(base) + (n_bytes)))
#define co_lowest_bit(word) __builtin_ctzll(word)
#define co_atomic_add(counter, amount) __atomic_fetch_add(counter, amount, __ATOMIC_SEQ_CST)
#define co_atomic_load(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)

static inline int co_atomic_replace(int64_t *word, int64_t expected, int64_t replacement) {
    return __atomic_compare_exchange_n(
        word, &expected, replacement, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

#ifdef _WIN32
static inline double co_seconds(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return (double)now.QuadPart / (double)frequency.QuadPart;
}
static inline void co_yield_thread(void) { SwitchToThread(); }
static inline void co_nap(void) { Sleep(1); }
#else
static inline double co_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
static inline void co_yield_thread(void) { sched_yield(); }
static inline void co_nap(void) {
    struct timespec nap = {0, 50000};
    nanosleep(&nap, NULL);
}
#endif

static inline void co_pause(void) {
#if CO_X86
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* One round of waiting for another thread: spinning, then giving way, and at last asleep. */
static inline void co_back_off(int64_t *n_waits) {
    if (++*n_waits < 200) co_pause();
    else if (*n_waits < 2000) co_yield_thread();
    else co_nap();
}

/* Faulting a large result in by small pages costs more than computing it. */
static inline void co_advise_huge_pages(void *start, size_t n_bytes) {
#ifdef MADV_HUGEPAGE
    uintptr_t slack = (uintptr_t)start % 4096;
    if (n_bytes >= (1 << 21)) madvise((char *)start - slack, n_bytes + slack, MADV_HUGEPAGE);
#endif
}

#endif
