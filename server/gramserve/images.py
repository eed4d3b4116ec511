"""An image of a request: from its data URL to the pixels that a viewer would show.

Only the file's bytes are kept, since its pixels take ten times as much, or a thousand.
"""

import base64
import hashlib
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote

import numpy as np
import PIL.Image
from PIL import ExifTags, ImageCms
from PIL.Image import Transpose

from gramserve import limits

FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
# More than any model looks at. llama.cpp would copy a larger image several times to scale it down.
USEFUL_PIXELS = 2**24

_DATA_URL = re.compile(r"\s*data:[^,]{0,200};\s*base64,", re.IGNORECASE)
_OTHER_URL = re.compile(r"\s*([a-z][a-z0-9+.-]{0,30}:|$)", re.IGNORECASE)
_PNG_EXIF = re.compile(rb"eXIf(?:Exif\0\0)?(?=II\*\0|MM\0\*)")
_PLAIN_ALPHABET = bytes.maketrans(b"-_", b"+/")
_TURNS = {  # by EXIF's orientation
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}


class BadImage(Exception):
    """The message is fit for a user, and follows the image's name."""


@dataclass(frozen=True, eq=False)
class Image:
    """Making one costs nothing. Its members raise `BadImage`, and are CPU work on first use."""

    url: str = field(repr=False)  # a data URL, or bare base64
    name: str  # the caller's, such as "messages[0].content[1]"

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self._file).digest()

    @cached_property
    def stored_pixels(self) -> int:
        """What decoding it would take."""
        return math.prod(self._header[0])

    @property
    def size(self) -> tuple[int, int]:
        """Of `pixels`."""
        width, height = self._scaled_size
        return (height, width) if self._header[1] >= 5 else (width, height)

    def check(self) -> None:
        """Decode all of it, as cheaply as its format allows."""
        with self._opened() as image:
            image.draft(None, (1, 1))
            image.load()

    def pixels(self) -> PIL.Image.Image:
        """The first frame in RGB, upright and on white."""
        with self._opened() as image:
            image.draft(None, self._scaled_size)
            rgb = _as_rgb(image).resize(self._scaled_size, reducing_gap=2)
        turn = _TURNS.get(self._header[1])
        return rgb if turn is None else rgb.transpose(turn)

    @cached_property
    def _file(self) -> bytes:
        head = _DATA_URL.match(self.url)
        if not head and _OTHER_URL.match(self.url):
            raise BadImage(
                "this server fetches nothing, so an image must be in the request itself, as"
                " data:image/png;base64,..."
            )
        text = self.url[head.end() if head else 0 :]
        # As it may have been wrapped, or made safe for a URL.
        digits = (unquote(text) if text.count("%") < len(text) // 8 else text).encode()
        digits = digits.translate(_PLAIN_ALPHABET, b" \t\r\n").rstrip(b"=")
        if len(digits) * 3 // 4 > limits.IMAGE_BYTES:
            raise BadImage(f"the image is larger than the limit of {limits.IMAGE_BYTES} bytes")
        try:
            return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
        except ValueError:
            raise BadImage(f"the image is not in base64: it starts with {text[:20]!r}") from None

    @cached_property
    def _header(self) -> tuple[tuple[int, int], int]:
        """The size as it is stored, and the orientation."""
        with self._opened() as image:
            size, orientation = image.size, None
            with suppress(Exception):  # a viewer passes over broken EXIF too
                # A PNG's may be behind the pixels, which its own method would decode to get there.
                if image.format == "PNG" and (exif := _PNG_EXIF.search(self._file)):
                    image.info.setdefault("exif", self._file[exif.end() :])
                orientation = PIL.Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if math.prod(size) > limits.IMAGE_PIXELS:
            raise _too_many_pixels()
        if max(size) > limits.IMAGE_ASPECT * min(size):
            raise BadImage(
                f"the image is {size[0]} by {size[1]} pixels, and one side may be at most"
                f" {limits.IMAGE_ASPECT} times the other"
            )
        return size, orientation if orientation in _TURNS else 1

    @property
    def _scaled_size(self) -> tuple[int, int]:
        width, height = self._header[0]
        scale = min(1, math.sqrt(USEFUL_PIXELS / self.stored_pixels))
        return round(width * scale), round(height * scale)

    @contextmanager
    def _opened(self) -> Iterator[PIL.Image.Image]:
        file = io.BytesIO(self._file)
        try:
            with PIL.Image.open(file, formats=FORMATS) as image:
                yield image
        except PIL.UnidentifiedImageError:
            raise BadImage(
                "the image is not PNG, JPEG, WebP or GIF; convert HEIC, TIFF or PDF to one of those"
            ) from None
        except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
            raise _too_many_pixels() from None
        except Exception as error:  # Pillow's decoders share no narrower base class.
            raise BadImage(f"the image is damaged: {error}") from None


def data_url(file: bytes) -> str:
    """The media type is left open, since a file is known by its bytes."""
    return f"data:image/*;base64,{base64.b64encode(file).decode()}"


def as_png(image: PIL.Image.Image) -> bytes:
    """Scaled down if need be: as a PNG, a photo can pass a limit that its JPEG is far below."""
    rgb, exif = _as_rgb(image), PIL.Image.Exif()
    if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in _TURNS:
        exif[ExifTags.Base.Orientation] = int(orientation)
    while True:
        file = io.BytesIO()
        rgb.save(file, "PNG", exif=exif, compress_level=1)
        if file.tell() <= limits.IMAGE_BYTES:
            return file.getvalue()
        scale = 0.95 * math.sqrt(limits.IMAGE_BYTES / file.tell())
        rgb = rgb.resize((max(1, int(rgb.width * scale)), max(1, int(rgb.height * scale))))


def _too_many_pixels() -> BadImage:
    return BadImage(f"the image has more than the limit of {limits.IMAGE_PIXELS} pixels")


def _as_rgb(image: PIL.Image.Image) -> PIL.Image.Image:
    # Pillow would clip 16 bits to white. It opens a scanner's PGM as "I", which may hold 8 too.
    if image.mode.startswith("I;16") or (image.mode == "I" and np.asarray(image).max() > 255):
        grey = np.asarray(image).clip(0, 2**16 - 1)
        is_clear = grey == image.info.get("transparency")
        image = PIL.Image.fromarray(np.where(is_clear, 255, grey >> 8).astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):
            inks, screen = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    if not image.has_transparency_data:
        return image.convert("RGB")
    page, layer = PIL.Image.new("RGB", image.size, "white"), image.convert("RGBA")
    page.paste(layer, mask=layer)
    return page
