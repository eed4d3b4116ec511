"""A folder of images, as rows."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gramserve import limits
from gramserve.images import BadImage, Image, data_url
from gramserve.run.output import visible
from gramserve.run.rows import Row, RunError

_READABLE = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".gif"}
# What phones and scanners save too. Each gets a row with an error, so that none is missed.
_UNREADABLE = {".heic", ".heif", ".avif", ".tif", ".tiff", ".bmp", ".pdf"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folder:
    """Its images and those of its subfolders, by name. A row's `line` is its place among them."""

    path: Path

    def __iter__(self) -> Iterator[Row]:
        return (self._row(place, name) for place, name in enumerate(self._names, 1))

    @cached_property
    def _names(self) -> list[Path]:
        names = (file.relative_to(self.path) for file in self.path.rglob("*") if file.is_file())
        shown = sorted(name for name in names if not any(p.startswith(".") for p in name.parts))
        images = [name for name in shown if name.suffix.lower() in _READABLE | _UNREADABLE]
        if not images:
            raise RunError(f"{self.path} holds no PNG, JPEG, WebP or GIF file")
        if others := sorted(set(shown) - set(images)):
            first = visible(str(others[0]))
            logger.info(f"Passing over {len(others):,} files that are no images, such as {first}")
        return images

    def _row(self, place: int, name: Path) -> Row:
        value = {"file": bytes(name).decode(errors="backslashreplace")}
        try:
            with (self.path / name).open("rb") as file:
                data = file.read(limits.IMAGE_BYTES + 1)
            value["sha256"] = hashlib.sha256(data).hexdigest()
            image = Image(data_url(data), value["file"])
            _ = image.size
        except OSError as error:
            return Row(place, value, f"{value['file']}: {error.strerror}")
        except BadImage as error:
            return Row(place, value, f"{value['file']}: {error}")
        return Row(place, value, image_url=image.url)
