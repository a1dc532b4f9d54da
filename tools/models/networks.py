"""The test models that are made here with PyTorch. All but ResNet-18 have seeded random weights."""

import io
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


class Residual(nn.Module):
    """ResNet's basic block. Its members have the names that timm's weights use."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def resnet18(checkpoint: Path) -> nn.Module:
    from safetensors.torch import load_file

    layers: dict[str, nn.Module] = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "act1": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, 2, 1),
    }
    for stage, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers[f"layer{stage}"] = nn.Sequential(Residual(inputs, outputs), Residual(outputs, outputs))
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    network = nn.Sequential()
    for name, layer in layers.items():
        network.add_module(name, layer)
    network.load_state_dict(load_file(checkpoint))
    return network


class UNet(nn.Module):
    """One level of a U-Net around the levels below it."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.down = self.twice(inputs, width)
        below = UNet(width, 2 * width, depth - 1) if depth > 1 else self.twice(width, 2 * width)
        self.below = nn.Sequential(nn.MaxPool2d(2), below, nn.ConvTranspose2d(2 * width, width, 2, 2))
        self.up = self.twice(2 * width, width)

    @staticmethod
    def twice(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (inputs, outputs):
            layers += [nn.Conv2d(channels, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(torch.cat([x, self.below(x)], 1))


def dcgan() -> nn.Module:
    """The generator of a DCGAN: 100 numbers to a 64x64 picture."""
    layers: list[nn.Module] = []
    for inputs, outputs, stride in [(100, 512, 1), (512, 256, 2), (256, 128, 2), (128, 64, 2)]:
        layers += [nn.ConvTranspose2d(inputs, outputs, 4, stride, stride - 1, bias=False), nn.BatchNorm2d(outputs)]
        layers.append(nn.ReLU())
    return nn.Sequential(*layers, nn.ConvTranspose2d(64, 3, 4, 2, 1, bias=False), nn.Tanh())


def _normed(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Sequential):
    """MobileNetV2's inverted residual block."""

    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        wide = inputs * expansion
        expand = [*_normed(inputs, wide), nn.ReLU6()] if expansion > 1 else []
        super().__init__(*expand, *_normed(wide, wide, 3, stride, wide), nn.ReLU6(), *_normed(wide, outputs))
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x) if self.residual else super().forward(x)


def mobilenetv2() -> nn.Module:
    layers, inputs = [*_normed(3, 32, 3, 2), nn.ReLU6(), Bottleneck(32, 16, 1, 1)], 16
    for outputs, count, stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for index in range(count):
            layers.append(Bottleneck(inputs, outputs, 1 if index else stride, 6))
            inputs = outputs
    layers += [*_normed(inputs, 1280), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(1280, 1000))


def in_qdq_form(model: Path, samples: Iterator[dict[str, Any]]) -> bytes:
    """A test model as ONNX Runtime's quantizer writes it, with a scale for each channel of the weights."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(samples, None)

    with tempfile.TemporaryDirectory() as folder:
        source, target = shutil.copy(model, folder), Path(folder, "qdq.onnx")
        quantization.quantize_static(source, target, Samples(), per_channel=True)
        return target.read_bytes()


def _random_network(name: str, deconvolution: tuple[Any, ...]) -> nn.Module:
    if name == "mobilenetv2":
        return mobilenetv2()
    if name == "tiny":
        return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
    if name == "unet":
        return nn.Sequential(UNet(3, 16, 4), nn.Conv2d(16, 2, 1))
    if name == "dcgan":
        return dcgan()
    shape, weight, stride, pad, group = deconvolution
    kind = nn.ConvTranspose1d if len(shape) == 3 else nn.ConvTranspose2d
    return kind(weight[0], weight[1] * group, weight[2], stride, pad, groups=group)


def to_onnx(network: nn.Module, shape: tuple[int, ...], free: dict[int, str], output: str = "y") -> bytes:
    """Export a network whose input is called x. `free` names the axes of it that may vary."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network.eval(),
            (torch.zeros(shape),),
            file,
            input_names=["x"],
            output_names=[output],
            dynamic_axes={"x": free, output: free},
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()


def export(name: str, shape: tuple[int, ...], deconvolution: tuple[Any, ...], checkpoint: Path | None) -> bytes:
    """Return the ONNX file of a test model. `deconvolution` describes a model of that one layer, and is else empty."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        if checkpoint:
            network = resnet18(checkpoint)
        else:
            network = _random_network(name, deconvolution)
            # Batch norms with the statistics of real activations keep the signal alive through random layers.
            for layer in network.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.momentum = None
            network.train()(torch.rand(4, *shape[1:]) * 2 - 1)
    free = {0: "batch", 2: "height", 3: "width"} if name == "unet" else {0: "batch"}
    return to_onnx(network, shape, {} if deconvolution or name == "tiny" else free)
