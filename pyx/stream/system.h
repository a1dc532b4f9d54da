/* What the stream needs from the operating system. system.c has it for Linux, macOS and Windows. */
#ifndef WB_SYSTEM_H
#define WB_SYSTEM_H

#include <stddef.h>
#include <stdint.h>

/* Reads the monotonic clock that Python's time.perf_counter reads. */
double wb_seconds(void);
/* Lets another thread have this core. */
void wb_yield(void);
/* An environment variable, or NULL. The text lasts until this thread's next call. */
const char *wb_variable(const char *name);
/* One core's second-level cache, where the CPU or the system reports that directly; or 0. */
ptrdiff_t wb_reported_l2_bytes(void);

/* Whether the process is a forked copy that has not called exec. */
int wb_was_forked(void);
/* Has a function called in the child of every later fork. */
void wb_after_fork(void (*function)(void));
int wb_is_first_thread(void);
/* Starts up to `wanted` threads with OpenMP's stack size at once, ends them, and returns how many there were. */
int wb_startable_threads(int wanted);

/* A set of CPUs, as Linux has it. On other systems it stays empty, and threads run where the scheduler puts them. */
struct cpus {
    uint64_t words[16];
};
/* Those on which this thread may run. */
void wb_own_cpus(struct cpus *cpus);
/* Confines this thread to a set, unless that is empty. To repeat a call costs nothing. */
void wb_move_to(const struct cpus *cpus);

#endif
