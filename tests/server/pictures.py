"""Images for tests and benchmarks, drawn here."""

import base64
import io

from PIL import Image, ImageDraw, ImageFont

ITEMS = [("Coffee", 3.50), ("Bagel", 2.25), ("Orange juice", 4.00)]


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def url_of(file, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"


def plain(colour="red", size=(8, 8)):
    """The data URL of an image of one colour."""
    return url_of(saved(Image.new("RGB", size, colour)))


def part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def receipt(shop="Corner Cafe", date="2026-03-14", items=ITEMS):
    page = Image.new("RGB", (600, 800), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(36)
    draw.text((300, 70), shop, "black", ImageFont.load_default(56), "mm")
    draw.text((300, 150), f"Date: {date}", "black", font, "mm")
    lines = [*items, ("TOTAL", sum(price for _, price in items))]
    for number, (name, price) in enumerate(lines):
        top = 240 + 70 * number + 50 * (name == "TOTAL")
        draw.text((50, top), name, "black", font)
        draw.text((550, top), f"${price:.2f}", "black", font, "ra")
    return page
