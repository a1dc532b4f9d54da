/* What kind of core this is, where that matters beyond its instruction set. */
#ifndef WB_CORES_H
#define WB_CORES_H

#if defined(__aarch64__) && defined(__linux__)
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Arm's Cortex-A53 and A55. */
static inline int wb_is_in_order(unsigned long midr) {
    return (midr & 0xff00fff0) == 0x4100d030 || (midr & 0xff00fff0) == 0x4100d050;
}

/* Whether all the cores that this thread may use run instructions in order. To ask takes some microseconds. */
static inline int wb_runs_in_order(void) {
    unsigned long midr = 0, allowed[16] = {0};
    if (getauxval(AT_HWCAP) & HWCAP_CPUID) __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
    syscall(SYS_sched_getaffinity, 0, sizeof allowed, allowed);
    for (unsigned cpu = 0; cpu < 8 * sizeof allowed && wb_is_in_order(midr); cpu++) {
        if (!(allowed[cpu / 64] >> cpu % 64 & 1)) continue;
        char path[80];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%u/regs/identification/midr_el1", cpu);
        FILE *file = fopen(path, "re");
        if (!file) break;
        if (fscanf(file, "%lx", &midr) != 1) midr = 0;
        fclose(file);
    }
    return wb_is_in_order(midr);
}
#else
static inline int wb_runs_in_order(void) { return 0; }
#endif

#endif
