"""From a rule file or a function to a knowledge base."""

import inspect
from collections.abc import Iterable
from typing import Any

from ablkit.exceptions import PluginError
from ablkit.extension import registry

from ._base import KnowledgeBase


def load_kb(
    source: Any, labels: Iterable[Any] | None = None, *, backend: str | None = None, **options: Any
) -> KnowledgeBase:
    """Load rules.

    Parameters
    ----------
    source
        A Python callable `f(z)` or `f(z, context)`, or the path of a rule file.
    labels
        The concept labels, in the order of the perception model's outputs. A list of
        lists gives each position its own. Leave it out if the file declares them.
        A dict gives each instance named attributes, and the rules then get a list of dicts.
    backend
        A registered name, such as "python", "prolog" or "problog". By default it follows
        from `source`.
    **options
        `query`, the predicate of a rule file (by default "logic_forward"); `params`, the
        learnable arguments of a function; and the parameters of `KnowledgeBase`.

    Examples
    --------
    >>> kb = load_kb(sum, labels=range(10))
    >>> kb.deduce([3, 4])
    7
    >>> kb.space(450, length=100).count() > 10**97
    True
    """
    backends = registry().backends
    if backend is None:
        fits = [name for name, cls in backends.items() if cls.accepts(source)]
        if len(fits) != 1:
            raise PluginError(
                f"{'Several backends' if fits else 'No backend'} can read {source!r}. "
                f"Pass backend=, one of {sorted(fits or backends)}."
            )
        backend = fits[0]
    make = registry().find("backend", backend)
    if labels is not None:
        return make(source, labels, **options)
    wanted = inspect.signature(make).parameters.get("labels")
    if wanted is not None and wanted.default is wanted.empty:
        raise TypeError(f"The backend {backend!r} needs labels=, the list of concept labels.")
    return make(source, **options)
