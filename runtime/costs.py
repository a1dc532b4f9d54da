"""What work is estimated to cost, in nanoseconds on one core of a fast desktop CPU.

The planner chooses between methods by these figures, the stream decides by them whether a step is worth threads, and
the limit on a run's work is held against their sum. They are rough, and only their ratios choose a method. A kernel or
an operator counts what it does, and takes every rate from here.
"""

import sys

from .records import NamedTuple

# Matrix products and convolutions.

MULTIPLY_ADD = 0.2
"""The cost of one multiply-add of whole float32 vectors, at the peak rate of a GEMM microkernel."""
CONVOLUTION_MULTIPLY_ADD = 2 / 7
"""The cost of a multiply-add in a direct convolution, whose short rows of pixels keep it below the peak."""
DEPTHWISE_MULTIPLY_ADD = 0.6
"""The cost of a multiply-add in a depthwise convolution, which loads an operand for every product."""
WINOGRAD_MULTIPLY_ADD = {(1, 4): 2 / 12, (2, 2): 2 / 12, (2, 4): 2 / 18}
"""What Winograd's method spends for each direct multiply-add, by the number of spatial axes and the tile's side."""
WINOGRAD_GAIN = {1: 1.4, 2: 2.5}
"""How many times faster a typical layer runs by Winograd's method, transforms included, by its spatial axes."""
WINOGRAD_WEIGHT_VECTOR = 0.7
"""The cost of transforming the weights of one vector of Winograd's points."""
WEIGHT_BYTE = MULTIPLY_ADD / 6
"""The time for a byte of weights to arrive from memory. With few rows, this is most of a product's time."""
SCALE_VECTOR = 3 * MULTIPLY_ADD
"""The cost of turning a vector of int32 accumulators into floats or into quantized values."""
CONVERT_VECTOR = 2 * MULTIPLY_ADD
"""The cost of quantizing or dequantizing a vector inside a chain."""
CONVERT_BETWEEN_LAYERS = 6 * MULTIPLY_ADD
"""The cost of a vector between an int8 layer and a float one: its conversion, and its store and load as floats."""
COSTLY_ACTIVATION = 24 * MULTIPLY_ADD
"""The cost of an activation that is built on an exponential, such as SiLU, for a vector of floats."""
TABLE_ACTIVATION = 4 * MULTIPLY_ADD
"""The cost of looking an activation up in a table, for as many quantized values as a vector has floats."""
THIN_PIXEL = 16 * MULTIPLY_ADD
"""The cost of quantizing a pixel with a factor for each channel, where its channels do not fill a vector."""

# Other compiled kernels.

COPY_BYTE = 0.05
"""The cost of copying a byte in a long run, or of adding it to a sum."""
SCATTERED_BYTE = 0.1
"""The cost of copying a byte in short runs that lie apart."""
SPILL_BYTE = 0.125
"""The time for a byte to go out to memory and come back, because a chain has ended."""
MEMORY_BYTE = MULTIPLY_ADD / 4
"""The time for a byte to pass between memory and a small cache, as on a board whose memory moves four bytes a cycle."""
KEPT_BYTE = MULTIPLY_ADD / 12
"""The cost of moving a byte within the cache, as a chain does with the rows that the next band needs too."""
BAND = 100.0
"""The cost of starting a stage of a chain on a band."""
BAND_WEIGHT_BYTE = MULTIPLY_ADD / 8
"""For each byte of its weights, what a stage loses on the last tile of a band, which is only part full."""
ARITHMETIC = 0.06
"""The cost of one cheap vector operation, such as a load or a sum, for each element."""
SCAN = 0.1
"""The cost of reading an element once with a little arithmetic, as a reduction or an interpolation does."""
STAGE = 0.12
"""The time for an element to pass through a cheap stage of a chain, in the cache."""
CONVERT = 0.25
"""The cost of converting an element to another type, with scaling and rounding."""
TRANSCENDENTAL = 0.25
"""The cost of an exponential, or of a function that is built on one, for each element."""
NORMALIZE = 0.3
"""The cost of an element in a row that is read several times, as in a softmax or a layer norm."""
SCALAR = 0.5
"""The cost of handling an element without vectors."""
TREE_NODE = 0.7
"""The cost of one comparison in a decision tree, of which several are walked at once."""
OVERLAP = 0.02
"""The cost of testing one box against another, a vector of them at a time."""
INDEX = 2.0
"""The cost of checking an index and finding its row."""
ROW = 5.0
"""The cost of starting on a row: a call of a microkernel, and its tail."""
ROW_STATISTIC = 20.0
"""The cost of finishing a row's reduction across the lanes, or of sorting an element into a heap."""

# The stream.

STEP = 30.0
"""The cost of starting a step."""
WORTH_RELEASING = 2e3
"""The least work for which an array function releases the GIL."""
WORTH_SHARING = 3e3
"""The least work in a step that is offered to other threads."""
TASK = 5e3
"""The work in a task beside which handing it out does not count."""
WORTH_THREADS = 25e3
"""The least work in a program, or in an array function, for which workers are woken."""
WORTH_A_STREAM = 1e5
"""The least work for which an array function on one thread takes a stream, which can be interrupted."""
WORTH_WAKING = 3e6
"""The work in a burst of runs that repays idle OpenMP workers' spinning, which lasts for milliseconds."""
PAGE_FAULT_BYTE = 0.25
"""The time for the system to supply a byte of fresh memory in small pages."""

# Python and NumPy.

NUMPY_CALL = 5e3
"""The cost of one small piece of NumPy code: a step, or a turn of a loop over taps or boxes."""
NUMPY_ELEMENT = 1.0
"""The time for NumPy to read or write an element, or to take a product without BLAS."""
BLAS_MULTIPLY_ADD = 0.05
"""The cost of one multiply-add of floats in NumPy's BLAS."""
REFERENCE = 5.0
"""The cost of copying a reference in a list."""
OBJECT = 50.0
"""The cost of handling a string or another Python object in an array."""
SEGMENT = 5e3
"""The cost of launching a segment of a run."""
SLOT = 1e3
"""The cost of each array that a segment takes or makes."""
PLAN_NODE = 2e4
"""The cost of planning a node."""
REPLAY_NODE = 1e2
"""The cost of replaying a node from a symbolic plan."""
WORTH_FOLDING = 1e5
"""The most work that the planner does on the spot for a node whose inputs are known."""


class Target(NamedTuple):
    """How a kind of CPU multiplies. A speed counts the products that a lane takes in the time of one in float32."""

    lanes: int
    """The float32 numbers in a vector."""
    int8_lanes: int
    """The int32 accumulators in a vector of the int8 microkernel."""
    int8_kr: int
    """The products that an accumulator takes at once. A product's depth is padded to a multiple of it."""
    int8_speed: float
    float16_speed: float = 0.0
    """The speed of float16 products is 0 on a CPU without float16 arithmetic."""
    reduced_range_gain: float = 1.0
    """How much faster int8 is where the products of two neighbouring weights can be added in 16 bits."""


TARGETS = {
    "generic": Target(4, 4, 2, 0.8),
    "sse2": Target(4, 4, 2, 1.8),
    "avx2": Target(8, 8, 2, 1.5, reduced_range_gain=1.7),
    "avxvnni": Target(8, 8, 4, 4),
    "avx512": Target(16, 8, 2, 1.5, reduced_range_gain=1.7),
    "vnni": Target(16, 16, 4, 4),
    # A 32-bit core takes floats at half the rate.
    "armv7": Target(4, 4, 4, 3),
    # The in-order Cortex-A53 issues its widening products one at a time.
    "pi3": Target(4, 4, 4, 1.3),
    "pi4": Target(4, 4, 4, 2),
    "pi5": Target(4, 4, 4, 4, 2),
    "i8mm": Target(4, 4, 8, 8, 2),
}
"""The kinds of CPU for which a layer can be priced, on any host."""


def target_of(isa: str, is_x86: bool) -> Target:
    """Return the kind of CPU that runs the instruction set of this name in this process."""
    if isa == "generic" and is_x86:
        return TARGETS["sse2"]
    if isa == "neon":
        return TARGETS["pi4" if sys.maxsize > 1 << 32 else "armv7"]
    return TARGETS[{"avx512vnni": "vnni", "neondot": "pi5"}.get(isa, isa)]


def float_product(target: Target, rows: float, depth: int, columns: int, itemsize: int = 4) -> float:
    """Return the cost of `rows` x `depth` times `depth` x `columns`, in float32, or in float16 for an itemsize of 2."""
    lanes = target.lanes * (max(1.0, target.float16_speed) if itemsize == 2 else 1.0)
    return depth * (rows * -(-columns // lanes) * MULTIPLY_ADD + columns * itemsize * WEIGHT_BYTE)


def int8_product(target: Target, rows: float, depth: int, columns: int) -> float:
    """Return the cost of such a product in int8, with the scaling of its accumulators but without quantizing."""
    products = (depth + -depth % target.int8_kr) * MULTIPLY_ADD / target.int8_speed
    return rows * -(-columns // target.int8_lanes) * (products + SCALE_VECTOR) + depth * columns * WEIGHT_BYTE
