#include "dispatch.h"

#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

/* On each architecture a set includes those before it, so a count says which of them run. */
#if defined(__x86_64__)
static const char *const sets[] = {"generic", "avx2", "avx512", "avx512vnni"};

static int usable(void) {
    unsigned a, b, c, d;
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__get_cpuid(1, &a, &b, &c, &d) ||
        !(c & bit_F16C))
        return 1;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return 2;
    return __builtin_cpu_supports("avx512vnni") ? 4 : 3;
}
#elif defined(__aarch64__)
static const char *const sets[] = {"generic", "neon", "neondot"};

static int usable(void) {
#if defined(__linux__)
    return getauxval(AT_HWCAP) & 1 << 20 /* HWCAP_ASIMDDP */ ? 3 : 2;
#elif defined(__APPLE__)
    int dot = 0;
    size_t size = sizeof dot;
    return !sysctlbyname("hw.optional.arm.FEAT_DotProd", &dot, &size, NULL, 0) && dot ? 3 : 2;
#else
    return 2;
#endif
}
#elif defined(__arm__) && defined(__linux__)
static const char *const sets[] = {"generic", "neon"};

static int usable(void) { return getauxval(AT_HWCAP) & 1 << 12 /* HWCAP_NEON */ ? 2 : 1; }
#else
static const char *const sets[] = {"generic"};

static int usable(void) { return 1; }
#endif

#define DECLARE(family, set) extern const struct family##_tiles wb_##family##_##set;
#define ENTRY(family, set) {#family, #set, &wb_##family##_##set},
WB_TABLES(DECLARE)
static const struct {
    const char *family, *set;
    const void *tiles;
} tables[] = {WB_TABLES(ENTRY)};

const char *wb_usable_set(int index) { return index < usable() ? sets[index] : NULL; }

const void *wb_find_tiles(const char *family, const char *set) {
    const void *best = NULL;
    for (size_t s = 0; s < sizeof sets / sizeof *sets; s++) {
        for (size_t t = 0; t < sizeof tables / sizeof *tables; t++)
            if (!strcmp(tables[t].family, family) && !strcmp(tables[t].set, sets[s])) best = tables[t].tiles;
        if (!strcmp(sets[s], set)) break;
    }
    return best;
}
