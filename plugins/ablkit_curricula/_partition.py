"""Algorithm 1 of Curriculum Abductive Learning: from rules to a sequence of sub-bases.

Each label gets a cluster: the rules that mention it and the helpers that they call, on top
of a trunk of rules that every label needs. Labels that the same rules mention share one.
A cluster comes after those whose conclusions it uses; where two use each other's, the
smaller goes first, and the order of the labels settles the rest.
"""

import itertools
import numbers
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import networkx as nx

from ablkit import KnowledgeBase, Phase, Rule


def partition(kb: KnowledgeBase, tau: int | None = None) -> list[Phase]:
    """Split a knowledge base into phases with cumulative `labels` and `rules`.

    Each phase but the last adds at least `tau` labels, and its rules give the same answers
    as the whole on every sequence of its labels.

    Examples
    --------
    >>> from ablkit import load_kb
    >>> [phase.labels for phase in partition(load_kb(sum, labels=range(5)), tau=2)]
    [(0, 1), (0, 1, 2, 3), (0, 1, 2, 3, 4)]
    """
    if tau is not None and not (isinstance(tau, numbers.Integral) and tau >= 1):
        raise ValueError(f"tau must be None or a whole number, at least 1, not {tau!r}.")
    rules, labels = list(kb.rules), kb.labels
    clusters, reason = (
        _ordered_clusters(rules, labels, kb.query_head),
        "the dependencies of the rules",
    )
    if len(clusters) == 1:
        clusters, reason = (
            [[label] for label in labels],
            "the order of the labels: the rules do not set them apart",
        )
    reach = _Reach(rules)
    reach.call(kb.query_head)
    phases: list[Phase] = []
    taught: list[Any] = []
    for cluster in clusters:
        taught += cluster
        reach.allow(cluster)
        if len(taught) == len(labels):
            phases.append(Phase(tuple(taught), tuple(rules), reason=reason))
        elif len(taught) - (len(phases[-1].labels) if phases else 0) >= (tau or 1):
            phases.append(
                Phase(
                    tuple(taught), tuple(itertools.compress(rules, reach.included)), reason=reason
                )
            )
    return phases


class _Reach:
    """The rules that can take part in a proof, as labels are allowed one by one."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.included = bytearray(len(rules))
        self._rules = rules
        self._lacks = [1 + len(rule.needs) for rule in rules]
        self._waiting: dict[tuple[bool, Any], list[int]] = defaultdict(list)
        for number, rule in enumerate(rules):
            for key in ((True, rule.head), *((False, label) for label in rule.needs)):
                self._waiting[key].append(number)

    def call(self, heads: Iterable[str]) -> None:
        self._release([(True, head) for head in heads])

    def allow(self, labels: Iterable[Any]) -> None:
        self._release([(False, label) for label in labels])

    def _release(self, pending: list[tuple[bool, Any]]) -> None:
        while pending:
            for number in self._waiting.pop(pending.pop(), ()):
                self._lacks[number] -= 1
                if not self._lacks[number]:
                    self.included[number], rule = True, self._rules[number]
                    pending += [
                        *((True, head) for head in rule.body),
                        *((False, label) for label in rule.makes),
                    ]


def _ordered_clusters(
    rules: Sequence[Rule], labels: list[Any], query: Sequence[str]
) -> list[list[Any]]:
    mentions: dict[Any, list[int]] = {label: [] for label in labels}
    for number, rule in enumerate(rules):
        # A rule that needs some labels belongs to those, whatever others it goes on to use.
        for label in rule.needs or rule.labels:
            mentions[label].append(number)
    merged: dict[tuple[int, ...], list[Any]] = defaultdict(list)
    for label in labels:
        merged[tuple(mentions[label])].append(label)
    graph = _helper_graph(rules)
    graph.add_edges_from(("", head) for head in query)
    trunk = nx.descendants(graph, "") if query else set()
    graph.remove_nodes_from(trunk)
    members = []
    for own in merged:
        seeds = [head for number in own for head in rules[number].body if head in graph]
        members.append(
            {
                *own,
                *(
                    node
                    for layer in nx.bfs_layers(graph, seeds)
                    for node in layer
                    if type(node) is int
                ),
            }
        )
    clusters = list(merged.values())
    return [
        clusters[i]
        for i in _sort(_precedence(rules, members, clusters, trunk), [len(m) for m in members])
    ]


def _helper_graph(rules: Sequence[Rule]) -> nx.DiGraph:
    """Link predicates to their rules that mention no label, and those to what they call.

    Going through predicates keeps the graph linear in the size of the program.
    """
    graph = nx.DiGraph()
    for number, rule in enumerate(rules):
        if not rule.labels:
            graph.add_edges_from([(rule.head, number), *((number, head) for head in rule.body)])
    return graph


def _precedence(
    rules: Sequence[Rule], members: list[set[int]], clusters: list[list[Any]], trunk: set[Any]
) -> nx.DiGraph:
    """Link each cluster, perhaps through a predicate or a label, to those that come after it."""
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(members)))
    sharers: dict[int, list[int]] = defaultdict(list)
    for index in sorted(range(len(members)), key=lambda i: len(members[i])):
        graph.add_edges_from((index, (label,)) for label in clusters[index])
        for number in members[index]:
            sharers[number].append(index)
            rule = rules[number]
            graph.add_edges_from(
                ((label,), index) for label in rule.makes if label not in clusters[index]
            )
            if rule.labels and rule.head not in trunk:
                graph.add_edge(index, rule.head)
            graph.add_edges_from((head, index) for head in rule.body if head not in trunk)
    for indices in sharers.values():
        if len(indices) < len(members):
            graph.add_edges_from(itertools.pairwise(indices))
    return graph


def _sort(graph: nx.DiGraph, sizes: list[int]) -> list[int]:
    """Order clusters by precedence. Within a cycle the smaller go first."""
    components = nx.condensation(graph)
    inside = {
        c: [node for node in nodes if type(node) is int]
        for c, nodes in components.nodes(data="members")
    }
    order = nx.lexicographical_topological_sort(
        components, key=lambda c: min(inside[c], default=-1)
    )
    return [index for c in order for index in sorted(inside[c], key=lambda i: (sizes[i], i))]
