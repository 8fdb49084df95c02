"""A grey picture with text and coloured lines, as PNG.

Pillow draws it in a fifth of the time that Matplotlib takes, and a cohort has one for every study.
"""

import io
from functools import cache, lru_cache

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageColor, ImageDraw, ImageFont

LINE = 19  # pixels from one line of text to the next
_BLACK, _WHITE = 0, 255
_Place = tuple[float, float]


class Sheet:
    """It starts white. Places are (right, down) in pixels, and coloured lines lie on top of all else."""

    def __init__(self, width: int, height: int) -> None:
        self._greys = Image.new("L", (width, height), _WHITE)
        self._pen = ImageDraw.Draw(self._greys)
        self._lines: list[tuple[str, np.ndarray]] = []

    def tile(self, levels: np.ndarray, corner: tuple[int, int], size: tuple[int, int], name: str) -> None:
        """A uint8 picture, stretched to `size`, with its name in its top left corner."""
        tile = Image.fromarray(levels).resize(size, Image.Resampling.NEAREST)
        tile.paste(_label(name, _WHITE))
        self._greys.paste(tile, corner)

    def write(self, text: str, place: _Place, anchor: str) -> None:
        """One line, whose `anchor` is in Pillow's two letters: 'ma' is the middle of its top."""
        self._pen.text(place, text, _BLACK, _font(), anchor)

    def write_upwards(self, text: str, centre: tuple[int, int]) -> None:
        """One line, as beside an axis."""
        label = _label(text, _BLACK).transpose(Image.Transpose.ROTATE_90)
        self._greys.paste(label, (centre[0] - label.width // 2, centre[1] - label.height // 2))

    def rule(self, *places: _Place) -> None:
        """A thin black line."""
        self._pen.line(places, _BLACK)

    def line(self, places: np.ndarray, colour: str) -> None:
        """A coloured line through (points, 2)."""
        self._lines.append((colour, places))

    def png(self) -> bytes:
        """The file's content. It has a palette, which leaves a third of the bytes to pack."""
        colours = list(dict.fromkeys(colour for colour, _ in self._lines))
        greys = 256 - len(colours)
        picture = self._greys.point([level * greys // 256 for level in range(256)])
        palette = [(round(index * _WHITE / (greys - 1)),) * 3 for index in range(greys)]
        picture.putpalette(np.ravel([*palette, *map(ImageColor.getrgb, colours)]).tolist())
        pen, content = ImageDraw.Draw(picture), io.BytesIO()
        for colour, places in self._lines:
            pen.line(places.round().ravel().tolist(), greys + colours.index(colour), 2)
        picture.save(content, "png", compress_level=1)
        return content.getvalue()


@lru_cache(256)
def _label(text: str, ink: int) -> Image.Image:
    label = Image.new("L", (int(_font().getlength(text)) + 4, LINE), _WHITE - ink)
    ImageDraw.Draw(label).text((2, 0), text, ink, _font())
    return label


@cache
def _font() -> ImageFont.FreeTypeFont:
    """The one in fedlv's charts. Pillow's own lacks most alphabets."""
    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", 15)
