/* What the stream needs from the CPU and the compiler, and Cython cannot say: atomics, float flags and OpenMP's facts. */
#ifndef WB_MACHINE_H
#define WB_MACHINE_H

#include <stdint.h>

#include "system.h"

#ifdef _OPENMP
#include <omp.h>
#define WB_OPENMP _OPENMP
#else
#define WB_OPENMP 0
#endif

/* Under AddressSanitizer, the arena has gaps between its buffers, and a step can reach only its own. Tables come from
 * calloc there, because the sanitizer cannot see into Python's pools. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define WB_GUARD 64
#define wb_poison __asan_poison_memory_region
#define wb_unpoison __asan_unpoison_memory_region
#define wb_calloc calloc
#define wb_free free
#else
#define WB_GUARD 0
#define wb_poison(memory, size) (void)0
#define wb_unpoison(memory, size) (void)0
#define wb_calloc PyMem_Calloc
#define wb_free PyMem_Free
#endif

static inline uint32_t wb_read(const uint32_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
static inline void wb_write(uint32_t *word, uint32_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
static inline void wb_subtract(uint32_t *word, uint32_t value) { __atomic_fetch_sub(word, value, __ATOMIC_ACQ_REL); }
static inline int wb_exchange(uint32_t *word, uint32_t expected, uint32_t value) {
    return __atomic_compare_exchange_n(word, &expected, value, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

/* One turn of a busy wait. Now and then it gives way, in case the thread waited for needs this core. */
static inline void wb_relax(unsigned turn) {
    if (turn % 512 == 511) wb_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) || __ARM_ARCH >= 7
    __asm__ volatile("yield");
#endif
}

/* The thread's floating-point control word; its value for rounding to nearest without traps; and the bits in it that
 * flush subnormals to zero. */
#if defined(__x86_64__)
#define WB_USUAL_FLAGS 0x1f80
#define WB_FLUSH 0x8040
#define WB_GET_FLAGS(flags) __asm__ volatile("stmxcsr %0" : "=m"(flags))
#define WB_SET_FLAGS(flags) __asm__ volatile("ldmxcsr %0" : : "m"(flags) : "memory")
#elif defined(__aarch64__)
#define WB_FLUSH (1 << 24)
#define WB_GET_FLAGS(flags) __asm__ volatile("mrs %x0, fpcr" : "=r"(flags))
#define WB_SET_FLAGS(flags) __asm__ volatile("msr fpcr, %x0" : : "r"((uint64_t)flags) : "memory")
#elif defined(__arm__) && defined(__ARM_FP)
#define WB_FLUSH (1 << 24)
#define WB_GET_FLAGS(flags) __asm__ volatile("vmrs %0, fpscr" : "=r"(flags))
#define WB_SET_FLAGS(flags) __asm__ volatile("vmsr fpscr, %0" : : "r"(flags) : "memory")
#else
#define WB_FLUSH 0
#define WB_GET_FLAGS(flags) flags = 0
#define WB_SET_FLAGS(flags) (void)flags
#endif

#ifndef WB_USUAL_FLAGS
#define WB_USUAL_FLAGS 0
#endif

static inline uint32_t wb_float_flags(void) {
    uint32_t flags;
    WB_GET_FLAGS(flags);
    return flags;
}
static inline void wb_set_float_flags(uint32_t flags) { WB_SET_FLAGS(flags); }
static inline void wb_flush_subnormals(int flushes) { wb_set_float_flags(WB_USUAL_FLAGS | (flushes ? WB_FLUSH : 0)); }

static inline int wb_count_bits(uint64_t word) { return __builtin_popcountll(word); }

/* What is known of the workers that OpenMP keeps for this thread. */
struct pool {
    int workers;
    double next_probe;
};
static inline struct pool *wb_own_pool(void) {
    static _Thread_local struct pool pool;
    return &pool;
}

static inline int wb_openmp_binds(void) {
#if WB_OPENMP >= 201511
    return omp_get_proc_bind() != omp_proc_bind_false;
#else
    return 0;
#endif
}

/* If OpenMP binds its threads, lists up to `room` CPUs that it binds them to. Returns how many it listed. */
static inline int wb_openmp_cpus(int *cpus, int room) {
    int count = 0;
#if WB_OPENMP >= 201511
    if (!wb_openmp_binds()) return 0;
    for (int place = 0; place < omp_get_num_places() && count + omp_get_place_num_procs(place) <= room; place++) {
        omp_get_place_proc_ids(place, cpus + count);
        count += omp_get_place_num_procs(place);
    }
#endif
    return count;
}

#endif
