/* Which instruction sets this CPU runs, and the microkernels of each. */
#ifndef WB_DISPATCH_H
#define WB_DISPATCH_H

/* These give the instruction sets of this build, slowest first, and whether this CPU has every feature that one needs. */
int wb_isa_count(void);
const char *wb_isa_name(int index);
int wb_runs_isa(int index);

/* Whether a core reads memory fastest as one sequential stream. Most are faster with several streams at once. */
int wb_prefers_one_stream(void);

/* The last table of `family` that needs no feature beyond those of `isa`; NULL if there is none. */
const void *wb_find_microkernels(const char *family, const char *isa);

#endif
