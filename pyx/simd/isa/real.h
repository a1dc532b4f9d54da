/* The numbers that a float tile reads and writes. Some families are compiled a second time, for float16. */
#ifndef WB_REAL_H
#define WB_REAL_H

#ifdef WB_FLOAT16
typedef __fp16 real;
#else
typedef float real;
#endif

#endif
