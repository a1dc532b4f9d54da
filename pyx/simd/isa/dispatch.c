#include "dispatch.h"

#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

/* What a CPU may have. meson.build says which of these each instruction set needs. */
enum { AVX2 = 1, AVX_VNNI = 2, AVX512 = 4, AVX512_VNNI = 8, NEON = 16, DOT = 32, HALF = 64, I8MM = 128 };

#if defined(__x86_64__)
static unsigned features(void) {
    unsigned a, b, c, d, found = AVX2;
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__get_cpuid(1, &a, &b, &c, &d) ||
        !(c & bit_F16C))
        return 0;
#if defined(WB_EMULATED)
    found |= AVX_VNNI | AVX512 | AVX512_VNNI;
#endif
    if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && a & 1 << 4) found |= AVX_VNNI;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        found |= AVX512;
    return __builtin_cpu_supports("avx512vnni") ? found | AVX512_VNNI : found;
}
#elif defined(__aarch64__) && defined(__linux__)
static unsigned features(void) {
    const unsigned long bits = getauxval(AT_HWCAP);
    const unsigned i8mm = getauxval(AT_HWCAP2) & 1 << 13 /* HWCAP2_I8MM */ ? I8MM : 0;
    return NEON | (bits & HWCAP_ASIMDDP ? DOT : 0) | (bits & HWCAP_ASIMDHP ? HALF : 0) | i8mm;
}
#elif defined(__aarch64__) && defined(__APPLE__)
static unsigned features(void) { return NEON | DOT | HALF; }
#elif defined(__aarch64__)
static unsigned features(void) { return NEON; }
#elif defined(__arm__) && defined(__linux__)
static unsigned features(void) { return getauxval(AT_HWCAP) & 1 << 12 /* HWCAP_NEON */ ? NEON : 0; }
#else
static unsigned features(void) { return 0; }
#endif

/* One core of a Zen 5, which is AMD's family 26, reads 41 GB/s from one place, and 30 GB/s from four. */
int wb_prefers_one_stream(void) {
#if defined(__x86_64__)
    unsigned a, b, c, d;
    const int is_amd = __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx;
    return is_amd && __get_cpuid(1, &a, &b, &c, &d) && (a >> 8 & 15) + (a >> 20 & 255) >= 26;
#else
    return 0;
#endif
}

#define ISA(name, needs) {#name, needs},
static const struct {
    const char *name;
    unsigned needs;
} isas[] = {WB_ISAS(ISA)};

#define DECLARE(family, isa) extern const struct family##_microkernels wb_##family##_##isa;
#define ENTRY(family, isa) {#family, #isa, &wb_##family##_##isa},
WB_TABLES(DECLARE)
static const struct {
    const char *family, *isa;
    const void *microkernels;
} tables[] = {WB_TABLES(ENTRY)};

#define COUNT(array) (int)(sizeof array / sizeof *array)

static unsigned needs(const char *isa) {
    int index = COUNT(isas) - 1;
    while (index && strcmp(isas[index].name, isa)) index--;
    return isas[index].needs;
}

int wb_isa_count(void) { return COUNT(isas); }

const char *wb_isa_name(int index) { return isas[index].name; }

int wb_runs_isa(int index) {
    static unsigned found; /* to ask can take a virtual machine 100 microseconds */
    if (!found) found = features();
    return !(isas[index].needs & ~found);
}

const void *wb_find_microkernels(const char *family, const char *isa) {
    for (int t = COUNT(tables) - 1; t >= 0; t--)
        if (!strcmp(tables[t].family, family) && !(needs(tables[t].isa) & ~needs(isa))) return tables[t].microkernels;
    return NULL;
}
