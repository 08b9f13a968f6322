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
from ablkit import Gaussian, load_kb
from ablkit.learning._run import Run
from ablkit.perception import lenet5, mlp
from helpers import ROOT, may_not_learn, python, quick, toy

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


def test_version_1_opens():
    loaded = ablkit.load(ROOT / "tests/fixtures/version1.ablkit")
    assert loaded.predict(np.eye(4)[[[0, 1], [3, 2], [3, 3]]]).tolist() == [1, 5, 6]
    assert loaded.abduce(np.eye(4)[[[3, 3]]], [0]).tolist() == [[0, 0]]
    assert (len(loaded.history_), len(loaded.phases_), loaded.selector_.n_queries_ > 0) == (
        5,
        2,
        True,
    )
    assert loaded.partial_fit(X, y).score(X, y) > 0.95


def test_a_checkpoint_of_release_0_1_resumes_with_its_own_settings(tmp_path):
    path = shutil.copy(ROOT / "tests/fixtures/version1.checkpoint", tmp_path)
    labels = np.random.default_rng(0).integers(4, size=(13_000, 2))
    images, sums = np.eye(4, dtype=np.uint8)[labels].reshape(-1, 2, 2, 2), labels.sum(axis=1)
    estimator = ablkit.AbductiveEstimator(
        lenet5(4, lr=0.1), load_kb(sum, range(4)), max_epochs=2, random_state=0, checkpoint=path
    )
    with pytest.raises(ValueError, match="other data or parameters"):
        estimator.fit(images, sums)
    estimator.set_params(perception=lenet5(4)).fit(images, sums)
    assert [row["step"] for row in estimator.history_] == [204, 408]
    assert estimator.perception_.optimizer_.param_groups[0]["initial_lr"] == 8e-3
    assert estimator.score(images, sums) == 1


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
    step, taken = Run.step, []

    def interrupted(run):
        taken.append(step(run))
        if len(run.history) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "step", interrupted)
        estimator.set_params(checkpoint=tmp_path / "state").fit(X, y)
    assert estimator.predict_concepts(X).shape == Z.shape
    monkeypatch.setattr(Run, "step", lambda run: taken.append(len(run.history)) or step(run))
    resumed = clone(estimator).fit(X, y)
    assert min(epoch for epoch in taken if epoch is not None) == 3
    assert np.array_equal(resumed.predict_concept_proba(X), unbroken.predict_concept_proba(X))
    assert timeless(resumed.history_) == timeless(unbroken.history_)
    with pytest.raises(ValueError, match="other data or parameters"):
        estimator.fit(X + 1, y)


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
estimator = quick(ablkit.load_kb(sum, range(4)), max_epochs=120)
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
