"""The geometry of the report's charts. The template draws them, so that it alone has to escape text."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

Point = tuple[float, float]

_STYLED = {"clip", "guide", "all", "audio", "video", "negative", "neutral", "positive"}  # in the style sheet
_COLOURS = 10


@dataclass
class Axis:
    title: str
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def around(cls, title: str, values: ArrayLike, ticked: bool = True) -> Self:
        """Covers the values with a small margin, and has about six round ticks."""
        low, high = float(np.min(values)), float(np.max(values))
        span = (high - low) or 1.0
        low, high, unit = low - 0.04 * span, high + 0.04 * span, 10.0 ** math.floor(math.log10(span / 7))
        step = next(size * unit for size in (1, 2, 5, 10, 20) if size * unit >= span / 7)
        ticks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return cls(title, low, high, ticks if ticked else [])

    def share(self, value: float) -> float:
        return (float(value) - self.low) / (self.high - self.low)


@dataclass
class Line:
    kind: str  # its class in the style sheet, and its name in the legend
    points: list[Point]
    band: list[Point] = field(default_factory=list)  # the outline of its interval


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    dots: list[tuple[float, float, str, str]] = field(default_factory=list)  # x, y, kind and tooltip
    lines: list[Line] = field(default_factory=list)
    legend: list[str] = field(default_factory=list)

    # The plotting area, in a picture of 360 by 300.
    left, right, top, bottom = 52, 352, 8, 256

    def style(self, kind: str) -> str:
        """Its class in the style sheet. Users' names for classes get numbered colours."""
        return kind if _STYLED.issuperset(self.legend) else str(self.legend.index(kind) % _COLOURS)

    def across(self, x: float) -> float:
        return round(self.left + self.x.share(x) * (self.right - self.left), 1)

    def down(self, y: float) -> float:
        return round(self.bottom + self.y.share(y) * (self.top - self.bottom), 1)

    def path(self, points: list[Point]) -> str:
        return " ".join(f"{self.across(x)},{self.down(y)}" for x, y in points)
