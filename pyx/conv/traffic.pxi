# The cost model for a core whose small cache has memory right behind it, as on a Raspberry Pi 3 or 4.
#
# Data that is used again after so many other bytes has left the cache with a probability that `miss_rate` gives. Each
# miss moves bytes to or from memory, at `byte_cost`. Against that stands the work that small blocks add. The same
# model chooses a chain's bands and strips here, its cuts in lowering/chain_cuts.py, and the blocks of Winograd's method
# in lowering/winograd_blocks.py.

cpdef enum:
    SMALL_CACHE = 256 << 10  # a core with more has a third level too, whose hits cost less than small blocks do
    MOST_SHARERS = 4  # cores of one cache

cdef enum:
    NARROWEST_STRIP = 8  # columns of any link

cdef double MEMORY_BYTE = costs.MEMORY_BYTE, KEPT_BYTE = costs.KEPT_BYTE
cdef double BAND = costs.BAND, BAND_WEIGHT_BYTE = costs.BAND_WEIGHT_BYTE


cpdef double miss_rate(double nbytes, double cache) noexcept:
    """Return the share of a working set that a cache loses. Some of its sets overflow well before it is full."""
    return min(max((nbytes / cache - 0.65) / 0.6, 0.0), 1.0)


cpdef Py_ssize_t usable_cache(Py_ssize_t share, int threads) noexcept:
    """Return the bytes to block for. A lone thread takes the whole cache where bands for its share would be tiny."""
    return MOST_SHARERS * share if threads == 1 and share < SMALL_CACHE else share


cpdef double byte_cost(int threads) noexcept:
    """Return what a byte of traffic costs. All the cores share one path to memory, so all wait for each one's bytes."""
    return MEMORY_BYTE * min(threads, MOST_SHARERS)


cdef double blocking_cost(
    const Link* links, Py_ssize_t count, PyObject** stages, double cache, int threads, double work, Py_ssize_t strips,
    Py_ssize_t bands, double rows, double room,
) noexcept:
    """Return what traffic and extra work add to the `work` of one image, if the last link has `rows` rows in a band.

    Threads run the same step at the same time, so those that share a cache hold and fetch its weights once. The cost
    is infinite if the links need more than `room` bytes of scratch.
    """
    cdef double tasks = <double>strips * bands, sharers = min(threads, MOST_SHARERS, tasks)
    cdef double columns = <double>links[count - 1].image.size[2] / strips
    cdef double held = 0, held_after = 0, passes = 0, panel = 0, blocks, kept, row_bytes
    cdef double working_set = 0, block_bytes = 0, cycled = 0, traffic = 0, extra = 0
    cdef const Image* image
    cdef const Reach* reach
    cdef Py_ssize_t index
    for index in range(count - 1, -1, -1):
        image, stage = &links[index].image, <Stage>stages[links[index].first_stage]
        rows = min(rows, <double>links[index].before[0] + image.size[0] + links[index].after[0])
        row_bytes = columns * image.size[1] * image.channels * image.itemsize
        held_after, held = held, rows * row_bytes
        working_set += held + stage.weight_bytes / sharers
        block_bytes = max(block_bytes, stage.block_bytes)
        # The reader goes over this link once for each panel of its weights.
        if passes:
            traffic += miss_rate(held + panel + held_after / passes, cache) * held * passes
        passes = ceil_div(image.channels, stage.column_unit) if stage.weight_bytes and stage.column_unit else 1
        passes = 1 if stage.block_pixels else passes
        panel = 0 if stage.block_pixels else stage.weight_bytes / passes
        # From one band to the next, a link in the scratch is written back and fetched, and the weights are fetched.
        blocks = 1
        if stage.block_pixels:
            blocks = ceil(<double>image.size[0] * image.size[1] * image.size[2] / tasks / stage.block_pixels)
        cycled += blocks * stage.weight_bytes / sharers
        extra += blocks * (BAND + BAND_WEIGHT_BYTE * stage.weight_bytes + stage.block_cost)
        kept = max(0.0, rows - <double>image.size[0] / bands) if bands > 1 and index < count - 1 else 0
        if links[index].operand < 0:
            cycled, room = cycled + 2 * held, room - held
            extra += KEPT_BYTE * row_bytes * kept
        # Where a thread's run of bands begins, it makes the rows that it would otherwise have kept.
        if index and strips % threads:
            extra += work / (count - 1) * (threads - 1) * kept / image.size[0] / strips / tasks
        # Neighbouring strips both make some columns, and each line ends in a part of a tile.
        if strips > 1 and index:
            extra += work / (count - 1) * ((columns + 1) * strips / image.size[2] - 1) / tasks
        reach = &stage.reach[0]
        rows = ((rows - 1) * reach[0].step + reach[0].high - reach[0].low) / reach[0].divisor + 1
        columns += (links[index].granule - 1) * (strips > 1 and index < count - 1)
        columns = ((columns - 1) * reach[2].step + reach[2].high - reach[2].low) / reach[2].divisor + 1
    traffic += miss_rate(working_set + block_bytes, cache) * cycled
    return tasks * (extra + byte_cost(threads) * traffic) if room >= 0 else INFINITY
