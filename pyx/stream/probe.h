/* Finds out how many more threads the system will start, under its limits on memory and on processes. */
#ifndef WB_PROBE_H
#define WB_PROBE_H

/* What is known of the workers that OpenMP keeps for this thread. */
struct pool {
    int workers;
    double next_probe;
};
static _Thread_local struct pool wb_pool;

#ifdef __linux__
#include <ctype.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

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

/* Starts up to `wanted` threads at once, ends them, and returns how many there were. */
static int wb_startable_threads(int wanted) {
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
#else
static int wb_startable_threads(int wanted) { return wanted; }
#endif

#endif
