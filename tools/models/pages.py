"""Pictures of text for tests, the demo and training: rendered pages, whose text boxes are known, and real scans."""

import random
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

_WORDS = (  # noqa: SIM905
    "the a of and to in is for on with by from at as it that this small bird river morning light quick brown fox "
    "jumps over lazy dog paper number invoice total amount date order payment account street station garden window "
    "yellow green market price weight quality supply engine signal voltage sensor battery camera picture reading "
    "chapter figure table result method between through during before after every other first second third north "
    "south winter summer journey kitchen library museum ticket platform exit open closed please keep right left "
    "zero box jazz equal value major project delivery address phone receipt thank you welcome today"
).split()


class Page(NamedTuple):
    """A rendered page. `boxes` holds the left, top, right and bottom of the ink of each of its `lines`."""

    picture: Image.Image
    lines: list[str]
    boxes: list[tuple[int, int, int, int]]

    def mask(self) -> NDArray[np.bool_]:
        """True inside the boxes."""
        mask = np.zeros(self.picture.size[::-1], bool)
        for left, top, right, bottom in self.boxes:
            mask[max(top, 0) : bottom, max(left, 0) : right] = True
        return mask


@cache
def _font(path: Path | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    if path is None:
        return ImageFont.load_default(size)
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def _word(chance: random.Random) -> str:
    word = chance.choice(_WORDS)
    forms = [word, word.title(), word.upper(), word + chance.choice(".,:"), str(chance.randrange(2000))]
    return chance.choices(forms, [14, 3, 1, 1, 1])[0]


def render(
    seed: int,
    size: tuple[int, int] = (640, 640),
    *,
    fonts: Sequence[Path | None] = (None,),
    heights: tuple[int, int] = (14, 34),
) -> Page:
    """Render paragraphs of random words on a page of `size`, width first.

    The font None is the one inside Pillow, so the default needs no font on the machine.
    """
    chance = random.Random(seed)
    width, height = size
    page = Page(Image.new("RGB", size, tuple(chance.randint(225, 255) for _ in range(3))), [], [])
    draw = ImageDraw.Draw(page.picture)
    top = chance.randint(4, 4 + height // 16)
    while True:
        points = round(heights[0] * (heights[1] / heights[0]) ** chance.random())
        font = _font(chance.choice(fonts), points)
        ink = tuple(chance.randint(0, 70) for _ in range(3))
        left = chance.randint(4, 4 + width // 5)
        leading = round(points * chance.uniform(1.2, 1.9))
        for _ in range(chance.randint(1, 4)):
            if top + points * 1.3 > height:
                return page
            room = (width - left - 4) * chance.uniform(0.5, 1)
            line = ""
            while font.getlength(longer := f"{line} {_word(chance)}".lstrip()) < room:
                line = longer
            if line:
                draw.text((left, top), line, ink, font)
                x0, y0, x1, y1 = map(int, draw.textbbox((left, top), line, font))
                page.lines.append(line)
                page.boxes.append((x0, y0, x1, y1))
            top += leading
        top += chance.randint(0, 2 * points)


def scans() -> dict[str, Image.Image]:
    """The two real pictures of text in scikit-image: a printed page under uneven light, and handwriting."""
    from skimage import data

    return {"page": Image.fromarray(data.page()).convert("RGB"), "text": Image.fromarray(data.text()).convert("RGB")}


def to_input(picture: Image.Image, size: tuple[int, int] | None = None) -> NDArray[np.float32]:
    """Return a picture as the OCR models take it: 1x3xHxW, from -1 to 1. `size` resizes it, width first."""
    if size is not None:
        picture = picture.resize(size, Image.Resampling.BILINEAR)
    pixels = np.asarray(picture.convert("RGB"), np.float32).transpose(2, 0, 1)[None]
    return np.ascontiguousarray(pixels / np.float32(127.5) - np.float32(1))


def iou(a: NDArray[np.bool_], b: NDArray[np.bool_]) -> float:
    """The intersection of two masks over their union."""
    return float((a & b).sum() / max((a | b).sum(), 1))
