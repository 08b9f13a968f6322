"""The manual's code blocks and the example scripts run, and their own checks hold."""

import inspect
import re
import runpy
import sys
import textwrap

import matplotlib
import numpy as np
import pytest

from ablkit.datasets import load_digit_sums
from ablkit.training import Run
from helpers import ROOT

matplotlib.use("agg")

RUNNER = runpy.run_path(str(ROOT / "examples" / "pages.py"))
BLOCK = RUNNER["BLOCK"]
SLOW = "methods.md", "paths.md", "sudoku.md"
PAGES = [
    pytest.param(page, marks=[pytest.mark.slow] * (page.name in SLOW))
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    if "import onnxruntime" in page.read_text("utf-8"):
        pytest.importorskip("onnxruntime")
    names = RUNNER["run_page"](page)
    assert any(not name.startswith("__") for name in names)
    shown = set(re.findall(r"images/(.+?\.png)", page.read_text("utf-8")))
    saved = {picture.name for picture in tmp_path.glob("*.png")}
    assert saved == shown if page.parent.name == "gallery" else saved <= shown


def run(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.parametrize("name", ["chess.py", "equations.py"])
def test_example(name, monkeypatch, capsys):
    run(name, monkeypatch)
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


def test_the_zoo_example(tmp_path, monkeypatch, capsys):
    header = "name,milk,feathers,backbone,fins,legs,breathes,aquatic,tail,airborne,type"
    animals = [
        "cat,1,0,1,0,4,1,0,1,0,1",
        "hen,0,1,1,0,2,1,0,1,1,2",
        "asp,0,0,1,0,0,1,0,1,0,3",
        "cod,0,0,1,1,0,0,1,1,0,4",
        "toad,0,0,1,0,4,1,1,0,0,5",
        "bee,0,0,0,0,6,1,0,0,1,6",
        "clam,0,0,0,0,0,0,1,0,0,7",
    ]
    (tmp_path / "zoo.csv").write_text("\n".join([header, *animals * 30]))
    run("zoo.py", monkeypatch, "zoo.csv")
    assert capsys.readouterr().out == "Kinds right: 1.000\n"


def test_the_formulas_example(tmp_path, monkeypatch, capsys):
    train, _ = load_digit_sums(random_state=0)
    images, classes = train.X[:, 0], train.concepts[:, 0]
    # The digits 0 to 3, upside down and inverted, stand in for the operators.
    images, classes = (
        np.concatenate([images, 16 - images[classes < 4, ::-1]]),
        np.concatenate([classes, 10 + classes[classes < 4]]),
    )
    np.savez("crohme_symbols.npz", x_train=images, y_train=classes, x_test=images, y_test=classes)
    formulas = [f"{a}{sign}{b}" for a in range(10) for sign in "+-*/" for b in range(1, 10)]
    (tmp_path / "hwf_formulas.csv").write_text(
        "\n".join(
            [
                "split,expr",
                *(f"{split},{f}" for split in ("train", "train", "test") for f in formulas),
            ]
        )
    )
    run("formulas.py", monkeypatch, tmp_path)
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


def test_the_figures_show_the_data(tmp_path, monkeypatch):
    made = run("figures.py", monkeypatch, tmp_path)
    plots, estimator = made["plots"], made["estimator"]
    assert {path.stem for path in tmp_path.glob("*.png")} == set(plots)
    assert list(plots["history"].lines[0].get_ydata()) == [
        row["consistent"] for row in estimator.history_
    ]
    assert [line.get_xdata()[0] for line in plots["concept_curves"].lines[4:]] == [
        phase["start"] for phase in estimator.phases_[1:]
    ]
    assert plots["confusion"].images[0].get_array().sum() == made["test"].concepts.size
    assert "attacks/3\nqueen" in [text.get_text() for text in plots["dependencies"].texts]
    assert list(plots["space_size"].lines[-1].get_ydata()) == list(
        made["sizes"]["10 labels"].values()
    )


def test_the_first_picture_shows_a_model_that_learned(monkeypatch):
    assert list(run("idea.py", monkeypatch, "idea.png")["read"]) == [3, 5, 7, 8, 0, 4]


def test_the_manual_shows_the_loop_as_it_is():
    (_, _, shown), *_ = BLOCK.findall((ROOT / "docs/training.md").read_text())
    assert shown == textwrap.dedent(inspect.getsource(Run.steps))


def test_the_manual_quotes_warnings_as_they_are():
    page = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("ablkit/**/*.py"))
    source = re.sub(r'"\s+f?"', "", source)  # Joins the lines of a message.
    quotes = [
        part for heading in re.findall("^### (.+)", page, re.M) for part in heading.split("…")
    ]
    assert len(quotes) > 8
    assert [quote for quote in quotes if quote.strip() not in source] == []
