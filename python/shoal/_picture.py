"""What the core has drawn."""

from __future__ import annotations

import os
from pathlib import Path


class Picture:
    """Shows itself in a notebook. Printed, it is text for a terminal."""

    __module__ = "shoal"

    _svg: str
    _text: str

    def __init__(self) -> None:
        raise TypeError("a Picture comes from a Schedule's picture() or curves().")

    @classmethod
    def _of(cls, svg: str, text: str) -> Picture:
        picture = cls.__new__(cls)
        picture._svg, picture._text = svg, text
        return picture

    def save(self, path: str | os.PathLike[str]) -> None:
        """As SVG or as text, by the suffix: ".svg" or ".txt"."""
        path = Path(path)
        content = {".svg": self._svg, ".txt": self._text}.get(path.suffix.lower())
        if content is None:
            raise ValueError(f'save: the name must end in ".svg" or ".txt", unlike "{path}".')
        path.write_text(content, encoding="utf-8")

    def __repr__(self) -> str:
        return self._text.rstrip("\n")

    def _repr_svg_(self) -> str:
        return self._svg
