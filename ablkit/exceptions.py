"""The errors and warnings that ablkit raises."""

__all__ = [
    "AbductionWarning",
    "InexactWarning",
    "KnowledgeError",
    "LimitError",
    "PluginError",
    "UnsupportedError",
]


class KnowledgeError(ValueError):
    """Rules failed to load or to run. The message says where."""


class PluginError(ValueError):
    """A plugin is unknown, broken or clashes with another."""


class LimitError(RuntimeError):
    """A job passed one of the knowledge base's `Limits`."""


class UnsupportedError(Exception):
    """Raised inside a compiler front end at code that it cannot follow."""


class AbductionWarning(UserWarning):
    """Training may not learn the concepts that you mean."""


class InexactWarning(AbductionWarning):
    """A fit's abduction spaces are not exact."""
