"""DeepProbLog with exact inference, cached circuits, Adam at 1e-3 and two examples a step."""

import torch
from deepproblog.dataset import DataLoader, Dataset
from deepproblog.engines import ExactEngine
from deepproblog.model import Model
from deepproblog.network import Network
from deepproblog.query import Query
from deepproblog.train import train_model
from harness import DIGITS, IMAGES, SUMS, Clock, lenet
from problog.logic import Constant, Term

NAMES = [f"X{i}" for i in range(2 * DIGITS)]
PROGRAM = f"""
nn(reader, [Image], Digit, [0,1,2,3,4,5,6,7,8,9]) :: digit(Image, Digit).
total({", ".join(NAMES)}, Sum) :- {", ".join(f"digit({x}, D{x})" for x in NAMES)},
    Sum is {" + ".join(f"{10 ** (DIGITS - 1 - i % DIGITS)} * D{x}" for i, x in enumerate(NAMES))}.
"""


class Sums(Dataset):
    def __len__(self):
        return len(SUMS)

    def to_query(self, i):
        slots = {
            Term(f"p{j}"): Term("tensor", Term("images", Constant(i), Constant(j)))
            for j in range(2 * DIGITS)
        }
        return Query(Term("total", *slots, Constant(int(SUMS[i]))), slots)


class Images:
    def __getitem__(self, key):
        return torch.from_numpy(IMAGES[int(key[0]), int(key[1])])


net = lenet()
clock = Clock(net, interval=4)
reader = Network(torch.nn.Sequential(net, torch.nn.Softmax(dim=1)), "reader", batching=True)
reader.optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
model = Model(PROGRAM, [reader], load=False)
model.set_engine(ExactEngine(model), cache=True)
model.add_tensor_source("images", Images())
train_model(model, DataLoader(Sums(), 2, False), 1, log_iter=10**9, profile=0)
clock.report()
