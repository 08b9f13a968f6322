"""DeepProbLog on one of its own programs, with exact inference and cached circuits.

It is run as `python DRIVER TASK`, where TASK is a pickle that `programs.py` wrote. It prints one
line of JSON: the test accuracy over processor time, and the learned probabilities.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import torch
from deepproblog.dataset import DataLoader, Dataset
from deepproblog.engines import ExactEngine
from deepproblog.model import Model
from deepproblog.network import Network
from deepproblog.optimizer import SGD
from deepproblog.query import Query
from deepproblog.train import TrainObject
from lenet import build
from problog.logic import Constant, Term, list2term

TESTS = 10
task = pickle.loads(Path(sys.argv[1]).read_bytes())
torch.set_num_threads(1)


class Examples(Dataset):
    def __len__(self):
        return len(task["y"])

    def to_query(self, i):
        slots = {
            Term(f"p{j}"): Term("tensor", Term("images", Constant(i), Constant(j)))
            for j in range(len(task["X"][i]))
        }
        lists = np.array_split(np.arange(len(slots)), task["lists"] or 1)
        inputs = [list2term([Term(f"p{j}") for j in own]) for own in lists]
        target = Constant(task["y"][i])
        return Query(Term(task["query"], *(inputs if task["lists"] else slots), target), slots)


class Images:
    def __getitem__(self, key):
        return torch.from_numpy(task["X"][int(key[0])][int(key[1])])


def test(_=None):
    """Note the accuracy of the labels, off the clock."""
    global origin
    seconds, right = time.process_time() - origin, []
    for name, (_, images, classes) in task["nets"].items():
        with torch.no_grad():
            logits = torch.cat([nets[name].eval()(x) for x in torch.from_numpy(images).split(500)])
        right.append(logits.argmax(dim=1).numpy() == classes)
    curve.append((seconds, float(np.concatenate(right).mean())))
    origin = time.process_time() - seconds


sample = np.concatenate(task["X"][:1024])
nets = {name: build(n, sample, task["seed"]) for name, (n, _, _) in task["nets"].items()}
curve, origin = [], time.process_time()
networks = []
for name, net in nets.items():
    optimizer = torch.optim.Adam(net.parameters(), lr=task["lr"])
    module = torch.nn.Sequential(net, torch.nn.Softmax(dim=1))
    networks.append(Network(module, name, optimizer, batching=True))
model = Model(task["program"], networks)
model.set_engine(ExactEngine(model), cache=True)
model.add_tensor_source("images", Images())
model.optimizer = SGD(model, 1e-3)
loader = DataLoader(Examples(), task["batch"], shuffle=True, seed=task["seed"])
training = TrainObject(model)
training.hooks.append((max(1, len(loader) * task["epochs"] // TESTS), test))
training.train(loader, task["epochs"], verbose=0)
test()
print("\n" + json.dumps({"curve": curve, "parameters": list(map(float, model.parameters))}))
