"""Image files as phones and scanners save them, against the picture that each was made from."""

import base64
import io
import struct
import textwrap
import zlib
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image as Pillow
from PIL import ImageOps

from gramserve import images, limits
from gramserve.images import BadImage, Image
from tests.server.pictures import saved, url_of

COLOURS = [[(255, 0, 0), (0, 255, 0), (255, 255, 255)], [(0, 0, 255), (0, 0, 0), (128, 128, 128)]]
PICTURE = Pillow.fromarray(np.uint8(COLOURS)).resize((48, 32), Pillow.Resampling.NEAREST)
GREY = PICTURE.convert("L")
PNG = saved(PICTURE)


def read(file):
    image = Image(url_of(file), "image")
    image.check()
    pixels = image.pixels()
    assert (pixels.mode, pixels.size) == ("RGB", image.size)
    return pixels


def looks_like(found, wanted):
    return found.size == wanted.size and (
        abs(np.float32(found) - np.float32(wanted.convert("RGB"))).mean() < 6
    )


def with_clear_white(mode):
    """Black where it is clear, as most programs leave it."""
    is_white = (np.asarray(PICTURE) == 255).all(axis=2, keepdims=True)
    layers = np.where(is_white, 0, np.asarray(PICTURE.convert("RGBA"))).astype(np.uint8)
    return Pillow.fromarray(layers).convert(mode)


def sixteen_bits(grey):
    return Pillow.fromarray(np.uint16(grey) * 257)


FILES = {
    "progressive": (saved(PICTURE, "JPEG", progressive=True), PICTURE),
    "CMYK": (saved(PICTURE.convert("CMYK"), "JPEG"), PICTURE),
    "CMYK, broken profile": (saved(PICTURE.convert("CMYK"), "JPEG", icc_profile=b"x"), PICTURE),
    "broken EXIF": (saved(PICTURE, "JPEG", exif=b"Exif\0\0II*\0\xff\xff"), PICTURE),
    "with a depth map": (saved(PICTURE, "MPO", save_all=True, append_images=[GREY]), PICTURE),
    "with a video after it": (saved(PICTURE, "JPEG") + b"\0\0\0\x18ftypmp42", PICTURE),
    "16 bits": (saved(sixteen_bits(GREY)), GREY),
    "1 bit": (saved(GREY.convert("1")), GREY.convert("1")),
    "alpha": (saved(with_clear_white("RGBA")), PICTURE),
    "grey with alpha": (saved(with_clear_white("LA")), GREY),
    "WebP with alpha": (saved(with_clear_white("RGBA"), "WEBP", lossless=True), PICTURE),
    "GIF with a clear colour": (saved(with_clear_white("RGBA"), "GIF"), PICTURE),
    "animated": (saved(PICTURE, "GIF", save_all=True, append_images=[GREY]), PICTURE),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", FILES)
def test_a_file_reads_as_it_looks(kind):
    file, wanted = FILES[kind]
    assert looks_like(read(file), wanted)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_photo_is_turned_as_pillow_would_turn_it(format):
    for orientation in range(10):
        marked = PICTURE.copy()
        marked.getexif()[0x0112] = orientation
        file = saved(marked, format, exif=marked.getexif(), lossless=True, quality=95)
        assert looks_like(read(file), ImageOps.exif_transpose(marked)), orientation


def test_a_png_is_turned_by_exif_behind_its_pixels():
    exif = Pillow.Exif()
    exif[0x0112] = 6
    data = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    chunk = struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))
    assert looks_like(read(PNG[:-12] + chunk + PNG[-12:]), PICTURE.rotate(-90, expand=True))


@pytest.mark.parametrize(("order", "format"), [("<", "TIFF"), (">", "TIFF"), ("<", "PPM")])
def test_a_pillow_image_of_16_bits_reads_as_it_looks(order, format):
    scan = Pillow.fromarray(np.asarray(sixteen_bits(GREY)).astype(f"{order}u2"))
    assert looks_like(read(images.as_png(Pillow.open(io.BytesIO(saved(scan, format))))), GREY)


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_a_pillow_image_is_turned_once(format):
    exif = Pillow.Exif()
    exif[0x0112] = 6
    opened = Pillow.open(io.BytesIO(saved(PICTURE, format, exif=exif)))
    assert looks_like(read(images.as_png(opened)), PICTURE.rotate(-90, expand=True))


def test_a_pillow_image_is_made_to_fit_the_limit_on_bytes(monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_BYTES", 5000)
    assert 20 < read(images.as_png(Pillow.effect_noise((99, 99), 99))).width < 99


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_more_pixels_than_any_model_sees_are_scaled_down(monkeypatch, format):
    monkeypatch.setattr(images, "USEFUL_PIXELS", 48 * 32)
    large = PICTURE.resize((480, 320), Pillow.Resampling.NEAREST)
    assert looks_like(read(saved(large, format)), PICTURE)


def test_base64_as_people_write_it():
    file = saved(Pillow.effect_noise((9, 9), 99)) + b"\xfb\xff\xfe" * 2 + b"\0" * 30
    text = base64.b64encode(file + b"\0" * ((1 - len(file)) % 3)).decode()
    assert text.endswith("==") and ("+" in text or "/" in text)
    spellings = [
        text,
        f" DATA:image/jpeg;name=a.jpg;base64,{text}\n",
        "data:;base64," + "\r\n".join(textwrap.wrap(text, 76)),
        "data:image/png;base64," + text.rstrip("=").replace("+", "-").replace("/", "_"),
        "data:image/png;base64," + quote(text, safe=""),
    ]
    assert len({Image(url, "image").digest for url in spellings}) == 1


def claiming(width, height):
    """A PNG whose pixels would fail to decode, so that only its header can have been read."""
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return url_of(PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://127.0.0.1/a.png", "fetches nothing"),
        ("file:///a.png", "fetches nothing"),
        ("", "fetches nothing"),
        ("receipt.png", "not in base64"),
        (f"data:image/png;base64,{base64.b64encode(PNG)}", "it starts with \"b'iVBOR"),
        (url_of(saved(PICTURE, "TIFF")), "not PNG, JPEG, WebP or GIF"),
        (url_of(b""), "not PNG"),
        (claiming(9000, 9000), "pixels"),
        (claiming(12_000, 12_000), "pixels"),
        (claiming(2**20, 2**20), "pixels"),
        (claiming(201, 1), "200 times"),
    ],
    ids=range(11),
)
def test_what_the_header_shows_is_refused(url, cause):
    with pytest.raises(BadImage, match=cause):
        _ = Image(url, "image").size


def test_too_many_bytes_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_BYTES", len(PNG))
    assert read(PNG)
    with pytest.raises(BadImage, match=f"limit of {len(PNG)} bytes"):
        read(PNG + b"\0")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", images.FORMATS)
def test_a_damaged_file_that_passes_the_check_has_pixels(format):
    random, refused = np.random.default_rng(0), 0
    file = np.frombuffer(saved(PICTURE, format), np.uint8)
    for _ in range(60):
        damaged = file[: random.integers(len(file) // 2, 2 * len(file))].copy()
        damaged[random.integers(len(damaged))] = random.integers(256)
        image = Image(url_of(damaged.tobytes()), "image")
        try:
            size = image.size
            image.check()
        except BadImage:
            refused += 1
        else:
            assert image.pixels().size == size
    assert refused
