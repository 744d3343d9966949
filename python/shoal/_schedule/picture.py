"""What the core has drawn."""

from __future__ import annotations

import os
from pathlib import Path

from shoal import _core
from shoal._base.arguments import encode_path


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
        """As SVG or as text, by the suffix: ".svg" or ".txt".

        Raises FileExistsError rather than replace a file that is not such a picture.
        """
        path = Path(path)
        suffix = path.suffix.lower()
        content = {".svg": self._svg, ".txt": self._text}.get(suffix)
        if content is None:
            raise ValueError(f'save: the name must end in ".svg" or ".txt", unlike "{path}".')
        _core.save_picture(encode_path("save", path), content, suffix == ".svg")

    def __repr__(self) -> str:
        return self._text.rstrip("\n")

    def _repr_svg_(self) -> str:
        return self._svg
