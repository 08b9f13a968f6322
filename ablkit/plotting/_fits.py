"""Plots of fits, searches and curricula."""

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import ConfusionMatrixDisplay

from ablkit.estimator import AbductiveEstimator
from ablkit.training import Phase, check_concepts

from ._canvas import axes, literal_text


def _colour(phase: int) -> Any:
    return plt.get_cmap("tab10")(phase % 10)


def plot_history(estimator: AbductiveEstimator, ax: Axes | None = None) -> Axes:
    """Plot the loss, and the shares of consistent and unexplained examples, by epoch."""
    ax, history = axes(ax), estimator.history_
    epochs, right = [row["epoch"] for row in history], ax.twinx()
    lines = []
    for number, key in enumerate(
        key for key in ("consistent", "unexplained", "valid_acc", "loss") if key in history[0]
    ):
        lines += (right if key == "loss" else ax).plot(
            epochs, [row[key] for row in history], ".-", color=_colour(number), label=key
        )
    ax.set(xlabel="epoch", ylabel="share of examples", ylim=(-0.03, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    right.set(ylabel="loss", ylim=(0, None))
    right.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    return ax


@literal_text()
def plot_concept_curves(
    estimator: AbductiveEstimator, labels: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each label's accuracy by step, with the start of each phase.

    The net must have had a `ConceptMonitor` among its callbacks.
    """
    monitors = [
        c for _, c in getattr(estimator.perception_, "callbacks_", ()) if hasattr(c, "records_")
    ]
    if not monitors or not monitors[0].records_:
        raise ValueError(
            "Nothing was measured: add ablkit.perception.ConceptMonitor to the net's callbacks, "
            "and fit again."
        )
    ax, records, kb = axes(ax), monitors[0].records_, estimator.kb_
    labels, lines = kb.labels if labels is None else labels, []
    for code in kb.encode(labels):
        lines += ax.plot([r["step"] for r in records], [r["by_label"][code] for r in records])
    for phase in estimator.phases_[1:]:
        ax.axvline(phase["start"], color="grey", linestyle="--", linewidth=0.8)
    ax.set(
        xlabel="step" + " (dashes: a phase begins)" * (len(estimator.phases_) > 1),
        ylabel="accuracy",
        ylim=(-0.03, 1.03),
    )
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(lines, list(map(str, labels)), loc="lower right", ncols=2)
    return ax


@literal_text()
def plot_confusion(
    estimator: AbductiveEstimator, X: Any, concepts: Any, ax: Axes | None = None
) -> Axes:
    """Plot true against predicted concept labels."""
    data = estimator._read(X)
    truth, names = (
        check_concepts(concepts, data.lengths, estimator.kb_),
        list(map(str, estimator.kb_.labels)),
    )
    display = ConfusionMatrixDisplay.from_predictions(
        truth[truth >= 0],
        estimator._fitted.codes(data)[truth >= 0],
        labels=range(len(names)),
        display_labels=names,
        xticks_rotation=45 if max(map(len, names)) > 2 else 0,
        cmap="Blues",
        colorbar=False,
        ax=axes(ax, (5.5, 5.0)),
    )
    return display.ax_


@literal_text()
def plot_search(search: Any, x: str = "tau", by: str = "selector", ax: Axes | None = None) -> Axes:
    """Plot a search's score against one parameter, with a line for each value of another.

    Where other parameters vary too, the best of them is shown.
    """
    results = search.cv_results_
    best: dict[str, dict[str, tuple[float, float]]] = {}
    for params, mean, spread in zip(
        results["params"], results["mean_test_score"], results["std_test_score"], strict=True
    ):
        if x not in params or by not in params:
            raise ValueError(f"The search varies {sorted(params)}; choose x= and by= among them.")
        line = best.setdefault(str(params[by]), {})
        line[str(params[x])] = max(line.get(str(params[x]), (-math.inf, 0.0)), (mean, spread))
    ax, ticks = axes(ax), list(dict.fromkeys(itertools.chain(*best.values())))
    is_ordered = all(isinstance(params[x], numbers.Real) for params in results["params"])
    style = "o-" if is_ordered else "o"
    for number, (name, line) in enumerate(best.items()):
        places = np.array(list(map(ticks.index, line))) + 0.08 * (number - (len(best) - 1) / 2)
        means, spreads = zip(*line.values(), strict=True)
        ax.errorbar(places, means, spreads, fmt=style, capsize=3, label=name)
    ax.set(
        xlabel=x,
        ylabel="test score, with its spread over folds",
        xticks=range(len(ticks)),
        xticklabels=ticks,
    )
    ax.legend(title=by)
    return ax


@literal_text()
def plot_dependencies(phases: Sequence[Phase], ax: Axes | None = None) -> Axes:
    """Draw each rule, coloured by the phase that adds it, with arrows to the rules that use it."""
    rules = phases[-1].rules
    if not 0 < len(rules) <= 200:
        raise ValueError(
            f"A dependency graph takes 1 to 200 logic rules, and there are {len(rules)}."
        )
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(rules)))
    graph.add_edges_from(
        (i, j) for (i, a), (j, b) in itertools.permutations(enumerate(rules), 2) if a.head in b.body
    )
    components = nx.condensation(graph)
    layers = [
        sorted(n for c in layer for n in components.nodes[c]["members"])
        for layer in nx.topological_generations(components.reverse())
    ]
    places: dict[int, tuple[float, float]] = {}
    for depth, layer in enumerate(layers):
        layer.sort(
            key=lambda n: np.mean([places[m][1] for m in graph[n] if m in places] or [0]),
            reverse=True,
        )
        places |= {node: (-depth, (len(layer) - 1) / 2 - i) for i, node in enumerate(layer)}
    ax = axes(ax, (2.0 * len(layers) + 2, 0.55 * max(map(len, layers)) + 1.5))
    first = [next(p for p, phase in enumerate(phases) if rule in phase.rules) for rule in rules]
    boxes = {}
    for node, rule in enumerate(rules):
        text = rule.head + (f"\n{', '.join(sorted(map(str, rule.labels)))}" if rule.labels else "")
        style = {
            "boxstyle": "round",
            "facecolor": np.add(np.multiply(_colour(first[node]), 0.4), 0.6),
            "edgecolor": "grey",
        }
        boxes[node] = ax.text(
            *places[node], text, ha="center", va="center", fontsize=8, bbox=style
        ).get_bbox_patch()
    for a, b in graph.edges:
        arrow = {"arrowstyle": "->", "color": "grey", "patchA": boxes[a], "patchB": boxes[b]}
        ax.annotate("", places[b], places[a], arrowprops=arrow, zorder=4)
    added = [
        phase.labels[len(before) :]
        for before, phase in zip([(), *(p.labels for p in phases)], phases, strict=False)
    ]
    handles = [
        Patch(color=_colour(p), alpha=0.4, label=f"{p + 1}: {', '.join(map(str, new))}")
        for p, new in enumerate(added)
    ]
    ax.legend(handles=handles, title="phase", loc="upper right", fontsize=8)
    ax.set(
        xlim=(0.5 - len(layers), 1.0), ylim=(-max(map(len, layers)) / 2, max(map(len, layers)) / 2)
    )
    ax.set_axis_off()
    return ax


def plot_space_size(
    sizes: Mapping[str, Mapping[int, float]], xlabel: str = "digits", ax: Axes | None = None
) -> Axes:
    """Plot the size of the abduction space on a log scale. `sizes` maps names to {x: size}."""
    ax = axes(ax)
    for name, line in sizes.items():
        ax.plot(list(line), list(map(float, line.values())), "o-", label=name)
    ax.set(xlabel=xlabel, ylabel="candidates for a target", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    with literal_text():  # Not throughout: the ticks of a log scale are TeX.
        ax.legend(ax.lines[-len(sizes) :], list(sizes))
    return ax
