"""A small model with the interface of an exported YOLO, and photographs for the trained one."""

import numpy as np

from tests.support import graph, node, normal
from weebill.onnx.file import ModelFile
from weebill.onnx.writer import model_bytes

WITHOUT_FACES = "chelsea coffee rocket immunohistochemistry hubble_deep_field coins retina brick clock grass".split()  # noqa: SIM905
"""Pictures of `skimage.data`."""


def yolo():
    """It takes 64x64 pictures, and gives 64 candidates of two classes."""
    rng = np.random.default_rng(0)
    nodes = [node("Conv", "images v", "a", strides=[8, 8]), node("Conv", "a w", "b", pads=[1] * 4)]
    nodes += [node("Sigmoid", "b", "c"), node("Reshape", "c shape", "d"), node("Mul", "d reach", "output0")]
    constants = {"v": normal(rng, 16, 3, 8, 8) / 14, "w": normal(rng, 6, 16, 3, 3) / 12, "shape": [1, 6, 64]}
    constants["reach"] = np.float32([64, 64, 32, 32, 1, 1])[:, None]
    model = graph(nodes, {"images": ("f4", (1, 3, 64, 64))}, "output0", constants)
    model.outputs = [model.outputs[0]._replace(dtype=np.dtype("f4"))]
    model.metadata["names"] = str({0: "wren", 1: "emu"})
    return model_bytes(ModelFile(model, {"": 17}))
