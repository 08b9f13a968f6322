"""The registry, and the package as others install and extend it."""

import shutil
import site
import subprocess
import sys
import venv
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import pytest

from ablkit.exceptions import PluginError
from ablkit.extension import Registry
from helpers import ROOT

BAD = {
    "crashes": ("raise RuntimeError('no luck')", "broken: RuntimeError: no luck"),
    "exits": ("raise SystemExit(3)", "broken: SystemExit"),
    "misspells": (
        "@ablkit.hookimpl\ndef register_selector(register): ...",
        "unknown hook 'register_selector'",
    ),
    "misnames": ("@ablkit.hookimpl\ndef register_selectors(registry): ...", "registry"),
    "halfway": (
        "@ablkit.hookimpl\ndef register_selectors(register):\n register('half', int)\n "
        "register('x', 1)",
        "a name and a class",
    ),
    "clashes": (
        "@ablkit.hookimpl\ndef register_selectors(register): register('psp', int)",
        "'psp' of the plugin clashes",
    ),
}


def test_a_bad_plugin_is_named_and_harms_no_other(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, (source, _) in BAD.items():
        (tmp_path / f"{name}.py").write_text(f"import ablkit\n{source}")
    found = Registry(
        [*(EntryPoint(name, name, "ablkit") for name in BAD), *entry_points(group="ablkit")]
    )
    assert len(found.problems) == len(BAD)
    for name, (_, message) in BAD.items():
        assert any(
            f"plugin {name} " in problem and message in problem for problem in found.problems
        )
    assert found.find("selector", "psp").__name__ == "PSP"
    assert {"python", "prolog", "problog"} <= found.backends.keys()
    with pytest.raises(PluginError, match=r"Unknown selector 'half'.*plugin halfway"):
        found.find("selector", "half")


def run(*command, cwd):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the project, so that builds leave nothing in the checkout."""
    (copy := tmp_path / "source").mkdir()
    for name in ("ablkit", "plugins", "examples/ablkit-clingo"):
        shutil.copytree(
            ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture
def install(tmp_path):
    """Install into a new environment that borrows our dependencies, but not our ablkit."""
    venv.create(home := tmp_path / "env")
    python = home / "bin/python"
    own = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])", cwd=home).strip())
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if "ablkit" not in entry.name and entry.name != "__pycache__":
            (own / entry.name).symlink_to(entry)

    def install(*targets):
        run(
            python,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-build-isolation",
            *targets,
            cwd=home,
        )
        assert str(home) in run(
            python,
            "-c",
            "import importlib.util as u; print(u.find_spec('ablkit').origin)",
            cwd=home,
        )
        return python

    return install


@pytest.mark.slow
def test_the_demo_runs_from_a_git_url(source, install, tmp_path):
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "test"],
    ):
        run("git", *command, cwd=source)
    output = run(install(f"git+{source.as_uri()}"), "-m", "ablkit", "demo", cwd=tmp_path / "env")
    assert float(output.split("On unseen images: ")[1].split("%")[0]) > 95
    assert "target" in output


def test_the_wheel_runs_with_a_third_party_backend_in_a_parallel_search(source, install, tmp_path):
    run(
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--outdir",
        tmp_path / "dist",
        source,
        cwd=tmp_path,
    )
    python = install(*(tmp_path / "dist").glob("*.whl"), source / "examples/ablkit-clingo")
    script = f"""if True:
        import ablkit, ablkit.cli, ablkit.testing
        from ablkit.datasets import load_digit_sums
        from ablkit.perception import mlp
        from sklearn.model_selection import GridSearchCV

        assert [ablkit.cli.main([command]) for command in ("plugins", "doctor", "demo")] == [0, 0, 0]
        kb = ablkit.load_kb({str(source / "examples/ablkit-clingo/sum.lp")!r}, range(10), backend="clingo")
        ablkit.testing.check_backend(kb, 2)
        train, _ = load_digit_sums(n_examples=800, random_state=0)
        estimator = ablkit.AbductiveEstimator(mlp(10), kb, max_epochs=8, random_state=0)
        search = GridSearchCV(estimator, {{"selector": ["posterior", "a3bl"]}}, cv=2, n_jobs=2).fit(train.X, train.y)
        assert search.cv_results_["mean_test_score"].min() > 0.8
        search.best_estimator_.save("model")
        assert ablkit.load("model").score(train.X, train.y) > 0.9
    """
    assert "clingo (ablkit-clingo)" in run(python, "-c", script, cwd=tmp_path / "env")
