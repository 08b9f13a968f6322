"""Files: saved models and checkpoints. Importing this imports torch."""

from ._file import VERSION
from ._model import load, save

__all__ = ["VERSION", "load", "save"]
