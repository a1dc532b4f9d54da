"""Image and video models."""

from functools import partial
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..arrays import grid, normal
from .pytorch import Net, Recipe, apply, block, exported, mlp, residual, twice


def mobilefacenet(batch: int) -> Recipe:
    def unit(a: int, b: int, wide: int, stride: int) -> list[nn.Module]:
        return [
            block(a, wide, act=nn.PReLU(wide)),
            block(wide, wide, 3, stride, wide, nn.PReLU(wide)),
            block(wide, b, act=nn.Identity()),
        ]

    stages = [
        m
        for a, b, wide, n in [(64, 64, 128, 4), (64, 128, 256, 6), (128, 128, 512, 2)]
        for m in (*unit(a, b, wide, 2), *[residual(*unit(b, b, 2 * b, 1)) for _ in range(n)])
    ]
    return nn.Sequential(
        block(3, 64, 3, 2, act=nn.PReLU(64)),
        block(64, 64, 3, 1, 64, nn.PReLU(64)),
        *stages,
        block(128, 512, act=nn.PReLU(512)),
        nn.Conv2d(512, 512, 7, groups=512),
        nn.Flatten(),
        nn.Linear(512, 128),
        apply(functional.normalize),
    ), normal(batch, 3, 112, 112)


exported(partial(mobilefacenet, 1), "mobilefacenet")
exported(partial(mobilefacenet, 8), "mobilefacenet_b8")


def lenet(batch: int) -> Recipe:
    return nn.Sequential(
        nn.Conv2d(1, 8, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        mlp(256, 64, 10),
    ), normal(batch, 1, 28, 28)


exported(partial(lenet, 1), "lenet")
exported(partial(lenet, 32), "lenet_b32")


@exported
def style_transfer() -> Recipe:
    def layer(a: int, b: int, k: int, s: int = 1) -> nn.Module:
        return nn.Sequential(nn.ReflectionPad2d(k // 2), nn.Conv2d(a, b, k, s), nn.InstanceNorm2d(b, affine=True))

    relu, up = nn.ReLU(), nn.Upsample(scale_factor=2)
    return nn.Sequential(
        layer(3, 16, 9),
        relu,
        layer(16, 32, 3, 2),
        relu,
        layer(32, 64, 3, 2),
        relu,
        *[residual(layer(64, 64, 3), relu, layer(64, 64, 3)) for _ in range(5)],
        up,
        layer(64, 32, 3),
        relu,
        up,
        layer(32, 16, 3),
        relu,
        layer(16, 3, 9)[:2],
    ), normal(1, 3, 160, 160)


@exported
def c3d_gestures() -> Recipe:
    layers = [m for a, b in [(3, 16), (16, 32), (32, 64)] for m in (block(a, b, 3, dims=3), nn.MaxPool3d(2))]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, 27)), normal(1, 3, 16, 48, 48)


@exported
def esrgan_compact() -> Recipe:
    layers = [m for i in range(8) for m in (nn.Conv2d(48 if i else 3, 48, 3, padding=1), nn.PReLU(48))]
    return Net(
        lambda m, x: m.body(x) + functional.interpolate(x, scale_factor=4.0),
        body=nn.Sequential(*layers, nn.Conv2d(48, 48, 3, padding=1), nn.PixelShuffle(4)),
    ), normal(1, 3, 64, 96)


@exported
def segmenter_argmax() -> Recipe:
    """PP-HumanSeg and Fast-SCNN: a light network, and then the class of each pixel of the full picture."""

    def unit(a: int, b: int, s: int) -> nn.Module:
        return nn.Sequential(block(a, a, 3, s, a), block(a, b))

    body = nn.Sequential(
        block(3, 16, 3, 2),
        unit(16, 32, 2),
        unit(32, 64, 2),
        *[residual(unit(64, 64, 1)) for _ in range(6)],
        nn.Conv2d(64, 19, 1),
    )
    return Net(
        lambda m, x: functional.interpolate(m.body(x), x.shape[2:], mode="bilinear").argmax(1), body=body
    ), normal(1, 3, 256, 384)


@twice
def yolov5_head() -> Recipe:
    """The Detect layer of YOLOv5 and v7, which assigns into slices."""

    def forward(m: Net, *maps: Tensor) -> Any:
        results = []
        for x, layer, stride in zip(maps, m.layers, (8, 16, 32), strict=True):
            y = layer(x).view(1, 3, 85, *x.shape[2:]).permute(0, 1, 3, 4, 2).sigmoid()
            y[..., :2] = (y[..., :2] * 2 - 0.5 + torch.from_numpy(grid(*x.shape[2:])).float()) * stride
            y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * stride
            results.append(y.reshape(1, -1, 85))
        return torch.cat(results, 1)

    return Net(forward, layers=[nn.Conv2d(c, 255, 1) for c in (64, 128, 256)]), {
        "a": normal(1, 64, 40, 40),
        "b": normal(1, 128, 20, 20),
        "c": normal(1, 256, 10, 10),
    }


def timm_model(architecture: str, size: int, tolerance: float = 1e-3, **options: Any) -> Recipe:
    return (
        timm.create_model(architecture, num_classes=100, **options),
        normal(1, 3, size, size),
        {"tolerance": tolerance},
    )


exported(
    partial(timm_model, "swin_tiny_patch4_window7_224", 224, embed_dim=32, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8)),
    "swin",
    both=True,
)
exported(
    partial(timm_model, "levit_128s", 224, tolerance=0.02), "levit"
)  # With these weights, 1e-6 in its input moves it by 0.017.
for name, architecture, size in [
    ("efficientvit_b0", "efficientvit_b0", 224),
    ("edgenext", "edgenext_xx_small", 192),
    ("convnextv2", "convnextv2_atto", 160),
    ("mobilevitv2", "mobilevitv2_050", 192),
    ("mixnet", "mixnet_s", 160),
    ("densenet", "densenet121", 96),
    ("poolformer", "poolformer_s12", 96),
]:
    exported(partial(timm_model, architecture, size), name)
