"""MNIST addition against other systems, with the same net, data and cores.

Each peer is installed from PyPI into an environment of its own, under `.peers`.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from common import header, percent, row, run

from ablkit import load_kb
from ablkit.datasets import add

HERE = Path(__file__).resolve().parent
UV = sys.executable, "-m", "uv", "--quiet"  # The environments share one copy of torch.
TORCH = "torch==2.16.0"
PACKAGES = {
    "ablkit": [
        [TORCH, "numpy", "zoopt", "termcolor", "matplotlib", "pyswip", "scipy"],
        ["--no-deps", "ablkit==1.0.0"],
    ],
    "deepproblog": [
        [TORCH, "numpy", "problog", "pysdd", "setuptools", "pillow"],
        ["--no-deps", "deepproblog==2.1.0"],
    ],
    "deeplog": [[TORCH, "pydeeplog[mvsdd]==5.0.0"]],
    "klay": [[TORCH, "klaycircuits==0.1.2"]],
}
LEVELS = 0.97, 0.989, 0.9905


def python_for(name, args):
    """Return the interpreter of a peer's environment, making it if need be."""
    if name == "ours":
        return sys.executable
    home = args.environments / name
    if not (home / "ready").exists():
        subprocess.run([*UV, "venv", "--clear", "--python", sys.executable, home], check=True)
        for packages in PACKAGES[name]:
            subprocess.run([*UV, "pip", "install", "--python", home, *packages], check=True)
        (home / "ready").touch()
    return home / "bin/python"


def drive(name, args, *arguments, text=None, driver=None):
    with tempfile.TemporaryDirectory() as scratch:
        script = HERE / "peers" / f"run_{driver or name}.py"
        command = [python_for(name, args), script, *map(str, arguments)]
        done = subprocess.run(command, cwd=scratch, input=text, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def seconds_to(level, results):
    """Return the median time at which a run first tests at `level`."""
    times = [
        min((t for t, score in result["curve"] if score >= level), default=np.inf)
        for result in results
    ]
    return f"{np.median(times):.1f}" if np.isfinite(np.median(times)) else "-"


def training(args):
    """Seconds to each test accuracy (the median; - if never). This project is tested only at
    the end of a fit.
    """
    header(
        "Digits",
        "System",
        *(f"To {level:.2%}" for level in LEVELS),
        "Final, %",
        "Seconds in all",
        "Peak MB",
    )
    runs = {case: [] for case in args.cases}
    # Every system takes its turn for each seed, so that a slow spell of the machine hits all.
    for seed, case in itertools.product(args.seeds, args.cases):
        digits, name, variant = [*case.split(":"), ""][:3]
        runs[case].append(
            drive(name, args, args.folder.resolve(), digits, seed, args.limit, variant)
        )
    for case in args.cases:
        digits, name, variant = [*case.split(":"), ""][:3]
        results = runs[case]
        finals = [result["curve"][-1] for result in results if result["curve"]]
        total = (
            f"{np.median([t for t, _ in finals]):.1f}"
            if all(r["finished"] for r in results)
            else f"stopped at {args.limit}"
        )
        memory = round(np.median([result["megabytes"] for result in results]))
        final = percent([score for _, score in finals]) if finals else "no step taken"
        row(
            digits,
            f"{name} {variant}".strip(),
            *(seconds_to(level, results) for level in LEVELS),
            final,
            total,
            memory,
        )


def sweep(args):
    """Marginals of one addition constraint for a batch of 64, in milliseconds; the best of five."""
    header("Digits", "This project", "KLay", "Ratio")
    for digits in (1, 4, 15):
        rng, length = np.random.default_rng(0), 2 * digits
        observed = load_kb(add, range(10)).observe(
            [add(rng.integers(10, size=length).tolist())] * 64, length
        )
        scores = np.log(rng.dirichlet(np.ones(10), 64 * length))
        graph = observed[:1].spaces().graph
        edges = np.stack([graph.source, graph.target, graph.cell], axis=1)[::-1].tolist()
        theirs = drive(
            "klay",
            args,
            text=json.dumps({"diagrams": [edges], "scores": scores.reshape(64, -1).tolist()}),
        )

        def marginals(observed=observed, scores=scores):
            return observed.spaces().marginals(scores)

        np.testing.assert_allclose(marginals().reshape(64, -1), theirs["marginals"], atol=1e-3)
        ours = min(timeit.repeat(marginals, number=10, repeat=5)) / 10
        row(
            digits,
            f"{1000 * ours:.3f}",
            f"{1000 * theirs['seconds']:.3f}",
            f"{theirs['seconds'] / ours:.0f}",
        )


BOTH = ["ours:1", "ours:2", "ablkit:python", "ablkit:python+init"]
ABLKIT = [f"ablkit:{variant}+init" for variant in ("ground", "prolog", "a3bl")]
SYSTEMS = {
    1: [*BOTH, *ABLKIT, "deeplog:docs", "deeplog:tuned", "deepproblog"],
    2: [*BOTH, "deeplog:docs", "deeplog:tuned"],
    3: [*BOTH, "ours:search2"],
    4: ["ours:2", "ablkit:python"],
}
CASES = [f"{digits}:{system}" for digits, systems in SYSTEMS.items() for system in systems]

if __name__ == "__main__":
    options = {
        "--cases": {"nargs": "+", "default": CASES, "metavar": "DIGITS:SYSTEM[:VARIANT]"},
        "--limit": {"type": int, "default": 120, "help": "seconds for one run"},
        "--environments": {
            "type": lambda text: Path(text).resolve(),
            "default": HERE.parents[1] / ".peers",
        },
    }
    run(__doc__, training, sweep, extra=options.items())
