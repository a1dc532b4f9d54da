"""The fields of ONNX's messages that matter to a runtime. Others, such as `value_info`, are skipped."""

from .._kernels.protobuf import BYTES, FIXED32, FIXED64, FLOAT, INT, NUMBERS, TEXT, VARINT
from .protobuf import Schema

ENTRY = Schema((1, "key", TEXT), (2, "value", TEXT))
OPSET = Schema((1, "domain", TEXT), (2, "version", INT))
TENSOR = Schema(
    (1, "dims[]", INT),
    (2, "data_type", INT),
    (4, "float_data[]", NUMBERS, FIXED32),
    (5, "int32_data[]", NUMBERS, VARINT),
    (6, "string_data[]", TEXT),
    (7, "int64_data[]", NUMBERS, VARINT),
    (8, "name", TEXT),
    (9, "raw_data", BYTES),
    (10, "double_data[]", NUMBERS, FIXED64),
    (11, "uint64_data[]", NUMBERS, VARINT),
    (13, "external_data[]", ENTRY),
    (14, "data_location", INT),
)
SPARSE_TENSOR = Schema((1, "values", TENSOR), (2, "indices", TENSOR), (3, "dims[]", INT))
SHAPE = Schema((1, "dim[]", Schema((1, "value", INT), (2, "param", TEXT))))
TYPE = Schema(
    (1, "tensor", Schema((1, "elem_type", INT), (2, "shape", SHAPE))),
    (8, "sparse tensor", Schema()),
)
TYPE.add(4, "seq", Schema((1, "element", TYPE)))
TYPE.add(5, "map", Schema((1, "key", INT), (2, "element", TYPE)))
TYPE.add(9, "optional", Schema((1, "element", TYPE)))
VALUE_INFO = Schema((1, "name", TEXT), (2, "type", TYPE))
GRAPH = Schema(
    (2, "name", TEXT),
    (5, "initializer[]", TENSOR),
    (10, "doc_string", TEXT),
    (11, "input[]", VALUE_INFO),
    (12, "output[]", VALUE_INFO),
    (15, "sparse_initializer[]", SPARSE_TENSOR),
)
ATTRIBUTE = Schema(
    (1, "name", TEXT),
    (2, "f", FLOAT),
    (3, "i", INT),
    (4, "s", TEXT),
    (5, "t", TENSOR),
    (6, "g", GRAPH),
    (7, "floats[]", FLOAT),
    (8, "ints[]", INT),
    (9, "strings[]", TEXT),
    (10, "tensors[]", TENSOR),
    (14, "tp", TYPE),
    (20, "type", INT),
    (21, "ref_attr_name", TEXT),
    (22, "sparse_tensor", SPARSE_TENSOR),
)
NODE = Schema(
    (1, "input[]", TEXT),
    (2, "output[]", TEXT),
    (3, "name", TEXT),
    (4, "op_type", TEXT),
    (5, "attribute[]", ATTRIBUTE),
    (7, "domain", TEXT),
    (8, "overload", TEXT),
)
GRAPH.add(1, "node[]", NODE)
FUNCTION = Schema(
    (1, "name", TEXT),
    (4, "input[]", TEXT),
    (5, "output[]", TEXT),
    (6, "attribute[]", TEXT),
    (7, "node[]", NODE),
    (9, "opset_import[]", OPSET),
    (10, "domain", TEXT),
    (11, "attribute_proto[]", ATTRIBUTE),
    (13, "overload", TEXT),
)
MODEL = Schema(
    (1, "ir_version", INT),
    (2, "producer_name", TEXT),
    (3, "producer_version", TEXT),
    (4, "domain", TEXT),
    (5, "model_version", INT),
    (6, "doc_string", TEXT),
    (7, "graph", GRAPH),
    (8, "opset_import[]", OPSET),
    (14, "metadata_props[]", ENTRY),
    (25, "functions[]", FUNCTION),
)
HEADER = Schema(
    (2, "producer_name", TEXT),
    (4, "domain", TEXT),
    (5, "model_version", INT),
    (6, "doc_string", TEXT),
    (7, "graph", Schema((2, "name", TEXT), (10, "doc_string", TEXT))),
)
_GRAPH_METADATA = Schema()
_GRAPH_METADATA.add(
    1,
    "node[]",
    Schema((3, "name", TEXT), (5, "attribute[]", Schema((6, "g", _GRAPH_METADATA))), (9, "metadata_props[]", ENTRY)),
)
NODE_METADATA = Schema((7, "graph", _GRAPH_METADATA))
"""A model with only what its exporter has noted on each node. A load skips that, because it holds stack traces."""

ATTRIBUTE_FIELDS = {
    1: "f",
    2: "i",
    3: "s",
    4: "t",
    5: "g",
    6: "floats",
    7: "ints",
    8: "strings",
    9: "tensors",
    11: "sparse_tensor",
    13: "tp",
}
"""Which field holds an attribute of each type."""
