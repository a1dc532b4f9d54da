"""What a model may ask for. Each limit is far above real models; past one, the refusal is quick."""

NESTING = 32
"""Subgraphs and function calls may be nested so deep."""
RANK = 32
"""A tensor may have so many dimensions, which is also what NumPy 1 allows."""
NODES = 250_000
"""A model may have so many nodes, once its functions are inlined."""
FIELDS = 5_000_000
"""A file, or its inlined graph, may have so many protobuf fields, such as names. A tensor's data is one field."""
LIST_SHARE = 16
"""So many entries of a long list of a tabular model count as one field."""
SPARSE_BYTES = 1 << 30
"""All the sparse tensors of a model may expand to so many bytes."""
EXTERNAL_REUSE = 4
"""The tensors of a model may cover a file of external data so many times over."""
FOLD_BYTES = 1 << 20
"""One node may add so many bytes to the constants by being folded. Larger results are computed in each run."""
FOLD_TOTAL_BYTES = 64 << 20
"""Folding may compute so many bytes in all, on top of a few times the model's weights."""
LOOP_TRIPS = 1_000_000
"""All the `Loop`s in one run may make so many iterations."""
SEQUENCE_LENGTH = 1_000_000
"""One tensor may be split into a sequence of so many."""
RUN_SECONDS = 1000
"""One run may take so long, as the planner estimates it for one fast core: about 100 TFLOP of matrix products."""
FOLD_SECONDS = 1
"""Folding at load may take so long by that estimate, besides passing over the data. Each run computes the rest."""
SHAPE_ELEMENTS = 250_000
"""A computed tensor that serves as a shape, or as a list of axes or sizes, may have so many elements."""
