/* What the stream needs from the CPU and the system, and Cython cannot say: atomics, float flags and a clock. */
#ifndef WB_MACHINE_H
#define WB_MACHINE_H

#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef _OPENMP
#include <omp.h>
#define WB_OPENMP _OPENMP
#else
#define WB_OPENMP 0
#endif

/* Whether the process is a forked copy that has not called exec, and whether this may be the thread that forked. */
#ifdef __linux__
#include <sys/syscall.h>
#define WB_LINUX 1
static inline int wb_was_forked(void) {
    char text[512] = "";
    unsigned flags = 0;
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file) return 0;
    const char *name_end = fread(text, 1, sizeof text - 1, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end && sscanf(name_end, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 && flags & 0x40; /* PF_FORKNOEXEC */
}
static inline int wb_is_first_thread(void) { return syscall(SYS_gettid) == getpid(); }
#else
#define WB_LINUX 0
static inline int wb_was_forked(void) { return 0; }
static inline int wb_is_first_thread(void) { return 1; }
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
    if (turn % 512 == 511) sched_yield();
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

/* The level 2 cache that an x86 core says it has, or 0. */
static inline long wb_reported_l2_bytes(void) {
#if defined(__x86_64__) && defined(_SC_LEVEL2_CACHE_SIZE)
    return sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
    return 0;
#endif
}

/* If OpenMP binds its threads, lists up to `room` CPUs that it binds them to. Returns how many it listed. */
static inline int wb_openmp_cpus(int *cpus, int room) {
    int count = 0;
#if WB_OPENMP >= 201511
    if (omp_get_proc_bind() == omp_proc_bind_false) return 0;
    for (int place = 0; place < omp_get_num_places() && count + omp_get_place_num_procs(place) <= room; place++) {
        omp_get_place_proc_ids(place, cpus + count);
        count += omp_get_place_num_procs(place);
    }
#endif
    return count;
}

/* Whether it has been decided where this thread's workers run: by OpenMP's binding, or by a CPU mask of its own. */
static inline int wb_is_placed(void) {
#ifdef __linux__
    cpu_set_t own, first;
    int cpus[CPU_SETSIZE];
    if (wb_openmp_cpus(cpus, CPU_SETSIZE)) return 1;
    if (!sched_getaffinity(0, sizeof own, &own) && !sched_getaffinity(getpid(), sizeof first, &first))
        return !CPU_EQUAL(&own, &first);
#endif
    return 0;
}

static inline double wb_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

#endif
