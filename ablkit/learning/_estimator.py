"""The scikit-learn face of abductive learning."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from ablkit.knowledge import KnowledgeBase

from . import _diagnostics, _inference
from ._data import Data
from ._explanation import Explanations, explain
from ._fitting import Fit, make_curriculum, make_selector
from ._problem import predict
from ._supervision import check_targets, target_kinds

if TYPE_CHECKING:
    from ablkit.perception._learner import Learner


class AbductiveEstimator(BaseEstimator):
    """Learns to perceive concepts from targets and rules, with no concept labels.

    Parameters
    ----------
    perception : skorch net, scikit-learn classifier, dict or None
        The model. None picks a net for the shape of the instances. A dict from positions,
        or tuples of them, to models gives each its own; such a model predicts the labels
        that its positions allow.
    kb : KnowledgeBase
        The rules, from `load_kb`.
    selector : str or Selector, default "posterior"
        How candidates become supervision.
    tau : int or None
        The fewest new labels in a phase of the curriculum.
    curriculum : str, Curriculum or None, default "auto"
        "auto" is C-ABL if `tau` is set, and no curriculum if not.
    max_epochs : int or None
        Passes over the data. None leaves it to the model.
    n_concepts : int or None
        If set, each example is a single instance with this many concepts.
    label_smoothing : float or None
        The share of each soft label that is spread over all labels. Only nets take it, and
        None is 0.2.
    target_noise : float, default 0
        The share of targets that are thought to be wrong.
    balance : bool or None
        Whether abduction divides each probability by its label's mean in the batch, so that
        predicting one sequence for everything gains nothing. None does so where that would
        be a perfect fit: if facts are unknown, or all targets are equal and there is no context.
    n_init : int, default 1
        Starts to try. The likeliest is kept, and the others are dropped early.
    early_stopping : bool, default False
        Hold out `validation_fraction` of the examples, stop after `n_iter_no_change`
        epochs in which their targets grow no likelier, and keep the best model.
    validation_fraction : float, default 0.1
    n_iter_no_change : int, default 3
    warm_start : bool, default False
        Let `fit` go on from the fitted model.
    checkpoint : path or None
        A file that is written after each epoch. A fit that finds its own there resumes.
    random_state : int, RandomState or None
        Makes a run on the CPU repeatable.
    verbose : bool or None
        Whether to show a progress bar. None shows it in a terminal or a notebook.

    Attributes
    ----------
    perception_ : the trained model; the one passed in is never changed.
    kb_ : KnowledgeBase
        The rules with their learned parameters and induced facts.
    selector_ : Selector
    history_ : list of dict
        One row for each epoch.
    phases_ : list of dict
        The labels, examples, first step, steps and log10 space size of each phase.
    facts_ : dict
        The induced values of the unknown facts.
    group_facts_ : dict
        The same for each group, if `X` has groups.
    impossible_ : ndarray
        The examples whose targets follow from no labels. They are not trained on.
    ambiguous_labels_ : list of list
        Sets of labels that the rules and targets cannot tell apart.
    label_shares_ : ndarray, or None after `partial_fit`
        How often the trained model predicts each label on the training data.

    Examples
    --------
    >>> from ablkit import AbductiveEstimator, load_kb
    >>> from ablkit.datasets import load_digit_sums
    >>> train, test = load_digit_sums(random_state=0)
    >>> est = AbductiveEstimator(kb=load_kb(sum, labels=range(10)), random_state=0)
    >>> est.fit(train.X, train.y).score(test.X, test.y) > 0.9
    True
    """

    label_shares_: Array | None

    def __init__(
        self,
        perception: Any = None,
        kb: KnowledgeBase | None = None,
        *,
        selector: Any = "posterior",
        tau: int | None = None,
        curriculum: Any = "auto",
        max_epochs: int | None = None,
        n_concepts: int | None = None,
        label_smoothing: float | None = None,
        target_noise: float = 0.0,
        balance: bool | None = None,
        n_init: int = 1,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 3,
        warm_start: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.perception = perception
        self.kb = kb
        self.selector = selector
        self.tau = tau
        self.curriculum = curriculum
        self.max_epochs = max_epochs
        self.n_concepts = n_concepts
        self.label_smoothing = label_smoothing
        self.target_noise = target_noise
        self.balance = balance
        self.n_init = n_init
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    # Training

    def fit(
        self, X: Any, y: Any, concepts: Any = None, labelled: tuple[Any, Any] | None = None
    ) -> Self:
        """Learn from examples and their targets.

        Parameters
        ----------
        X
            An (examples, positions, ...) array, tensor or memmap; a list or a Dataset of
            sequences, which may differ in length; or `Examples`. Each row of a DataFrame,
            a sparse matrix or a list of strings is a single instance.
        y
            A hashable target for each example, or None where there is none.
        concepts
            A row of labels for each example, with None where they are unknown.
        labelled
            Instances that belong to no example, and their labels.
        """
        return self._train(X, y, concepts, labelled, online=False)

    def partial_fit(
        self, X: Any, y: Any, concepts: Any = None, labelled: tuple[Any, Any] | None = None
    ) -> Self:
        """Make one more pass, over these examples. The arguments are those of `fit`."""
        return self._train(X, y, concepts, labelled, online=True)

    def _train(self, X: Any, y: Any, concepts: Any, labelled: Any, online: bool) -> Self:
        resumed = (online or self.warm_start) and hasattr(self, "history_")
        kb = self._check_parameters(resumed, online)
        data = self._data(X) if resumed else Data(X, self.n_concepts)
        kb = self.kb_ if resumed and kb.learnable else kb
        fit = Fit(self, kb, data, (y, concepts, labelled), resumed, online)
        with _inference.own_torch_seed():
            fit.start()
            try:
                fit.train()
            except KeyboardInterrupt:
                fit.runs[0].learner.interrupt()
                self._keep(fit, hurried=True)
                raise
            self._keep(fit, hurried=False)
        if not online:
            self.label_shares_ = _diagnostics.label_shares(fit.problem, self._learner)
            _diagnostics.warn_if_untaught(self.history_, self.label_shares_, fit.problem)
        return self

    def _new_learner(self, longest: int) -> Learner:
        from ablkit.perception._building import make_learner

        assert self.kb is not None
        return make_learner(
            self.perception, self.kb, self.n_concepts, longest, self.label_smoothing
        )

    def _keep(self, fit: Fit, hurried: bool) -> None:
        run, past, kb = fit.runs[0], fit.past, fit.runs[0].problem.kb
        self._learner: Learner = run.learner
        self.perception_, self.selector_ = run.learner.model, run.selector
        longest = self._layout["longest"] if fit.resumed else fit.longest
        kinds = set(self._layout["target_kinds"] if fit.resumed else ())
        self._layout: dict[str, Any] = {
            "shape": run.problem.data.instance_shape,
            "longest": longest,
            "columns": run.problem.data.columns,
            "target_kinds": sorted(target_kinds(run.problem.targets) | kinds),
            "to_label": _diagnostics.base(fit.symmetries),
        }
        before = {"epoch": len(past), "step": run.settings.steps_before}
        rows = [row | {key: row[key] + n for key, n in before.items()} for row in run.history]
        self.history_: list[dict[str, Any]] = past + rows
        self.phases_, self.impossible_ = run.schedule.records, fit.impossible
        self.ambiguous_labels_ = list(map(kb.decode, _diagnostics.ambiguous_sets(fit.symmetries)))
        self.facts_, self.group_facts_ = _inference.induce_facts(
            run.problem, run.learner, 256 if hurried else None
        )
        self.kb_: KnowledgeBase = kb.assume(self.facts_) if self.facts_ else kb
        self.label_shares_ = None

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one, such as `selector__top_k`, works on a name or None too."""
        nested = {key.partition("__")[0] for key in params if "__" in key}
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        if "selector" in nested and isinstance(self.selector, str):
            self.selector = make_selector(self.selector)
        if "curriculum" in nested and isinstance(self.curriculum, str):
            self.curriculum = make_curriculum(
                "cabl" if self.curriculum == "auto" else self.curriculum, None
            )
        if "perception" in nested and self.perception is None and self.kb is not None:
            from ablkit.perception import default_net

            self.perception = default_net(len(self.kb.labels) * (self.n_concepts or 1))
        return super().set_params(**{key: value for key, value in params.items() if "__" in key})

    def _check_parameters(self, resumed: bool, online: bool) -> KnowledgeBase:
        if not isinstance(self.kb, KnowledgeBase):
            hint = " Pass it as kb=: the first argument is the model." * (self.kb is None)
            raise TypeError(f"kb must come from load_kb(...), but it is {self.kb!r}.{hint}")
        for name in ("tau", "max_epochs", "n_concepts", "n_init", "n_iter_no_change"):
            if getattr(self, name) is not None or name.startswith("n_i"):
                check_scalar(getattr(self, name), name, numbers.Integral, min_val=1)
        for name in (
            "target_noise",
            "validation_fraction",
            *["label_smoothing"] * (self.label_smoothing is not None),
        ):
            ends = "neither" if name == "validation_fraction" else "left"
            check_scalar(
                getattr(self, name),
                name,
                numbers.Real,
                min_val=0,
                max_val=1,
                include_boundaries=ends,
            )
        if online and (self.early_stopping or self.n_init > 1 or self.checkpoint is not None):
            raise ValueError(
                "partial_fit makes a single pass, so it takes no early_stopping, n_init or "
                "checkpoint."
            )
        if resumed and self.n_init > 1:
            raise ValueError("A warm start goes on from one model, so it takes no n_init.")
        if self.warm_start and self.checkpoint is not None:
            raise ValueError("A checkpoint resumes a fit by itself; leave warm_start off.")
        return self.kb

    def _data(self, X: Any) -> Data:
        data, known = Data(X, self.n_concepts), self._layout["shape"]
        if np.prod(data.instance_shape) != np.prod(known):
            raise ValueError(
                f"X has instances of shape {tuple(data.instance_shape)}, but the model was fitted "
                f"on {tuple(known)}. For one example, pass X[:1]."
            )
        if None not in (fitted := self._layout["columns"], data.columns) and fitted != data.columns:
            raise ValueError(
                f"X has the columns {data.columns}, but the model was fitted on {fitted}."
            )
        return data

    # Prediction

    def predict(self, X: Any) -> Array:
        """Return the target that follows from the likeliest labels, or None if none does."""
        data, log_proba = self._perceive(X)
        return _inference.as_array(_inference.deduce(self, data, log_proba.argmax(axis=1)))

    def predict_concepts(self, X: Any) -> Any:
        """Return the likeliest labels: (examples, positions), or a list if lengths differ."""
        data, log_proba = self._perceive(X)
        return _inference.by_example(
            _inference.as_array(self.kb_.labels)[log_proba.argmax(axis=1)], data
        )

    def predict_concept_proba(self, X: Any) -> Any:
        """Return (examples, positions, labels) probabilities, in the order of `kb.labels`."""
        data, log_proba = self._perceive(X)
        proba = np.exp(log_proba)
        return _inference.by_example(proba / proba.sum(axis=1, keepdims=True), data)

    def abduce(self, X: Any, y: Any) -> Any:
        """Return the likeliest labels that entail `y`; a row of None where no labels do."""
        data, log_proba = self._perceive(X)
        codes = np.concatenate([s.best(p) for s, p in _inference.spaces(self, data, y, log_proba)])
        labels = self.kb_.labels + [None] * bool(codes.min() < 0)
        return _inference.by_example(_inference.as_array(labels)[codes], data)

    def explain(self, X: Any, y: Any, k: int = 3) -> Explanations:
        """Say for each example what was perceived, what abduction changed, and why.

        Each explanation lists the `k` likeliest candidates. In a notebook the result is
        shown as a table with the images.
        """
        data, log_proba = self._perceive(X)
        return explain(self, data, check_targets(y, len(data)), log_proba, k)

    def score(self, X: Any, y: Any) -> float:
        """Return the share of targets that `predict` gets right, within the KB's tolerance.

        With a noise model or a cost, return the mean weight of the predictions instead.
        Examples without a target do not count.
        """
        data, log_proba = self._perceive(X)
        predicted = _inference.deduce(self, data, log_proba.argmax(axis=1))
        return _inference.agreement(self.kb_, predicted, self._scored_targets(y, data))

    def suggest_labels(self, X: Any) -> Sequence[tuple[int, int]]:
        """Return the fewest (example, position) pairs to label to settle `ambiguous_labels_`."""
        data, log_proba = self._perceive(X)
        return _diagnostics.suggest(self, data, log_proba)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rules, settings and weights to one file, which `ablkit.load` reads."""
        from ablkit.storage import save

        save(self, path)

    def _perceive(self, X: Any) -> tuple[Data, Array]:
        check_is_fitted(self, "history_")
        data = self._data(X)
        return data, predict(self._learner, data, np.arange(len(data)))

    def _scored_targets(self, y: Any, data: Data) -> list[Any]:
        targets, known = check_targets(y, len(data)), self._layout["target_kinds"]
        if known and (kinds := target_kinds(targets)) and kinds.isdisjoint(known):
            raise ValueError(
                f"y holds {min(kinds)}, such as {targets[0]!r}, but the model was fitted on "
                f"{known[0]}."
            )
        return targets

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.three_d_array = tags.input_tags.sparse = True
        return tags


def load(path: str | os.PathLike[str], trusted: Iterable[Any] | bool = ()) -> AbductiveEstimator:
    """Read an estimator that `AbductiveEstimator.save` wrote. No pickle is loaded.

    Parameters
    ----------
    path
        The file. It holds the rules, which are code: load only what you would run.
    trusted
        Your own classes and functions that the file may name, such as a torch module or a
        Python knowledge base: the objects, or their dotted names. True trusts any name.
    """
    from ablkit import storage

    return storage.load(path, trusted)
