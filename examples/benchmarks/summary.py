"""Each task on default settings, beside a bare supervised loop over the same images."""

import time
from unittest.mock import patch

import hard_tasks
import numpy as np
import recipe
from common import arguments, header, percent, row, supervised, timed, warm_up
from routes import images_of, route_of

from ablkit import AbductiveEstimator, load_kb
from ablkit.perception import lenet5
from ablkit_python import PythonKB


def hard(name):
    def make(folder, rng):
        task = hard_tasks.TASKS[name]
        images, classes, test = images_of(folder, task.n_labels)
        X, y, Z = hard_tasks.examples(task, images, classes, rng)
        labels = range(task.n_labels)
        known = (recipe.written(images, classes, labels, rng), labels) if task.labels_each else None
        kb = load_kb(task.rule, labels)
        return recipe.Task(kb, X, y, test, labelled=known, truth=np.concatenate(Z))

    return make


RECIPE = recipe.CHOSEN_ON | recipe.HELD_OUT
ONE_DIAGRAM = "addition1 addition100 sum64 chess formulas peaks iban different bags"
OTHER_ROUTES = "eval8 eval32 counts sudoku connected order receipts paths"
TASKS = {name: RECIPE[name] for name in ONE_DIAGRAM.split()}
TASKS |= {name: hard(name) for name in OTHER_ROUTES.split()}


def measure(task, seed):
    """Return the route, both scores, the fit's seconds, the floor's, and those in the rule."""
    n_labels, solve, in_rule = len(task.kb.labels), PythonKB.solve, []

    def timed_solve(*args):
        started = time.perf_counter()
        answers = solve(*args)
        in_rule.append(time.perf_counter() - started)
        return answers

    estimator = AbductiveEstimator(lenet5(n_labels), task.kb, random_state=seed, verbose=False)
    with patch.object(PythonKB, "solve", timed_solve):
        _, seconds = timed(estimator.fit, task.X, task.y, labelled=task.labelled)
    score = task.score(estimator.perception_.predict_proba(task.test[0].astype(np.float32)))
    images = np.concatenate(getattr(task.X, "instances", task.X))
    epochs, steps = len(estimator.history_), estimator.history_[-1]["step"]
    net = lenet5(n_labels, batch_size=-(-len(images) * epochs // steps))
    truth = np.ravel(task.truth).astype(int)
    best, floor = supervised(net, images, truth, *task.test, epochs, seed, task.score)
    return route_of(estimator), (score, best, seconds, floor, sum(in_rule))


def main():
    args = arguments(__doc__, TASKS)
    warm_up(*recipe.mnist(args.folder)[:2])
    header("Task", "Route", "ablkit, %", "Supervised, %", "Seconds", "Ratio", "Less the rule")
    for name in args.parts or TASKS:
        tasks = (TASKS[name](args.folder, np.random.default_rng(seed)) for seed in args.seeds)
        routes, results = zip(*map(measure, tasks, args.seeds), strict=True)
        ours, best, seconds, floor, in_rule = np.transpose(results)
        times = np.median([seconds, seconds / floor, (seconds - in_rule) / floor], axis=1)
        cells = f"{times[0]:.0f}", f"{times[1]:.2f}", f"{times[2]:.2f}"
        row(name, ", ".join(sorted(set(routes))), percent(ours), percent(best), *cells)


if __name__ == "__main__":
    main()
