"""The embedding layer of BERT, as ONNX Runtime's optimizer fuses it."""

from ..contrib import Contrib
from ..decompose import Decomposition


class EmbedLayerNormalization(Contrib):
    names = ("com.microsoft.EmbedLayerNormalization",)
    attributes = {"epsilon": 1e-12, "mask_index_type": 0}
    arity = (7, 9)
    most_outputs = 3

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        tokens, segments, word_table, position_table, segment_table, scale, bias, mask, positions = inputs
        if positions:
            by_position = out.add("Gather", position_table, positions)
        else:
            by_position = out.add("Slice", position_table, out.constant([0]), out.add("Shape", tokens, start=1))
        total = out.add("Add", out.add("Gather", word_table, tokens), by_position)
        total = out.plus(total, segments and out.add("Gather", segment_table, segments))
        y = out.add("LayerNormalization", total, scale, bias, epsilon=self.attrs["epsilon"])
        counted = mask or out.add("Sub", tokens, tokens)
        return [y, out.add("ReduceSum", counted, out.constant([1]), keepdims=0), total]
