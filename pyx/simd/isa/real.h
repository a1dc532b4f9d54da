/* The numbers that a float microkernel reads and writes. Some families are compiled a second time, for float16. */
#ifndef WB_REAL_H
#define WB_REAL_H

#if defined(WB_FLOAT16) && defined(WB_NEON)
typedef __fp16 real;
#elif defined(WB_FLOAT16)
typedef _Float16 real;
#else
typedef float real;
#endif

#endif
