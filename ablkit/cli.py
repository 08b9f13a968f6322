"""The command line: demo, plugins, doctor and inspect."""

import argparse
import ast
import platform
import sys
import time
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import ablkit
from ablkit import datasets
from ablkit.estimator import shortcut_warning
from ablkit.exceptions import KnowledgeError, LimitError
from ablkit.extension import registry
from ablkit.metrics import concept_accuracy
from ablkit.training import Task, make_curriculum

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    parser = argparse.ArgumentParser(prog="ablkit", description="Abductive learning.")
    parser.add_argument("--version", action="version", version=ablkit.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for command in (demo, plugins, doctor, inspect):
        last = commands.add_parser(
            command.__name__, help=command.__doc__, description=command.__doc__
        )
        last.set_defaults(command=command)
    last.add_argument("rules", help="a rule file")
    last.add_argument("--labels", help="such as a,b,c or 0-9, unless the file declares them")
    last.add_argument("--query", help="the predicate to call (default: logic_forward)")
    last.add_argument("--backend", help="a backend's name (default: by the file's ending)")
    last.add_argument(
        "--length", type=int, nargs="+", default=[2], help="sequence lengths to try (default: 2)"
    )
    last.add_argument(
        "--context", type=ast.literal_eval, help="an example's context, as a Python literal"
    )
    last.add_argument("--tau", type=int, help="the fewest new labels in a phase")
    options = vars(parser.parse_args(arguments))
    try:
        return options.pop("command")(**options)
    except (LimitError, OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def demo() -> int:
    """Learn handwritten digits from their sums alone."""
    started = time.perf_counter()
    train, test = datasets.load_digit_sums(random_state=0)
    print(
        f"Learning digits from {len(train.y):,} pairs of images and their sums. No digit is "
        "labelled."
    )
    estimator = ablkit.AbductiveEstimator(
        kb=ablkit.load_kb(sum, labels=range(10)), random_state=0
    ).fit(train.X, train.y)
    print(
        f"On unseen images: {concept_accuracy(estimator, test.X, test.concepts):.1%} of digits and "
        f"{estimator.score(test.X, test.y):.1%} of sums.\n"
    )
    explained = estimator.explain(test.X, test.y, k=2)
    for entry in [*explained[:2], *[entry for entry in explained[2:] if entry.changed][:2]]:
        for row in zip(*entry.instances, strict=True):
            print(
                "   ".join("".join(" .:*#"[int(pixel) // 4] * 2 for pixel in line) for line in row)
            )
        print(entry, end="\n\n")
    print(f"Done in {time.perf_counter() - started:.1f} s.")
    return 0


def plugins() -> int:
    """List the installed backends, selectors and curricula."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        found = registry()
    for (kind, name), owner in sorted(found.owners.items()):
        print(f"{kind:<11} {name:<19} {owner}")
    for problem in found.problems:
        print(problem, file=sys.stderr)
    return int(bool(found.problems))


def doctor() -> int:
    """Check the engines, the device and the environment."""
    import torch

    device = (
        torch.accelerator.current_accelerator()
        if torch.accelerator.is_available()
        else f"cpu, {torch.get_num_threads()} threads"
    )
    print(
        f"ok    ablkit {ablkit.__version__}, Python {platform.python_version()}, torch "
        f"{torch.__version__}\nok    device: {device}"
    )
    problems = list(registry().problems)
    for backend in ("prolog", "problog"):
        try:
            ablkit.load_kb(
                datasets.rule_file("addition"), datasets.DIGITS, query="addition", backend=backend
            ).deduce(["one", "two"])
            print(f"ok    the {backend} backend runs")
        except (KnowledgeError, ImportError) as error:
            problems.append(str(error))
    if any(
        (distribution.name or "").lower() == "ablkit" for distribution in metadata.distributions()
    ):
        problems.append(
            "LAMDA's ABLkit is installed too, under the same import name. Uninstall both, then "
            "install one."
        )
    print(
        "note  ablkit.reasoning, ablkit.bridge, ablkit.learning, ablkit.data and ablkit.utils are "
        "modules of LAMDA's ABLkit, and cannot be imported here. The manual's page \"Moving from "
        "LAMDA's ABLkit\" (docs/from-lamda.md) says what takes their place."
    )
    for problem in problems:
        print(f"FAIL  {problem}")
    return int(bool(problems))


def inspect(
    rules: str, labels: str | None, length: list[int], context: Any, tau: int | None, **options: Any
) -> int:
    """Load a rule file, and report its route, sizes, phases and mistakes."""
    given = {key: value for key, value in options.items() if value}
    try:
        kb = ablkit.load_kb(rules, _parse_labels(labels) if labels else None, **given)
    except TypeError as error:
        raise ValueError(str(error).replace("labels=", "--labels")) from None
    print("labels:", ", ".join(map(str, kb.labels)))
    for size in length:
        sequences = kb.sample(size, 32)
        targets = [
            target for target in kb.deduce_all(sequences, [context] * 32) if target is not None
        ]
        observed = kb.observe(targets or [None], size, [context] * max(len(targets), 1))
        if observed.impossible.all():
            print(f"mistake: no sequence of length {size} entails anything")
        elif observed.exact.all():
            counts = observed.spaces().count()
            print(
                f"length {size}: {_number(len(kb.labels) ** size)} sequences; "
                f"{_number(min(counts))} to {_number(max(counts))} candidates for a sampled target"
            )
            if warning := shortcut_warning(observed):
                print(f"warning: {warning}")
    print(kb.describe())
    curriculum = make_curriculum("cabl", tau)
    assert curriculum is not None
    phases = curriculum.plan(Task(kb, observed, tau, None, lambda examples: examples))
    print(f"phases, by {phases[0].reason}:")
    for number, phase in enumerate(phases, 1):
        print(f"  {number}. {', '.join(map(str, phase.labels))} ({len(phase.rules)} rules)")
    mentioned = set().union(*(rule.labels for rule in kb.rules))
    if mentioned and (
        unused := [
            label for label in kb.labels if isinstance(label, str) and label not in mentioned
        ]
    ):
        print(f"warning: no rule mentions {', '.join(unused)}")
    return 0


def _parse_labels(text: str) -> list[Any]:
    labels: list[Any] = []
    for word in map(str.strip, text.split(",")):
        low, _, high = word.partition("-")
        if low.isdecimal() and (high.isdecimal() or word == low):
            labels += range(int(low), int(high or low) + 1)
        else:
            labels.append(word)
    return labels


def _number(count: int) -> str:
    return (
        f"{count:,}" if count < 10**12 else f"about 10^{round((count.bit_length() - 1) * 0.30103)}"
    )
