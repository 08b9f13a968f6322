"""The file format of saved models and checkpoints. Importing this imports torch."""

from ._file import VERSION, read, write

__all__ = ["VERSION", "read", "write"]
