"""Train the demo's text detector on rendered pages: `python -m tools.models.train_detector`.

It takes a few minutes on one core, and needs PyTorch, onnx and some TrueType fonts. The detector takes a picture from
-1 to 1 whose sides are multiples of 16, and gives for each pixel the probability that it is inside a line of text.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor, nn
from torch.nn import functional

from . import pages
from .catalog import DETECTOR
from .networks import to_onnx

PAGE, CROP, BATCH = 448, 128, 8


def _down(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def _up(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.ConvTranspose2d(inputs, outputs, 2, 2), nn.ReLU())


class Detector(nn.Module):
    """Features at a quarter, an eighth and a sixteenth of the size, joined and brought back up. It gives logits."""

    def __init__(self) -> None:
        super().__init__()
        self.quarter = nn.Sequential(_down(3, 16, 2), _down(16, 24, 2), _down(24, 24))
        self.eighth = nn.Sequential(_down(24, 32, 2), _down(32, 32))
        self.sixteenth = nn.Sequential(_down(32, 40, 2), _down(40, 40), _up(40, 32))
        self.context = _up(32, 24)
        self.head = nn.Sequential(_down(48, 16), _up(16, 8), nn.ConvTranspose2d(8, 1, 2, 2))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.quarter(x)
        middle = self.eighth(fine)
        return self.head(torch.cat([fine, self.context(middle + self.sixteenth(middle))], 1))


def _example(seed: int, fonts: list[Path | None]) -> Tensor:
    """A page as two planes from 0 to 1: how much ink is on each pixel, and whether it is in a text box."""
    chance = random.Random(seed)
    page = pages.render(seed, (PAGE, PAGE), fonts=fonts, heights=(9, 64))
    paper = page.picture.convert("L")
    mask = Image.fromarray(page.mask().astype(np.uint8) * 255)
    white = int(np.asarray(paper)[0, 0])
    draw = ImageDraw.Draw(paper)
    # Rules, frames and blots, which are not text, go wherever they miss the text.
    for _ in range(40):
        left, top = chance.randrange(PAGE), chance.randrange(PAGE)
        box = (left, top, left + chance.choice([1, 12, 50, 300]), top + chance.choice([1, 12, 50, 300]))
        if chance.random() < 0.4 and mask.crop((left - 3, top - 3, box[2] + 3, box[3] + 3)).getbbox() is None:
            shade = chance.randrange(200)
            chance.choice([draw.rectangle, draw.ellipse])(
                box, chance.choice([None, shade]), shade, chance.randint(1, 3)
            )
    if chance.random() < 0.3:
        angle = chance.uniform(-6, 6)
        paper, mask = paper.rotate(angle, Image.Resampling.BILINEAR, fillcolor=white), mask.rotate(angle)
    if chance.random() < 0.4:
        paper = paper.filter(ImageFilter.GaussianBlur(chance.uniform(0.3, 1.1)))
    ink = (white - np.asarray(paper, np.float32)) / white
    return torch.from_numpy(np.stack([ink, np.asarray(mask, np.float32) / 255]))


def _batch(examples: list[Tensor], chance: random.Random) -> tuple[Tensor, Tensor]:
    """Crops in new colours, light on dark too, on uneven paper and with noise; and their masks."""
    crops = []
    for example in chance.choices(examples, k=BATCH):
        top, left = chance.randint(0, PAGE - CROP), chance.randint(0, PAGE - CROP)
        crops.append(example[:, top : top + CROP, left : left + CROP])
    ink, mask = torch.stack(crops).split(1, 1)

    def uniform(channels: int = 1) -> Tensor:
        return torch.rand(BATCH, channels, 1, 1)

    light, dark = 1 - uniform() * (0.6 * uniform() + 0.6 * uniform(3)), uniform() * uniform(3) * 1.2 - 1
    cells = chance.choice([2, 4, 12, 32])
    texture = functional.interpolate(torch.randn(BATCH, 1, cells, cells), size=CROP, mode="bilinear")
    x = light + (dark - light) * ink * (1.3 - 0.7 * uniform()) + texture * 0.3 * uniform() ** 3
    x = x * torch.where(uniform() < 0.25, -1, 1) + torch.randn(BATCH, 1, CROP, CROP) * 0.12 * uniform() ** 3
    return x.clamp(-1, 1).contiguous(memory_format=torch.channels_last), mask


def train(steps: int, fonts: list[Path | None]) -> nn.Module:
    torch.manual_seed(0)
    chance = random.Random(0)
    # Seeds below a million are left to the tests.
    examples = [_example(1_000_000 + index, fonts) for index in range(steps // 6)]
    network = Detector().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=steps, pct_start=0.1)
    for step in range(1, steps + 1):
        x, mask = _batch(examples, chance)
        loss = functional.binary_cross_entropy_with_logits(network(x), mask)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)
    return nn.Sequential(network.to(memory_format=torch.contiguous_format), nn.Sigmoid())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"), help="a folder with .ttf files")
    parser.add_argument("--output", type=Path, default=DETECTOR)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    fonts: list[Path | None] = [*sorted(arguments.fonts.rglob("*.ttf"))]
    network = train(arguments.steps, fonts + [None] * (1 + len(fonts) // 10))
    free = {0: "batch", 2: "height", 3: "width"}
    arguments.output.write_bytes(to_onnx(network, (1, 3, 64, 64), free, "text"))


if __name__ == "__main__":
    main()
