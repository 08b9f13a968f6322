"""Run pages of the manual, and keep the pictures that they save: `pages.py PAGE...`.

A page's Python blocks run in order, in an empty folder. A block with a title is a file there.
"""

import contextlib
import re
import sys
import tempfile
import types
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"


def run_page(page):
    """Run a page in the current folder, and return the names that it defines."""
    sys.modules["page"] = module = types.ModuleType("page")
    for language, title, code in BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).write_text(code, "utf-8")
        elif language == "python":
            exec(compile(code, page.name, "exec"), vars(module))
    plt.close("all")
    return vars(module)


def shrink(source, destination):
    """Copy a picture with a palette of colours, which takes a third of the bytes."""
    picture = Image.open(source).convert("RGB")
    picture.quantize(256, Image.Quantize.MEDIANCUT).save(destination, optimize=True)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            run_page(page)
            for picture in Path().glob("*.png"):
                shrink(picture, IMAGES / picture.name)
