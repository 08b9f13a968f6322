"""Every backend with every selector, curriculum and kind of perception."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ablkit import load_kb
from ablkit.extension import registry
from ablkit.perception import mlp
from ablkit.testing import check_backend
from helpers import may_not_learn, quick, toy

RULES = {"sum.pl": ":- use_module(library(lists)).\nlogic_forward(Z, Y) :- sum_list(Z, Y)."}
BACKENDS = {
    "python": lambda: load_kb(sum, range(3)),
    "opaque": lambda: load_kb(sum, range(3), route="search"),
    "prolog": lambda: load_kb(RULES, range(3), backend="prolog"),
    "problog": lambda: load_kb(RULES, range(3), backend="problog"),
}
PERCEPTIONS = {
    "net": {"perception": mlp(3, module__width=8, batch_size=-1)},
    "classifier": {"perception": LogisticRegression(max_iter=5, tol=1)},
    "one for each position": {
        "perception": {0: mlp(3, module__width=8), 1: LogisticRegression(max_iter=5, tol=1)}
    },
    "several concepts": {"perception": mlp(6, module__width=8), "n_concepts": 2},
}
X, y, Z = toy(8, 2, 3)


@pytest.fixture(scope="module", params=BACKENDS)
def kb(request):
    return BACKENDS[request.param]()


def test_backend_conformance(kb):
    check_backend(kb, 3)


PAIRS = [
    # Each selector has one kind of perception in the quick tests, and the kinds take turns.
    pytest.param(selector, perception, marks=[pytest.mark.slow] * bool((i + j) % len(PERCEPTIONS)))
    for i, selector in enumerate(sorted(registry().entries["selector"]))
    for j, perception in enumerate(PERCEPTIONS)
]


@may_not_learn
@pytest.mark.parametrize(("selector", "perception"), PAIRS)
def test_with_every_curriculum(kb, selector, perception):
    chosen = registry().find("selector", selector)()
    chosen.set_params(**dict.fromkeys({"pretrain_steps"} & chosen.get_params().keys(), 1))
    for name, cls in [(None, None), *registry().entries["curriculum"].items()]:
        estimator = quick(
            kb,
            selector=chosen,
            curriculum=name,
            tau=2 if cls and cls.uses_tau else None,
            max_epochs=2,
            **PERCEPTIONS[perception],
        )
        estimator.fit(X, y, concepts=Z if cls and cls.needs_concepts else None)
        assert estimator.abduce(X, y).sum(axis=1).tolist() == y.tolist()
        assert np.isfinite(estimator.history_[-1]["loss"])
        assert estimator.history_[-1]["unexplained"] < 1
        assert estimator.phases_[-1]["steps"] > 0
