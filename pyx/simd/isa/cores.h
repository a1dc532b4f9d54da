/* What kind of core this is, where that matters beyond its instruction set. */
#ifndef WB_CORES_H
#define WB_CORES_H

#if defined(__aarch64__) && defined(__linux__)
#include <stdio.h>
#include <sys/auxv.h>

/* Arm's Cortex-A53 and A55. */
static inline int wb_is_in_order(unsigned long midr) {
    return (midr & 0xff00fff0) == 0x4100d030 || (midr & 0xff00fff0) == 0x4100d050;
}

/* Whether all the cores run instructions in order. To ask takes some microseconds. */
static inline int wb_runs_in_order(void) {
    unsigned long midr = 0;
    if (getauxval(AT_HWCAP) & HWCAP_CPUID) __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
    for (int cpu = 0; wb_is_in_order(midr); cpu++) {
        char path[80];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/regs/identification/midr_el1", cpu);
        FILE *file = fopen(path, "re");
        if (!file) return 1;
        if (fscanf(file, "%lx", &midr) != 1) midr = 0;
        fclose(file);
    }
    return 0;
}
#else
static inline int wb_runs_in_order(void) { return 0; }
#endif

#endif
