"""Writes a plain convolutional classifier, float or QDQ, as a LiteRT file with the same layers, weights and scales."""

from types import ModuleType
from typing import Any

import flatbuffers
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

CHANNELS_LAST = (0, 2, 3, 1)
FOLDED = {"QuantizeLinear", "DequantizeLinear", "Flatten", "Clip", "Relu", "Identity"}
"""Operators that become a tensor's scale or a layer's activation, or nothing."""
OPERATORS = FOLDED | {"Constant", "Conv", "Add", "GlobalAveragePool", "Gemm"}


class Translation:
    """`schema` is LiteRT's generated module."""

    def __init__(self, model: onnx.ModelProto, schema: ModuleType) -> None:
        self.schema = schema
        self.graph = graph = onnx.shape_inference.infer_shapes(model).graph
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        values = (*graph.input, *graph.value_info, *graph.output)
        self.shapes = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}
        self.same: dict[str, str] = {}
        self.grids: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {}
        self.activations: dict[str, int] = {}
        for node in graph.node:
            if node.op_type == "Constant":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            if node.op_type in FOLDED:
                source = self.same[node.output[0]] = self.same.get(node.input[0], node.input[0])
            if node.op_type.endswith("Linear"):
                self.grids.setdefault(source, (self.constants[node.input[1]], self.constants[node.input[2]]))
            if node.op_type in ("Clip", "Relu"):
                kinds = schema.ActivationFunctionType
                self.activations[source] = kinds.RELU6 if node.op_type == "Clip" else kinds.RELU
        self.kind = "int8" if self.grids else "float32"
        self.made: dict[str, int] = {}
        self.net = self._record("SubGraph", tensors=[], operators=[])
        self.file = self._record("Model", version=3, subgraphs=[self.net], operatorCodes=[])
        self.file.buffers = [self._record("Buffer")]

    def write(self) -> bytes:
        x, y = self.graph.input[0].name, self.graph.output[0].name
        self.net.inputs, self.net.outputs = [self._tensor(x)], [self._tensor(y)]
        if self.grids:
            self.net.inputs = [self._add(self.net.tensors[self._tensor(x)].shape, "float32")]
            self._operator("QUANTIZE", self.net.inputs, self._tensor(x))
        for node in self.graph.node:
            self._layer(node)
        if self.grids:
            self.net.outputs = [self._operator("DEQUANTIZE", self.net.outputs, self._add(self.shapes[y], "float32"))]
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _layer(self, node: onnx.NodeProto) -> None:
        fused = {"fusedActivationFunction": self.activations.get(node.output[0], 0)}
        if node.op_type == "Conv":
            self._convolution(node, fused)
        elif node.op_type == "GlobalAveragePool":
            inputs = [self._tensor(node.input[0]), self._integers([1, 2])]
            self._operator("MEAN", inputs, self._tensor(node.output[0]), "ReducerOptions", keepDims=True)
        elif node.op_type in ("Add", "Gemm"):
            name, options = ("ADD", "Add") if node.op_type == "Add" else ("FULLY_CONNECTED", "FullyConnected")
            inputs = list(map(self._tensor, node.input))
            self._operator(name, inputs, self._tensor(node.output[0]), f"{options}Options", **fused)

    def _convolution(self, node: onnx.NodeProto, fields: dict[str, int]) -> None:
        facts = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        x, y = self._tensor(node.input[0]), self._tensor(node.output[0])
        strides, pads = facts.get("strides", [1, 1]), facts.get("pads", [0] * 4)
        known = self.net.tensors[x]
        same = max(strides) == 1 and known.shape[1:3] == self.net.tensors[y].shape[1:3]
        if any(pads) and not same:  # SAME would pad the ends only. XNNPACK folds this into the convolution.
            margins = [[0, 0], pads[::2], pads[1::2], [0, 0]]
            padded = self._add(np.add(known.shape, np.sum(margins, 1)), self.kind)
            self.net.tensors[padded].quantization = known.quantization
            x = self._operator("PAD", [x, self._integers(margins)], padded)
        padding = self.schema.Padding.SAME if same else self.schema.Padding.VALID
        fields = fields | {"strideH": strides[0], "strideW": strides[1], "padding": padding}
        if facts.get("group", 1) > 1:
            inputs = [x, self._tensor(node.input[1], (1, 2, 3, 0)), *map(self._tensor, node.input[2:])]
            self._operator("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2DOptions", depthMultiplier=1, **fields)
        else:
            self._operator("CONV_2D", [x, *map(self._tensor, node.input[1:])], y, "Conv2DOptions", **fields)

    def _record(self, kind: str, /, **fields: object) -> Any:
        record = getattr(self.schema, f"{kind}T")()
        vars(record).update(fields)
        return record

    def _add(self, shape: Any, kind: str, data: NDArray[Any] | None = None) -> int:
        record = self._record("Tensor", shape=list(shape), type=getattr(self.schema.TensorType, kind.upper()), buffer=0)
        if data is not None:
            record.buffer = len(self.file.buffers)
            self.file.buffers.append(self._record("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
        self.net.tensors.append(record)
        return len(self.net.tensors) - 1

    def _integers(self, values: list[Any]) -> int:
        return self._add(np.shape(values), "int32", np.array(values, np.int32))

    def _tensor(self, name: str, order: tuple[int, ...] = CHANNELS_LAST) -> int:
        name = self.same.get(name, name)
        if name in self.made:
            return self.made[name]
        if (data := self.constants.get(name)) is not None:
            data = data.transpose(order) if data.ndim == 4 else data
            index = self._add(data.shape, data.dtype.name, data)
        else:
            shape = self.shapes[name]
            index = self._add([shape[axis] for axis in order] if len(shape) == 4 else shape, self.kind)
        if name in self.grids:
            scale, zero = (values.ravel().tolist() for values in self.grids[name])
            self.net.tensors[index].quantization = self._record(
                "QuantizationParameters", scale=scale, zeroPoint=zero, quantizedDimension=order.index(0)
            )
        self.made[name] = index
        return index

    def _operator(self, name: str, inputs: list[int], output: int, options: str = "", **fields: object) -> int:
        code, codes = getattr(self.schema.BuiltinOperator, name), self.file.operatorCodes
        codes.append(self._record("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code, version=1))
        record = self._record("Operator", opcodeIndex=len(codes) - 1, inputs=inputs, outputs=[output])
        if options:
            record.builtinOptionsType = getattr(self.schema.BuiltinOptions, options)
            record.builtinOptions = self._record(options, **fields)
        self.net.operators.append(record)
        return output
