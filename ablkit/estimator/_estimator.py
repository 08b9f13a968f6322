"""The scikit-learn face of abductive learning."""

import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, Tags, check_scalar
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ablkit import training
from ablkit.knowledge import KnowledgeBase
from ablkit.training import Data, check_targets

from . import _diagnostics, _saving
from ._explanation import Explanations, explain
from ._fitted import (
    Fitted,
    Layout,
    as_array,
    by_example,
    induce_facts,
    labels_by_example,
    target_kinds,
)
from ._fitting import Earlier, Fit, Supervision
from ._prediction import posterior_of
from ._targets import FEW_TARGETS, few_targets

_HURRIED_EXAMPLES = 256  # After Ctrl-C, unknown facts are induced from no more.
_NO_CLASSES = (
    f"classes_ and predict_proba need at most {FEW_TARGETS:,} targets, with no noise or cost. "
    "score_samples gives the probability of any target."
)


class AbductiveEstimator(BaseEstimator):
    """Learns to perceive concepts from targets and rules, with no concept labels.

    Parameters
    ----------
    perception : skorch net, scikit-learn classifier, dict or None
        The model. None picks a net for the shape of the instances. A dict from positions,
        or tuples of them, to models gives each its own; such a model predicts the labels
        that its positions allow. With named attributes, the keys are their names.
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
    warm_up : "auto" or float
        The first epochs, in which any selector gives way to the posterior, so that a fresh
        model's first guess is not locked in. "auto" is a third of the fit, or none for a
        pretrained net. With 0, a selector is its published method alone.
    label_smoothing : float or None
        The share of each soft label that is spread over all labels, until it fades out late
        in the fit. Only nets take it. None is 0.2 for a fresh built-in net under strong
        targets with no known labels, and otherwise 0.
    target_noise : float, default 0
        The share of targets that are thought to be wrong.
    balance : bool or None
        Whether abduction divides each probability by its label's mean in the batch, so that
        predicting one sequence for everything gains nothing. None does so during the warm-up,
        if no labels are known and the targets are weak or might let the model collapse.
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
    shortcuts_ : dict
        The number of label "maps" that keep every target, the identity included; whether it is
        "exact" or a lower bound; the "ambiguous" labels; and the "unrevealed" concepts.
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
        warm_up: float | str = "auto",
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
        self.warm_up = warm_up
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
        self,
        X: Any,
        y: Any,
        concepts: Any = None,
        labelled: tuple[Any, Any] | None = None,
        *,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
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
            A row of labels for each example, with None where they are unknown. With named
            attributes, a row holds a dict for each instance.
        labelled
            Instances that belong to no example, and their labels.
        sample_weight
            How often each example is trained on, relative to the others in this call.
        X_val, y_val
            Examples to validate on after each epoch, in place of `validation_fraction`.
        """
        given = Supervision(y, concepts, labelled, sample_weight, X_val, y_val)
        return self._train(X, given, online=False)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        concepts: Any = None,
        labelled: tuple[Any, Any] | None = None,
        *,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Make one more pass, over these examples. The arguments are those of `fit`."""
        given = Supervision(y, concepts, labelled, sample_weight, X_val, y_val)
        return self._train(X, given, online=True)

    def _train(self, X: Any, given: Supervision, online: bool) -> Self:
        goes_on = (online or self.warm_start) and hasattr(self, "history_")
        kb, earlier = self._check_parameters(goes_on, online), None
        if goes_on:
            self._fitted.follow(self._model(None), kb, self.n_concepts)
            earlier = Earlier(self._fitted.learner, self.selector_, self.history_)
            kb = self._fitted.resumed(kb)
        loading = training.loader_options(self.perception, "iterator_train")
        if goes_on:
            data = self._fitted.read(X, loading)
        else:
            data = Data(X, self.n_concepts, len(kb.labels), kb.width, loading)
        params = self.get_params(deep=False) | {
            "perception": self._model(None if goes_on else data)
        }
        fit = Fit(params, kb, data, given, earlier, online)
        with training.own_generators(fit.learners[0]):
            try:
                fit.train()
            except KeyboardInterrupt:
                if fit.runs:
                    fit.runs[0].learner.finish(hurried=True)
                    self._keep(fit, earlier, _HURRIED_EXAMPLES)
                raise
            self._keep(fit, earlier, None)
            if not online:
                self.label_shares_ = _diagnostics.label_shares(self._fitted, data)
                _diagnostics.warn_if_untaught(self.history_, self.label_shares_, fit.examples)
        return self

    def _model(self, data: Data | None) -> Any:
        """Return `perception`, or the default for a mixed table: for new `data`, or as fitted."""
        if self.perception is not None:
            return self.perception
        if data is None:
            return self._fitted.template
        if data.columns is None:
            return None
        return training.model_for_table(data.instances(np.arange(len(data))).values)

    def _keep(self, fit: Fit, earlier: Earlier | None, most_examples: int | None) -> None:
        run = fit.runs[0]
        kb, data = run.examples.kb, run.examples.data
        longest, kinds, past = int(data.lengths.max()), target_kinds(run.examples.targets), []
        seen = few_targets(run.examples.targets)
        if earlier is not None:
            seen = few_targets(seen, self._fitted.layout.targets)
            longest, past = self._fitted.layout.longest, earlier.history
            kinds.update(self._fitted.layout.target_kinds)
        before = {"epoch": len(past), "step": run.recipe.steps_before}
        rows = [row | {key: row[key] + n for key, n in before.items()} for row in run.history]
        self.history_: list[dict[str, Any]] = past + rows
        self.perception_, self.selector_ = run.learner.model, run.selector
        self.phases_, self.impossible_ = run.schedule.records, fit.impossible
        self.shortcuts_ = fit.shortcuts.summary(kb, data.n_concepts)
        self.ambiguous_labels_ = self.shortcuts_["ambiguous"]
        self.facts_, self.group_facts_ = induce_facts(run.examples, run.learner, most_examples)
        self.kb_: KnowledgeBase = kb.assume(self.facts_) if self.facts_ else kb
        self.label_shares_ = None
        to_label = list(map(tuple, fit.shortcuts.requests))
        layout = Layout(
            data.instance_shape,
            longest,
            data.columns,
            sorted(kinds),
            to_label,
            seen,
            bool(data.contexts),
        )
        self._fitted: Fitted = Fitted(
            run.learner,
            self._model(None if earlier else data),
            self.n_concepts,
            self.kb_,
            self.group_facts_,
            layout,
        )

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one, such as `selector__top_k`, works on a name or None too."""
        nested = {key.partition("__")[0] for key in params if "__" in key}
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        if "selector" in nested and isinstance(self.selector, str):
            self.selector = training.make_selector(self.selector)
        if "curriculum" in nested and isinstance(self.curriculum, str):
            name = "cabl" if self.curriculum == "auto" else self.curriculum
            self.curriculum = training.make_curriculum(name, None)
        if "perception" in nested and self.perception is None and self.kb is not None:
            from ablkit.perception import default_net

            self.perception = default_net(len(self.kb.labels) * (self.n_concepts or 1))
        return super().set_params(**{key: value for key, value in params.items() if "__" in key})

    def _check_parameters(self, goes_on: bool, online: bool) -> KnowledgeBase:
        if not isinstance(self.kb, KnowledgeBase):
            hint = " Pass it as kb=: the first argument is the model." * (self.kb is None)
            raise TypeError(f"kb must come from load_kb(...), but it is {self.kb!r}.{hint}")
        counts = {name: getattr(self, name) for name in ("tau", "max_epochs", "n_concepts")}
        counts = {name: count for name, count in counts.items() if count is not None}
        counts |= {"n_init": self.n_init, "n_iter_no_change": self.n_iter_no_change}
        for name, count in counts.items():
            check_scalar(count, name, numbers.Integral, min_val=1)
        for name, share, ends in (
            ("target_noise", self.target_noise, "left"),
            ("label_smoothing", self.label_smoothing or 0, "left"),
            ("validation_fraction", self.validation_fraction, "neither"),
        ):
            check_scalar(share, name, numbers.Real, min_val=0, max_val=1, include_boundaries=ends)
        if self.warm_up != "auto":
            check_scalar(self.warm_up, "warm_up", numbers.Real, min_val=0)
        if self.balance not in (None, False, True):
            raise ValueError(f"balance must be None, False or True, not {self.balance!r}.")
        if online and (self.early_stopping or self.n_init > 1 or self.checkpoint is not None):
            raise ValueError(
                "partial_fit makes a single pass, so it takes no early_stopping, n_init or "
                "checkpoint."
            )
        if goes_on and self.n_init > 1:
            raise ValueError("A warm start goes on from one model, so it takes no n_init.")
        if self.warm_start and self.checkpoint is not None:
            raise ValueError("A checkpoint resumes a fit by itself; leave warm_start off.")
        return self.kb

    # Prediction

    def predict(self, X: Any) -> Array:
        """Return the most probable target, or None if no labels entail any.

        That is exact where the targets are few and the route is exact, and where one sequence
        holds over half the probability. Elsewhere likely candidates are compared.
        """
        data = self._read(X)
        return as_array(self._fitted.predict(data))

    @property
    def classes_(self) -> Array:
        """The targets, in the order of the columns of `predict_proba`, if they are few."""
        check_is_fitted(self, "history_")
        if (classes := self._fitted.classes()) is None:
            raise AttributeError(_NO_CLASSES)
        return as_array(classes)

    @available_if(lambda self: not (self.kb is not None and self.kb.matcher.is_soft))
    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_`, given that the target is one of them."""
        data = self._read(X)
        if (classes := self._fitted.classes()) is None:
            raise ValueError(_NO_CLASSES)
        return self._fitted.predict_proba(data, classes)

    def score_samples(self, X: Any, y: Any = None) -> Array:
        """Return the log probability of each target. The lowest are the likeliest to be wrong.

        Without `y`, it is that of the labels' entailing any target.
        """
        data = self._read(X)
        parts = self._fitted.spaces(data, _targets_or_any(y, data))
        return np.concatenate([spaces.log_total(log_proba) for spaces, log_proba in parts])

    def predict_concepts(self, X: Any) -> Any:
        """Return the likeliest labels: (examples, positions), or a list if lengths differ.

        With named attributes it is a dict of those, as in `predict_concept_proba` and `abduce`.
        """
        data = self._read(X)
        return labels_by_example(self.kb_, self._fitted.codes(data), data)

    def predict_concept_proba(self, X: Any) -> Any:
        """Return (examples, positions, labels) probabilities, in the order of `kb.labels`."""
        data = self._read(X)
        proba = np.concatenate([self._fitted.log_proba(data, chunk) for chunk in data.chunks()])
        np.exp(proba, out=proba)
        proba /= proba.sum(axis=1, keepdims=True)
        return by_example(self.kb_, proba, data, lambda rows, own: rows[:, own[0] : own[-1] + 1])

    def abduce(self, X: Any, y: Any = None, return_proba: bool = False) -> Any:
        """Return the likeliest labels that entail `y`; a row of None where no labels do.

        Without `y`, they are the likeliest labels that entail any target. With `return_proba`,
        also return the probability of each row among all that entail its target.
        """
        data = self._read(X)
        rows, chances = [], []
        for spaces, log_proba in self._fitted.spaces(data, _targets_or_any(y, data)):
            rows.append(spaces.best(log_proba))
            if return_proba:
                chances.append(posterior_of(spaces, log_proba, rows[-1]))
        labels = labels_by_example(self.kb_, np.concatenate(rows), data)
        return (labels, np.concatenate(chances)) if return_proba else labels

    def explain(self, X: Any, y: Any, k: int = 3) -> Explanations:
        """Say for each example what was perceived, what abduction changed, and why.

        Each explanation lists the `k` likeliest candidates. In a notebook the result is
        shown as a table with the images.
        """
        data = self._read(X)
        return explain(self._fitted, data, check_targets(y, len(data)), k)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of targets that `predict` gets right, within the KB's tolerance.

        With a noise model or a cost, return the mean weight of the predictions instead.
        Examples without a target do not count.
        """
        data = self._read(X)
        kb, targets = self.kb_, self._fitted.read_targets(y, data)
        merits = [
            0.0 if answer is None else math.exp(kb.matcher.log_weight(answer, kb.normalise(target)))
            for answer, target in zip(self._fitted.predict(data), targets, strict=True)
        ]
        counts = self._fitted.is_scored(targets) * (
            1 if sample_weight is None else np.asarray(sample_weight)
        )
        return float(np.average(merits, weights=counts))

    def suggest_labels(self, X: Any) -> Sequence[tuple[int, int]]:
        """Return few (example, position) pairs whose labels settle `ambiguous_labels_`.

        With named attributes, the position is that of an instance.
        """
        data = self._read(X)
        return _diagnostics.suggest(self._fitted, data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rules, settings and weights to one file, which `ablkit.load` reads."""
        check_is_fitted(self, "history_")
        _saving.save(self, path)

    def _read(self, X: Any) -> Data:
        check_is_fitted(self, "history_")
        return self._fitted.read(X)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {"perception": training.picklable(self.perception)}
        state.pop("perception_", None)  # The learner holds it.
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fitted" in state:
            self.perception_ = self._fitted.learner.model

    def __sklearn_clone__(self) -> Self:
        # A pretrained net's weights are part of the settings, but skorch's clone drops them.
        other = super().__sklearn_clone__()
        other.perception = training.copy_model(self.perception)
        return other

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.three_d_array = tags.input_tags.sparse = True
        # Scorers read `classes_` only from a classifier. Searches ask before the fit, and so
        # still do not stratify on rare targets.
        if hasattr(self, "_fitted") and len(self._fitted.layout.targets or ()) == 2:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags


def _targets_or_any(y: Any, data: Data) -> list[Any]:
    return [None] * len(data) if y is None else check_targets(y, len(data))


def load(
    path: str | os.PathLike[str], trusted: Iterable[Any] | Mapping[str, Any] | bool = ()
) -> AbductiveEstimator:
    """Read an estimator that `AbductiveEstimator.save` wrote. No pickle is loaded.

    Parameters
    ----------
    path
        The file. It holds the rules, which are code: load only what you would run.
    trusted
        Your own classes and functions that the file may name, such as a torch module or a
        Python knowledge base: the objects, their dotted names, or a dict from saved names to
        objects. True trusts any name.
    """
    params, fitted = _saving.read(path, trusted)
    estimator = AbductiveEstimator(**params)
    estimator.__dict__.update(fitted)
    return estimator
