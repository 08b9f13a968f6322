"""Share each batch among processes: `torchrun --nproc-per-node=2 data_parallel.py`."""

import torch
from accelerate import Accelerator

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import load_digit_sums
from ablkit.metrics import concept_accuracy
from ablkit.perception import mlp

accelerator = Accelerator(cpu=not torch.cuda.is_available())
train, test = load_digit_sums(random_state=0)
net = mlp(10, accelerator=accelerator)
estimator = AbductiveEstimator(net, load_kb(sum, range(10)), random_state=0).fit(train.X, train.y)
accuracy = concept_accuracy(estimator, test.X, test.concepts)
accelerator.print(f"{accelerator.num_processes} process(es); digits right: {accuracy:.4f}")
accelerator.end_training()
