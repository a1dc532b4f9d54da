"""What a model may ask for. Each limit is far above real models; past one, the refusal is quick."""

NESTING = 32
"""Subgraphs and function calls inside one another."""
RANK = 32
"""Dimensions of a tensor, which is also what NumPy 1 allows."""
NODES = 250_000
"""Nodes in a model, once its functions are inlined."""
FIELDS = 5_000_000
"""Names, attributes and other protobuf fields in a file, or in the inlined graph. A tensor's data is one field."""
LIST_SHARE = 16
"""How many entries of a long list of a tabular model count as one field."""
SPARSE_BYTES = 1 << 30
"""What all the sparse tensors of a model expand to."""
EXTERNAL_REUSE = 4
"""How many times over the tensors of a model may cover a file of external data."""
FOLD_BYTES = 1 << 20
"""What one node may add to the constants by being folded. Larger results are computed in each run."""
FOLD_TOTAL_BYTES = 64 << 20
"""What folding may compute in all, on top of a few times the model's weights."""
LOOP_TRIPS = 1_000_000
"""Iterations of all the `Loop`s in one run."""
SEQUENCE_LENGTH = 1_000_000
"""Tensors that one tensor is split into."""
RUN_SECONDS = 1000
"""The work of one run, as the planner estimates it for one fast core: about 100 TFLOP of matrix products."""
FOLD_SECONDS = 1
"""The same for what folding computes at load, besides passing over the data. The rest is computed in each run."""
SHAPE_ELEMENTS = 250_000
"""Elements of a computed tensor that serves as a shape, or a list of axes or sizes."""
