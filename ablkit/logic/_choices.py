"""The random choices of a probabilistic clause: one for each of its ground instances."""

from collections.abc import Sequence

from ablkit import symbolic as sym

from ._terms import Struct, Term, unify


class Choices:
    """Makes the choice of each instance once. Instances that may be the same share theirs."""

    def __init__(self, pool: sym.Pool) -> None:
        self._pool = pool
        self._known: dict[Term, sym.Value] = {}
        self._symbolic: list[Term] = []

    def of(self, instance: Term, prior: Sequence[float], name: str | None) -> sym.Value:
        """Return the number of the head that an instance, a list of values, picks."""
        if instance not in self._known:
            is_symbolic = type(instance) is Struct and instance.support
            rivals = list(self._known) if is_symbolic else self._symbolic
            self._pool.spend(len(rivals))
            picked = self._pool.choice(prior, name)
            for other in rivals:
                tests: list[sym.Value] = []
                if unify(instance, other, {}, tests):
                    picked = sym.ite(sym.all_(tests), self._known[other], picked)
            self._known[instance] = picked
            if is_symbolic:
                self._symbolic.append(instance)
        return self._known[instance]
