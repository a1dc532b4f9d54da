"""Gives each tensor its element type, and inserts a conversion wherever a reader needs another.

Before this pass, every activation is float32, and a quantized one has only been rounded. The pass has three steps:

1. quantized/activations.py chooses the tensors that are int8, each with its `QuantParams`.
2. half_precision.py chooses the layers that compute in float16, and the tensors between them.
3. Each reader gets a weebill.Convert where it needs one. A graph's outputs stay float32.

No later pass, and no lowering, changes the type of a tensor.
"""

from .quantized import INTEGER_CONVS
from .rewrite import Rewriter


def assign_types(graph: Rewriter) -> None:
    if not graph.has(*INTEGER_CONVS) and not graph.float16_layers:
        return
    from .typed_graph import TypedGraph

    typed = TypedGraph(graph)
    if graph.has(*INTEGER_CONVS):
        from .quantized.activations import choose_int8

        choose_int8(typed)
    if graph.float16_layers:
        from .half_precision import choose_float16

        choose_float16(typed)
    typed.insert_conversions()
