# cython: boundscheck=True, wraparound=True, nonecheck=True
"""The compiled parts of planning: the walk that every node passes through, and the replay of a plan for a new shape.

Sizes and strides stay Python's objects. A model can ask for a view of more elements than any C type counts, and while a
plan is recorded they are symbols.

The parts are one module because each module costs 60 kB. Each part imports what it uses, and lists what it takes from
the others. tests/project/test_layers.py holds those lists true.
"""

include "terms.pxi"
include "tape.pxi"
include "symbols.pxi"
include "tensor.pxi"
include "steps.pxi"
include "offsets.pxi"
include "template.pxi"
include "walk.pxi"
