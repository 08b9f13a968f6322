import json
import pickle
import shutil
import signal
import subprocess
import sys
import time

import joblib
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier, callbacks

import ablkit
from ablkit import Gaussian, load_kb, storage
from ablkit.perception import mlp
from ablkit.training import Run
from fixtures import make_version1 as version1
from helpers import may_not_learn, python, quick, toy

X, y, Z = toy()
RULES = {
    "main.pl": ":- use_module(library(lists)).\n:- consult(part).\nlogic_forward(Z, Y) :- total(Z, Y).",
    "part.pl": "total(Z, Y) :- sum_list(Z, Y).",
}


class Own(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(4, 16), torch.nn.Dropout(0.2), torch.nn.Linear(16, 4))


def own_net(module=Own):
    extras = [
        callbacks.LRScheduler("CosineAnnealingLR", T_max=6),
        callbacks.EarlyStopping(patience=9),
        callbacks.Freezer("0.bias"),
    ]
    return NeuralNetClassifier(
        module, optimizer=torch.optim.Adam, lr=0.05, batch_size=32, callbacks=extras, verbose=0
    )


def scaled(z, factor):
    return factor * sum(z)


SETUPS = {
    "prolog, psp and phases": lambda: quick(
        load_kb(RULES, range(4), backend="prolog"), selector="psp", tau=2
    ),
    "problog": lambda: quick(load_kb(RULES, range(4), backend="problog"), early_stopping=True),
    "own class": lambda: quick(load_kb(sum, range(4)), own_net()),
    "own instance": lambda: quick(load_kb(sum, range(4), route="search"), own_net(Own())),
    "forest": lambda: quick(load_kb(sum, range(4)), RandomForestClassifier(5)),
    "positions": lambda: quick(
        load_kb(sum, [range(4), range(4)]),
        {0: mlp(4), 1: make_pipeline(StandardScaler(), LogisticRegression())},
    ),
    "unknown facts": lambda: quick(load_kb(scaled, range(4), unknown={"factor": [2, 1]}), n_init=2),
    "learnable": lambda: quick(
        load_kb(scaled, range(4), params={"factor": 1.1}, noise=Gaussian(0.5))
    ),
}


def timeless(history):
    return json.dumps(
        [{key: value for key, value in row.items() if not key.endswith("_time")} for row in history]
    )


@may_not_learn
@pytest.mark.parametrize("name", SETUPS)
def test_a_saved_model_opens_whole_without_pickle(name, tmp_path, monkeypatch):
    fitted = SETUPS[name]().fit(X, y)
    fitted.save(tmp_path / "model")
    joblib.dump(fitted, tmp_path / "model.joblib")
    assert np.array_equal(joblib.load(tmp_path / "model.joblib").predict(X), fitted.predict(X))
    with monkeypatch.context() as patch:
        for banned in ("load", "loads", "Unpickler"):
            patch.setattr(pickle, banned, None)
        loaded = ablkit.load(tmp_path / "model", trusted=[Own, scaled])
    assert np.array_equal(loaded.predict_concept_proba(X), fitted.predict_concept_proba(X))
    assert np.array_equal(loaded.predict(X), fitted.predict(X))
    assert (timeless(loaded.history_), loaded.facts_) == (timeless(fitted.history_), fitted.facts_)
    for estimator in (fitted, loaded):
        estimator.set_params(n_init=1, early_stopping=False).partial_fit(X, y)
    np.testing.assert_allclose(
        loaded.predict_concept_proba(X), fitted.predict_concept_proba(X), atol=1e-6
    )


@may_not_learn
@pytest.mark.parametrize("name", version1.MODELS)
def test_a_model_of_version_1_opens_whole(name, tmp_path):
    loaded = ablkit.load(version1.FOLDER / f"{name}.ablkit", trusted=[version1.scaled])
    expected = json.loads((version1.FOLDER / "probabilities.json").read_text())[name]
    loaded.save(tmp_path / "again")
    for estimator in (loaded, ablkit.load(tmp_path / "again", trusted=[version1.scaled])):
        np.testing.assert_allclose(
            estimator.predict_concept_proba(version1.X[:2]), expected, atol=1e-5
        )
        assert len(estimator.history_) == 6
        estimator.set_params(early_stopping=False).partial_fit(version1.X, version1.y)
        assert estimator.history_[-1]["consistent"] > estimator.history_[-2]["consistent"] - 0.1


@pytest.mark.parametrize("name", version1.CHECKPOINTS)
def test_a_checkpoint_of_version_1_goes_on_from_its_weights(name, tmp_path):
    path = shutil.copy(version1.FOLDER / f"{name}.checkpoint", tmp_path)
    saved = storage.read(path, "checkpoint", [])["history"]
    estimator = version1.MODELS[name]().set_params(checkpoint=path)
    for other in ((version1.X[:99], version1.y[:99]), (version1.X[::-1], version1.y)):
        with pytest.raises(ValueError, match="other data or parameters"):
            estimator.fit(*other)
    history = estimator.fit(version1.X, version1.y).history_
    assert [row["loss"] for row in history[:3]] == [row["loss"] for row in saved]
    assert len(history) == 6
    assert history[3]["consistent"] > 0.9


def test_parameters_that_are_set_after_the_fit_change_no_prediction(four, tmp_path):
    fitted = quick(four, selector="psp").fit(X, y)
    expected = fitted.predict_concept_proba(X)
    later = {"label_smoothing": 0.5, "n_concepts": 2, "selector": "a3bl"}
    fitted.set_params(**later, perception__module__width=3, kb=load_kb(max, range(9)))
    fitted.save(tmp_path / "model")
    loaded = ablkit.load(tmp_path / "model")
    assert later.items() <= loaded.get_params().items()
    assert (loaded.perception.module__width, loaded.perception_.module__width) == (3, 24)
    assert loaded.selector_.n_queries_ == fitted.selector_.n_queries_
    for estimator in (fitted, loaded):
        assert np.array_equal(estimator.predict_concept_proba(X), expected)


def test_a_checkpoint_is_refused_after_any_change(tmp_path):
    def rules(body):
        exec(f"def weight(x): return {body}\ndef rule(z): return sum(map(weight, z))", cell := {})
        return load_kb(cell["rule"], range(4))

    def net(value):
        return mlp(4, callbacks=[callbacks.EpochScoring(lambda *_: value, on_train=True)])

    usual = {"X": X, "y": y, "labelled": (np.eye(4), range(4))}
    estimator = quick(rules("x"), net(0.02), checkpoint=tmp_path / "state").fit(**usual)
    assert clone(estimator).set_params(kb=rules("x")).fit(**usual).history_ == estimator.history_
    one_row = np.where(np.arange(300)[:, None, None] == 77, X + 1e-3, X)
    for params, arguments, what in (
        ({"kb": rules("3 - x")}, {}, "rules"),
        ({"perception": net(0.03)}, {}, "parameters"),
        ({}, {"X": one_row}, "data"),
        ({}, {"labelled": (np.eye(4), [0, 1, 3, 2])}, "data"),
        ({}, {"labelled": (2 * np.eye(4), range(4))}, "data"),
        ({}, {"concepts": Z}, "data"),
    ):
        with pytest.raises(ValueError, match=f"checkpoint.*The {what} differ"):
            clone(estimator).set_params(**params).fit(**usual | arguments)


def test_a_lambda_is_passed_back_in(tmp_path):
    kb = load_kb(lambda z: z[0] + z[1], range(4))
    quick(kb).fit(X, y).save(path := tmp_path / "model")
    with pytest.raises(ValueError, match=r"<lambda>.*trusted="):
        ablkit.load(path)
    with pytest.raises(ValueError, match="other answers"):
        ablkit.load(path, trusted=[lambda z: z[0] * z[1]])
    assert ablkit.load(path, trusted=[kb.function]).score(X, y) > 0.95


def test_a_failed_write_leaves_the_old_file(four, tmp_path, monkeypatch):
    (fitted := quick(four).fit(X, y)).save(path := tmp_path / "model")
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        fitted.partial_fit(X, y).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


@may_not_learn
@pytest.mark.parametrize("name", SETUPS)
def test_an_interrupted_fit_is_usable_and_resumes_to_the_unbroken_result(
    name, tmp_path, monkeypatch
):
    estimator = SETUPS[name]()
    unbroken = clone(estimator).set_params(checkpoint=tmp_path / "other").fit(X, y)
    steps, epochs = Run.steps, []

    def interrupted(run):
        for row in steps(run):
            yield row
            if row is None and len(run.history) == 3:
                raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "steps", interrupted)
        estimator.set_params(checkpoint=tmp_path / "state").fit(X, y)
    assert estimator.predict_concepts(X).shape == Z.shape
    monkeypatch.setattr(Run, "steps", lambda run: epochs.append(len(run.history)) or steps(run))
    resumed = clone(estimator).fit(X, y)
    assert epochs == [3]
    assert np.array_equal(resumed.predict_concept_proba(X), unbroken.predict_concept_proba(X))
    assert timeless(resumed.history_) == timeless(unbroken.history_)
    with pytest.raises(ValueError, match="other data or parameters"):
        estimator.fit(X + 1, y)


@pytest.mark.slow
def test_a_checkpoint_is_recognised_by_another_process(tmp_path):
    script = """
        import sys, ablkit
        from helpers import quick, toy
        from ablkit.perception import default_net
        from sklearn.naive_bayes import GaussianNB
        X, y, _ = toy()
        models = {0: default_net(4), 1: GaussianNB()}
        print(quick(ablkit.load_kb(sum, range(4)), models, checkpoint=sys.argv[1]).fit(X, y).history_[0])
    """
    first, second = (
        python(script, tmp_path / "state", PYTHONHASHSEED=seed).stdout for seed in "12"
    )
    assert first == second


TRAINER = """
import os, signal, sys, time, random
import ablkit, numpy as np, torch
from helpers import quick, toy

torch.set_num_threads(1)
X, y, _ = toy(60)
estimator = quick(ablkit.load_kb(sum, range(4)), max_epochs=30)
expected = estimator.fit(X, y).predict_concept_proba(X)
estimator.set_params(checkpoint=sys.argv[1])
kills, rng = 0, random.Random(0)
while True:
    if (child := os.fork()) == 0:
        # The child is killed at a random one of its calls that touch the disk, or take a step.
        left = rng.randrange(150)
        def count(frame, event, function):
            global left
            if event == "c_call" and function.__name__ in ("write", "flush", "fsync", "replace", "unlink", "run_backward"):
                left -= 1
                left < 0 and os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(count)
        os._exit(0 if np.array_equal(estimator.fit(X, y).predict_concept_proba(X), expected) else 1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status != -signal.SIGKILL:
        print(status, kills)
        break
    kills += 1
    rng.random()
"""


@pytest.mark.slow
def test_a_process_killed_at_random_moments_always_resumes(tmp_path):
    status, kills = map(int, python(TRAINER, tmp_path / "state").stdout.split())
    assert status == 0
    assert kills >= 8


@pytest.mark.parametrize(
    "work",
    [
        "ablkit.load_kb({'slow.pl': 'logic_forward(_, 0) :- forall(between(1, 400000, _), "
        "true).'}, range(10), backend='prolog', route='tabulate').space(0, 6)",
        "ablkit.load_kb(lambda z: len(set(z)), range(26), limits=ablkit.Limits(work=10**12, "
        "nodes=10**9)).space(13, 26)",
    ],
)
def test_ctrl_c_gets_through_prolog_and_the_compiler(work):
    script = f"import ablkit\nkb = ablkit.load_kb({RULES}, range(4), backend='prolog')\nkb.space(1, 2)\ntry:\n    print(flush=True)\n    {work}\nexcept KeyboardInterrupt:\n    print(kb.deduce([1, 2]))"
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(1.5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "3\n"
        finally:
            process.kill()
