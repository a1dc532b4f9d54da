"""A chain: several layers of an image model, run band by band so that what passes between them stays in the cache.

Each tensor in the chain is a link. A link's first stage makes its rows from the link before, or from operands, and any
further stages change them in place. An inner link lives in the thread's scratch, with the borders that its reader
needs, and holds only the rows that the current band depends on. Rows that the band before has made are kept, so a
thread repeats work only where its run of bands begins.

A picture so wide that a few rows of each link would overflow the cache is first cut into strips, side by side. A link
then holds only the columns of one strip, and those that two strips both read are made twice.

Each link has an element type, and its pitches and offsets count elements of that type.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY, ceil
from libc.stdint cimport uint8_t, uint16_t
from libc.string cimport memmove, memset

from weebill._kernels.stream cimport Call, Isa, ceil_div, round_up

from weebill import costs
from weebill.errors import MemoryLimitError


cdef extern from "half.h" nogil:
    uint16_t wb_to_half(float value)

cdef extern from "machine.h" nogil:
    void wb_flush_subnormals(bint flushes)

cdef enum:
    LINE = 64  # bytes
    TASKS_PER_THREAD = 4
    LEAST_ROWS = 3  # in a band: with fewer, moving the rows that are kept costs more than missing the cache
    LEAST_COLUMNS = 16  # of each link in a strip, and at least WIDTH_PER_REPEAT for each that is made twice
    WIDTH_PER_REPEAT = 5

cdef struct Link:
    Image image
    Py_ssize_t[3] before, after  # borders; along the rows they are made as bands reach them
    Py_ssize_t granule  # the columns that it makes start at a multiple of this
    Py_ssize_t capacity  # in rows
    Py_ssize_t first_stage, stop_stage, first_operand
    int operand  # where the link is not in the scratch, or -1
    Py_ssize_t offset  # in the scratch, or from one image of the operand to the next; in elements

# At the start of the scratch, for each link: the rows that it holds, and the first that the current band must make.
cdef struct Rows:
    Py_ssize_t start, stop, missing

# For each strip and link: the columns that it holds, borders included, and those that it makes.
cdef struct Columns:
    Py_ssize_t start, stop, left, right


cdef class Stage:
    """One operator's part in a chain, made as `Kind(isa, spec, epilogue)`. chain.pxd lists what a subclass sets.

    The epilogue is an activation (kind, alpha, beta), a scale, a shift, and the element type of the result.
    """

    def __cinit__(self, isa, spec, epilogue):
        cdef int axis
        for axis in range(3):
            self.reach[axis] = Reach(1, 0, 0, 1, 1)
        self.epilogue.kind, self.epilogue.alpha, self.epilogue.beta = epilogue[:3]
        self.epilogue.scale, self.epilogue.shift, self.y.element = epilogue[3:]
        self.epilogue.affine = self.epilogue.scale != 1 or self.epilogue.shift != 0
        self.column_unit = 1

    cdef int bind(self, Kernel owner, Py_ssize_t most_rows) except -1:
        """Work out what depends on the pitches of x and y. Tables belong to `owner`."""
        return 0

    cdef float border(self, const Operand* operands) noexcept nogil:
        """Return what x's borders hold. A stage may have to look that up in its operands."""
        return self.fill

    cdef void run(self, const Band* band) noexcept nogil:
        pass


include "traffic.pxi"


cdef Py_ssize_t common_multiple(Py_ssize_t a, Py_ssize_t b) noexcept:
    cdef Py_ssize_t multiple = max(a, b)
    while multiple % min(a, b):
        multiple += max(a, b)
    return multiple


cdef void fill(const Held* held, const Image* image, Py_ssize_t start, Py_ssize_t stop, float value) noexcept nogil:
    """Set the elements from `start` to `stop` to a number, in the image's type."""
    if start == stop:
        return
    cdef void* y = address(held, image, start)
    cdef Py_ssize_t i
    cdef uint16_t half
    if value == 0 or image.element == INT8:
        memset(y, <int>value, (stop - start) * image.itemsize)
    elif image.element == FLOAT16:
        half = wb_to_half(value)
        for i in range(stop - start):
            (<uint16_t*>y)[i] = half
    else:
        for i in range(stop - start):
            (<float*>y)[i] = value


cdef Py_ssize_t checked(double nbytes) except -1:
    if nbytes > min(PY_SSIZE_T_MAX // 4, 2.0**52):
        raise MemoryLimitError(f"a padded image of {nbytes:.0f} bytes is more than this system can address")
    return <Py_ssize_t>nbytes


@cython.final
cdef class Chain(Kernel):
    """Runs several image layers as one step, band by band.

    Operands: the destination, then those of each stage in turn. A task makes one band of one strip.

    `links` holds (size, channels, stages, element type), and a stage is (Kind, spec, epilogue). `destination` is the
    four strides (image, then spatial) of a channels-last tensor, or None if the last stage stores the result itself.
    """

    cdef list owned
    cdef PyObject** stages
    cdef Link* links
    cdef Columns* columns
    cdef Py_ssize_t link_count, stage_offset
    cdef readonly Py_ssize_t strips
    cdef readonly double overhead  # what traffic and blocking cost for one image, where the cache is small
    cdef Py_ssize_t unit, units, bands  # a band is a whole number of units, and a unit some rows of the last link
    cdef Py_ssize_t parts, column_unit  # a small image is shared out by channels too

    def __init__(self, Isa isa, int threads, Py_ssize_t batch, tuple links, destination, double cost, double flops):
        self.owned = [kind(isa, spec, (*epilogue, link[3])) for link in links for kind, spec, epilogue in link[2]]
        self.stages = <PyObject**>self.table(len(self.owned), sizeof(PyObject*))
        for index, stage in enumerate(self.owned):
            self.stages[index] = <PyObject*><Stage?>stage
            self.table_bytes += stage.__sizeof__() + 32
        self.link_count = len(links)
        self.links = <Link*>self.table(self.link_count, sizeof(Link))
        self.lay_out(isa, links, destination)
        self.cost, self.flops = cost, flops
        self.choose_bands(isa, threads, batch)
        self.cut_strips()
        self.place_links()
        self.name = "+".join(dict.fromkeys([(<Stage>stage).name for stage in self.owned if (<Stage>stage).name]))

    cdef inline PyObject* maker(self, Py_ssize_t link) noexcept nogil:
        return self.stages[self.links[link].first_stage]

    cdef int lay_out(self, Isa isa, tuple links, destination) except -1:
        cdef Py_ssize_t index, count = 0, operands = 1
        cdef Link* link
        for index in range(self.link_count):
            link = &self.links[index]
            size, link.image.channels, stages, link.image.element = links[index]
            link.image.itemsize = 1 if link.image.element == INT8 else 2 if link.image.element == FLOAT16 else 4
            link.image.size = size
            link.first_stage, link.operand, link.image.in_scratch = count, -1, True
            count = link.stop_stage = count + len(stages)
            link.first_operand, link.granule, link.image.pitch[2] = operands, 1, link.image.channels
            for stage in self.owned[link.first_stage : count]:
                operands += (<Stage>stage).operand_count
                link.granule = common_multiple(link.granule, (<Stage>stage).reach[2].granule)
        for index in range(self.link_count - 1):
            self.lay_out_input(&self.links[index], <Stage>self.maker(index + 1), &self.links[index + 1].image, isa)
        if destination is not None:
            self.use_operand(&self.links[self.link_count - 1], 0, destination)
        # A plain load is spared where its reader needs no borders.
        link, first = &self.links[0], self.owned[0]
        if self.link_count > 1 and link.stop_stage == 1 and first.source is not None:
            if not (self.has_borders(link) or (<Stage>self.maker(1)).reads_vectors):
                self.use_operand(link, 1, first.source)
                (<Stage>first).name = ""
        return 0

    cdef int lay_out_input(self, Link* link, Stage reader, const Image* output, Isa isa) except -1:
        cdef Py_ssize_t pitch = link.image.channels, itemsize = link.image.itemsize, lanes = 4 * isa.lanes // itemsize
        cdef int axis
        for axis in range(3):
            link.before[axis] = max(0, -first_input(&reader.reach[axis], 0))
            link.after[axis] = max(0, stop_input(&reader.reach[axis], output.size[axis]) - link.image.size[axis])
        if reader.reads_vectors and pitch > lanes and link.image.element != INT8:
            pitch = round_up(pitch, lanes)
        # Pixels a multiple of 1 kB apart would fight over a few cache sets. A reader that takes one vector from each of
        # many pixels needs more sets than one that takes a few pixels whole.
        cdef Py_ssize_t period = 256 if reader.reads_vectors and pitch * itemsize > 256 else 1024
        link.image.pitch[2] = pitch + LINE // itemsize if pitch * itemsize % period == 0 else pitch
        return 0

    cdef int set_pitches(self, Link* link, Py_ssize_t columns) except -1:
        cdef Py_ssize_t axis, itemsize = link.image.itemsize, pitch = link.image.pitch[2]
        cdef double extent
        for axis in range(2, -1, -1):
            link.image.pitch[axis] = pitch
            extent = columns if axis == 2 else <double>link.before[axis] + link.image.size[axis] + link.after[axis]
            pitch = checked(extent * pitch * itemsize) // itemsize
        return 0

    cdef bint has_borders(self, const Link* link) noexcept:
        return link.before[0] or link.before[1] or link.before[2] or link.after[0] or link.after[1] or link.after[2]

    cdef int use_operand(self, Link* link, int operand, tuple strides) except -1:
        link.operand, link.offset, link.image.in_scratch = operand, strides[0], False
        link.image.pitch = strides[1:]
        return 0

    cdef int choose_bands(self, Isa isa, int threads, Py_ssize_t batch) except -1:
        """Make bands as high as half the cache allows, or as traffic.pxi says, but enough of them for the threads."""
        cdef const Link* last = &self.links[self.link_count - 1]
        cdef const Image* image
        cdef Py_ssize_t index, rows = last.image.size[0]
        cdef double scale, row_bytes = 0, weight_bytes = 0, least = 1
        self.unit = self.parts = 1
        for index in range(self.link_count):
            image, stage = &self.links[index].image, <Stage>self.maker(index)
            scale = <double>rows / image.size[0]
            row_bytes += <double>image.itemsize * image.size[1] * image.size[2] * image.channels / scale
            weight_bytes += stage.weight_bytes
            least = max(least, stage.least_pixels * scale / (image.size[1] * image.size[2]))
            if stage.reach[0].granule > 1:
                self.unit = max(self.unit, <Py_ssize_t>(stage.reach[0].granule * scale + 0.5))
        self.unit = round_up(self.unit, stage.reach[0].granule)
        self.units = ceil_div(rows, self.unit)
        cdef double room = isa.l2_bytes / 2.0 - min(weight_bytes, isa.l2_bytes / 4.0)
        cdef bint is_small = isa.l2_bytes <= SMALL_CACHE and self.link_count > 1
        if is_small:
            self.find_cheapest_blocks(usable_cache(isa.l2_bytes, threads), threads, batch)
        else:
            self.strips = self.count_strips(room + 4 * isa.l2_bytes, least)
        batch *= self.strips
        cdef double fitting = room * self.strips / row_bytes
        cdef Py_ssize_t most = max(1, <Py_ssize_t>(rows / least / self.strips))
        if not is_small:
            self.bands = min(<Py_ssize_t>((rows - 1) / max(fitting, LEAST_ROWS)) + 1, most, self.units)
        if threads > 1 and batch * self.bands < TASKS_PER_THREAD * threads:
            self.bands = max(self.bands, min(ceil_div(TASKS_PER_THREAD * threads, batch), most, self.units))
            self.even_out(threads, batch)
        self.tasks = batch * self.bands * self.parts
        return 0

    cdef void find_cheapest_blocks(self, double cache, int threads, Py_ssize_t batch) noexcept:
        """Try counts of strips and heights of bands that rise by about a quarter at a time."""
        cdef Py_ssize_t index, units, bands, strips = 1, most = PY_SSIZE_T_MAX
        cdef Py_ssize_t unit = self.channel_unit(), tasks
        cdef double cost, work = self.cost / batch
        cdef bint splits_channels = unit and self.links[self.link_count - 1].image.channels >= 2 * threads * unit
        for index in range(self.link_count):
            most = min(most, self.links[index].image.size[2] // max(NARROWEST_STRIP, self.links[index].granule))
        self.overhead, self.strips, self.bands = INFINITY, 1, 1
        while strips <= max(most, 1):
            units, bands = 1, 0
            while bands != 1:
                bands = ceil_div(self.units, units)
                cost = blocking_cost(
                    self.links, self.link_count, self.stages, cache, threads, work, strips, bands,
                    ceil_div(self.units, bands) * self.unit, 2 * cache if units > 1 else INFINITY,
                )
                tasks = batch * strips * bands
                if not (splits_channels and tasks < TASKS_PER_THREAD * threads):
                    cost += work * (round_up(tasks, threads) - tasks) / tasks  # Some threads idle at the end.
                if cost < self.overhead:
                    self.overhead, self.strips, self.bands = cost, strips, bands
                units += 1 + units // 4
            strips += 1 + strips // 4

    cdef Py_ssize_t count_strips(self, double room, double least) noexcept:
        """Return how many strips let the lowest band fit `room` bytes. A band of full width needs `least` rows."""
        cdef Py_ssize_t index, rows = max(LEAST_ROWS, self.unit)
        cdef double nbytes = 0, repeated = 0, most = rows / least
        cdef const Image* image
        cdef const Reach* reach
        for index in range(self.link_count - 1, -1, -1):
            image, reach = &self.links[index].image, &(<Stage>self.maker(index)).reach[0]
            nbytes += <double>min(rows, image.size[0]) * image.size[1] * image.size[2] * image.channels * image.itemsize
            most = min(most, image.size[2] / max(<double>LEAST_COLUMNS, self.links[index].granule))
            if index and repeated:
                most = min(most, image.size[2] / repeated / WIDTH_PER_REPEAT)
            rows = ceil_div((min(rows, image.size[0]) - 1) * reach.step + reach.high - reach.low, reach.divisor) + 1
            repeated += self.links[index].granule - 1 if repeated else 0
            repeated = (repeated - 1) * reach[2].step + reach[2].high - reach[2].low
            repeated = max(0.0, repeated / reach[2].divisor + 1)
        return <Py_ssize_t>max(1.0, min(nbytes / room + 1, most)) if self.link_count > 1 else 1

    cdef int cut_strips(self) except -1:
        """Find each link's columns in each strip. Those in the scratch get the pitches of the widest."""
        cdef const Link* last = &self.links[self.link_count - 1]
        cdef Py_ssize_t index, strip, start, stop, left, right, width, widest
        cdef long long units = ceil_div(last.image.size[2], last.granule)
        cdef Link* link
        cdef Columns* own
        cdef const Reach* reach
        self.columns = <Columns*>self.table(self.strips * self.link_count, sizeof(Columns))
        for index in range(self.link_count - 1, -1, -1):
            link, width, widest = &self.links[index], self.links[index].image.size[2], 1
            for strip in range(self.strips):
                own, start, stop = &self.columns[strip * self.link_count + index], 0, 0
                if link == last:
                    start = <Py_ssize_t>(strip * units // self.strips) * link.granule
                    stop = min(<Py_ssize_t>((strip + 1) * units // self.strips) * link.granule, width)
                elif own[1].left < own[1].right:
                    reach = &(<Stage>self.maker(index + 1)).reach[2]
                    start, stop = first_input(reach, own[1].left), stop_input(reach, own[1].right)
                left = min(max(start, 0), width)
                right = min(max(stop, left), width)
                if left < right:
                    left, right = left - left % link.granule, min(round_up(right, link.granule), width)
                own[0] = Columns(min(start, left), max(stop, right), left, right)
                widest = max(widest, own.stop - own.start)
            if link.operand < 0:
                self.set_pitches(link, widest)
        return 0

    cdef void even_out(self, int threads, Py_ssize_t batch) noexcept:
        """Make few tasks a multiple of the threads: by channels if only loading would be repeated, else by rows."""
        cdef Py_ssize_t index, columns = self.links[self.link_count - 1].image.channels
        if batch * self.bands % threads == 0:
            return
        self.column_unit = self.channel_unit()
        if self.column_unit:
            index = ceil_div(columns, self.column_unit)
            if index % threads == 0 or index >= 2 * threads or (self.units < threads and index > 1):
                self.parts = min(index, threads)
                return
        self.bands = min(self.units, round_up(self.bands, threads))

    cdef Py_ssize_t channel_unit(self) noexcept:
        """Return the multiple in which threads can share out the last link's channels, or 0 if they cannot."""
        cdef Py_ssize_t index, unit = self.link_count > 1
        for index in range(1, self.link_count - 1):
            if not self.only_converts(index):
                return 0
        for index in range(self.links[self.link_count - 1].first_stage, self.links[self.link_count - 1].stop_stage):
            if not (unit and (<Stage>self.stages[index]).column_unit):
                return 0
            unit = max(unit, (<Stage>self.stages[index]).column_unit)
        return unit

    cdef bint only_converts(self, Py_ssize_t link) noexcept:
        """Whether a link is the one before it in another type."""
        cdef bint differs = self.links[link].image.element != self.links[link - 1].image.element
        return differs and not (<Stage>self.maker(link)).weight_bytes

    cdef int place_links(self) except -1:
        """Find how many rows each link can be asked for, give it its room in the scratch, and bind the stages."""
        cdef Py_ssize_t index, number, rows = ceil_div(self.units, self.bands) * self.unit, spare = 0
        cdef Py_ssize_t offset = round_up(self.link_count * sizeof(Rows), LINE)
        cdef Link* link
        cdef const Reach* reach
        for index in range(self.link_count - 1, -1, -1):
            link, reach = &self.links[index], &(<Stage>self.maker(index)).reach[0]
            link.capacity = min(rows, link.before[0] + link.image.size[0] + link.after[0])
            link.capacity += 2 * (reach.granule - 1)
            if link.operand < 0:
                link.offset = offset // link.image.itemsize
                offset = checked(offset + <double>link.capacity * link.image.pitch[0] * link.image.itemsize)
                offset = round_up(offset + LINE, LINE)
            rows = min(link.capacity, round_up(link.image.size[0], reach.granule))
            for number in range(link.first_stage, link.stop_stage):
                stage = <Stage>self.stages[number]
                stage.x, stage.y = self.links[max(0, index - 1)].image, link.image
                stage.bind(self, rows)
                spare = max(spare, stage.scratch_bytes)
            rows = ceil_div((rows - 1) * reach.step + reach.high - reach.low, reach.divisor) + 1
        self.stage_offset = offset
        self.scratch_bytes = checked(<double>offset + spare + 4)
        return 0

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Rows* rows = <Rows*>call.scratch.data
        cdef Py_ssize_t last = self.link_count - 1, part = index % self.parts
        cdef Py_ssize_t number = index // self.parts % self.bands, link, stage, units
        cdef Py_ssize_t strip = index // self.parts // self.bands
        cdef const Columns* columns = &self.columns[strip % self.strips * self.link_count]
        cdef Band band
        if not call.resumes or number == 0 and part == 0:
            memset(rows, 0, self.link_count * sizeof(Rows))
        rows[last].stop = rows[last].start  # another part of these rows is other work
        cdef Py_ssize_t deepest = self.request(
            call,
            <Py_ssize_t>(<long long>number * self.units // self.bands) * self.unit,
            min(<Py_ssize_t>((number + 1LL) * self.units // self.bands) * self.unit, self.links[last].image.size[0]),
        )

        band.image = strip // self.strips
        band.operands = call.operands + 1
        band.scratch = Operand(call.scratch.data + self.stage_offset, call.scratch.nbytes - self.stage_offset)
        band.y = self.held(call, 0, band.image, columns[0].start)
        for link in range(self.link_count):
            band.x, band.y = band.y, self.held(call, link, band.image, columns[link].start)
            band.start, band.stop = max(0, rows[link].missing), min(rows[link].stop, self.links[link].image.size[0])
            band.left, band.right = columns[link].left, columns[link].right
            band.first, band.last = 0, self.links[link].image.channels
            if link < deepest or link == 0 and self.links[0].operand == 1:
                band.stop = band.start
            elif link < last:
                self.fill_borders(call, link, &band.y, &rows[link], &columns[link])
            elif self.parts > 1:
                units = ceil_div(band.last, self.column_unit)
                band.first = units * part // self.parts * self.column_unit
                band.last = min(band.last, units * (part + 1) // self.parts * self.column_unit)
            for stage in range(self.links[link].first_stage, self.links[link].stop_stage):
                if band.start < band.stop and band.left < band.right:
                    wb_flush_subnormals((<Stage>self.stages[stage]).flushes_subnormals)
                    (<Stage>self.stages[stage]).run(&band)
                band.operands += (<Stage>self.stages[stage]).operand_count
        return 0

    cdef Py_ssize_t request(self, const Call* call, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Ask the last link for some rows, and each link the one before it. Return the first link that has work."""
        cdef uint8_t[::1] scratch = uint8s(call.scratch)
        cdef Rows* rows
        cdef const Link* link
        cdef const Reach* reach
        cdef Py_ssize_t index, pitch, offset
        for index in range(self.link_count - 1, -1, -1):
            rows, link = <Rows*>call.scratch.data + index, &self.links[index]
            reach = &(<Stage>self.maker(index)).reach[0]
            if start >= stop:
                return index + 1
            if 0 < stop < link.image.size[0]:
                stop = min(round_up(stop, reach.granule), link.image.size[0])
            if rows.start <= start < rows.stop:
                offset, pitch = link.offset * link.image.itemsize, link.image.pitch[0] * link.image.itemsize
                if start > rows.start and link.operand < 0:
                    memmove(
                        &scratch[offset], &scratch[offset + (start - rows.start) * pitch], (rows.stop - start) * pitch
                    )
                rows[0] = Rows(start, max(stop, rows.stop), rows.stop)
            else:
                start -= start % reach.granule if 0 < start < link.image.size[0] else 0
                rows[0] = Rows(start, stop, start)
            start, stop = max(0, rows.missing), min(rows.stop, link.image.size[0])
            if start >= stop:
                return index
            start, stop = first_input(reach, start), stop_input(reach, stop)
        return 0

    cdef Held held(self, const Call* call, Py_ssize_t index, Py_ssize_t image, Py_ssize_t column) noexcept nogil:
        cdef const Link* link = &self.links[index]
        if link.operand >= 0:
            return Held(call.operands[link.operand], image * link.offset)
        cdef const Py_ssize_t* pitch = &link.image.pitch[0]
        cdef Py_ssize_t corner = link.offset - (<Rows*>call.scratch.data)[index].start * pitch[0]
        return Held(call.scratch, corner + link.before[1] * pitch[1] - column * pitch[2])

    cdef void fill_borders(
        self, const Call* call, Py_ssize_t index, const Held* held, const Rows* rows, const Columns* columns
    ) noexcept nogil:
        cdef const Link* link = &self.links[index]
        cdef const Py_ssize_t* pitch = &link.image.pitch[0]
        cdef float value = (<Stage>self.maker(index + 1)).border(call.operands + self.links[index + 1].first_operand)
        cdef Py_ssize_t row, line, edge, inside, stop, width = (columns.right - columns.left) * pitch[2]
        cdef bint sides = link.before[1] or link.after[1] or columns.stop - columns.start > columns.right - columns.left
        for row in range(rows.missing, rows.stop):
            if not sides and 0 <= row < link.image.size[0]:
                continue
            inside = held.origin + row * pitch[0] + columns.left * pitch[2]
            edge = inside - link.before[1] * pitch[1] - (columns.left - columns.start) * pitch[2]
            stop = edge + pitch[0]
            for line in range(link.image.size[1] if 0 <= row < link.image.size[0] else 0):
                fill(held, &link.image, edge, inside + line * pitch[1], value)
                edge = inside + line * pitch[1] + width
            fill(held, &link.image, edge, stop, value)
