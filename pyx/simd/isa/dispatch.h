/* Which instruction sets this CPU runs, and the tiles of each. */
#ifndef WB_DISPATCH_H
#define WB_DISPATCH_H

/* The sets that this CPU runs, slowest first; NULL past the last. */
const char *wb_usable_set(int index);

/* The table of `family` that was built for `set`, or else for the best set that it includes; NULL if there is none. */
const void *wb_find_tiles(const char *family, const char *set);

#endif
