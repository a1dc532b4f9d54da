#define _GNU_SOURCE
#include "system.h"

#include <stdlib.h>
#include <string.h>

#if defined(_WIN32)
#include <windows.h>

double wb_seconds(void) {
    LARGE_INTEGER count, frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    return (double)count.QuadPart / frequency.QuadPart;
}

void wb_yield(void) { SwitchToThread(); }

/* Python has another C library than MinGW's, so getenv would not see changes to os.environ. */
const char *wb_variable(const char *name) {
    static _Thread_local char text[256];
    const DWORD length = GetEnvironmentVariableA(name, text, sizeof text);
    return length && length < sizeof text ? text : NULL;
}

ptrdiff_t wb_reported_l2_bytes(void) {
    DWORD size = 0;
    ptrdiff_t found = 0;
    GetLogicalProcessorInformation(NULL, &size);
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION *parts = malloc(size);
    if (parts && GetLogicalProcessorInformation(parts, &size))
        for (size_t i = 0; i < size / sizeof *parts && !found; i++)
            if (parts[i].Relationship == RelationCache && parts[i].Cache.Level == 2) found = parts[i].Cache.Size;
    free(parts);
    return found;
}

void wb_after_fork(void (*function)(void)) {}

/* Windows marks no thread as the first, so the first to ask is taken for it. */
int wb_is_first_thread(void) {
    static volatile LONG first;
    InterlockedCompareExchange(&first, GetCurrentThreadId(), 0);
    return first == (LONG)GetCurrentThreadId();
}

#else
#include <pthread.h>
#include <sched.h>
#include <time.h>

double wb_seconds(void) {
    struct timespec now;
#if defined(__APPLE__)
    clock_gettime(CLOCK_UPTIME_RAW, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

void wb_yield(void) { sched_yield(); }

const char *wb_variable(const char *name) { return getenv(name); }

void wb_after_fork(void (*function)(void)) { pthread_atfork(NULL, NULL, function); }
#endif

#if defined(__APPLE__)
#include <sys/sysctl.h>

static int64_t number_of(const char *name) {
    int64_t number = 0; /* some have 32 bits, and both CPUs are little-endian */
    size_t size = sizeof number;
    return sysctlbyname(name, &number, &size, NULL, 0) ? 0 : number;
}

/* Apple's performance cores share theirs in clusters. */
ptrdiff_t wb_reported_l2_bytes(void) {
    const int64_t sharers = number_of("hw.perflevel0.cpusperl2");
    return sharers ? number_of("hw.perflevel0.l2cachesize") / sharers : number_of("hw.l2cachesize");
}

int wb_is_first_thread(void) { return pthread_main_np(); }
#endif

#if defined(__linux__)
#include <ctype.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Two threads of one x86 core work on the same weights, so there the core's whole cache counts. */
ptrdiff_t wb_reported_l2_bytes(void) {
#if defined(__x86_64__) && defined(_SC_LEVEL2_CACHE_SIZE)
    const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return bytes > 0 ? bytes : 0;
#else
    return 0;
#endif
}

int wb_was_forked(void) {
    enum { PF_FORKNOEXEC = 0x40 };
    char text[512] = "";
    unsigned flags = 0;
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file) return 0;
    const char *name_end = fread(text, 1, sizeof text - 1, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end && sscanf(name_end, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 && flags & PF_FORKNOEXEC;
}

int wb_is_first_thread(void) { return syscall(SYS_gettid) == getpid(); }

struct probe {
    pthread_t thread;
    pthread_mutex_t *gate;
    long id;
};

static void *wait_at_gate(void *argument) {
    struct probe *probe = argument;
    probe->id = syscall(SYS_gettid);
    pthread_mutex_lock(probe->gate);
    pthread_mutex_unlock(probe->gate);
    return NULL;
}

/* Gives the stack that OpenMP's variables ask for, which count kilobytes unless a unit follows. */
static void set_worker_stack(pthread_attr_t *attributes) {
    char *text = getenv("OMP_STACKSIZE") ? getenv("OMP_STACKSIZE") : getenv("GOMP_STACKSIZE");
    if (!text) return;
    const size_t size = strtoul(text, &text, 10);
    while (isspace(*text)) text++;
    const int unit = tolower(*text);
    pthread_attr_setstacksize(attributes, size << (unit == 'b' ? 0 : unit == 'm' ? 20 : unit == 'g' ? 30 : 10));
}

int wb_startable_threads(int wanted) {
    struct probe *probes = calloc(wanted, sizeof *probes);
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_attr_t attributes;
    int count = 0;
    pthread_attr_init(&attributes);
    set_worker_stack(&attributes);
    pthread_mutex_lock(&gate);
    for (; probes && count < wanted; count++) {
        probes[count].gate = &gate;
        if (pthread_create(&probes[count].thread, &attributes, wait_at_gate, &probes[count])) break;
    }
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < count; i++) {
        pthread_join(probes[i].thread, NULL);
        /* A thread counts towards a limit for a moment after it is joined. Signal 0 only asks whether it is there. */
        for (int turn = 0; turn < 1000 && !syscall(SYS_tgkill, getpid(), probes[i].id, 0); turn++) sched_yield();
    }
    pthread_attr_destroy(&attributes);
    free(probes);
    return count;
}

void wb_own_cpus(struct cpus *cpus) {
    if (sched_getaffinity(0, sizeof *cpus, (cpu_set_t *)cpus)) memset(cpus, 0, sizeof *cpus);
}

void wb_move_to(const struct cpus *cpus) {
    static const struct cpus none;
    static _Thread_local struct cpus last;
    if (!memcmp(cpus, &last, sizeof last) || !memcmp(cpus, &none, sizeof none)) return;
    last = *cpus;
    sched_setaffinity(0, sizeof last, (const cpu_set_t *)&last);
}

#else
int wb_was_forked(void) { return 0; }
int wb_startable_threads(int wanted) { return wanted; }
void wb_own_cpus(struct cpus *cpus) { memset(cpus, 0, sizeof *cpus); }
void wb_move_to(const struct cpus *cpus) {}
#endif
