"""DeepLog: a DeepProbLog program compiled to one module.

The variant "docs" trains as its MNIST example does, with Adam at 1e-3 on 32 sums a step, but for
longer. "tuned" takes this project's weights, optimizer, batch size and two epochs instead.
"""

import functools
import re

import torch
from deeplog import Compiler
from deeplog.grounding.prolog import SimpleGrounder, str_to_rules
from deeplog.systems.deepproblog import Solver, compile_to_module
from harness import DIGITS, IMAGES, SUMS, VARIANT, Clock, lenet

PLACES = range(2 * DIGITS)
TERMS = [f"*({10 ** (DIGITS - 1 - i % DIGITS)},D{i})" for i in PLACES]
TOTAL = functools.reduce("+({},{})".format, TERMS)
PROGRAM = f"""
nn(reader, [Image], Digit, [0,1,2,3,4,5,6,7,8,9]) :: digit(Image, Digit).
total(Sum) :- {", ".join(f"digit(i{i}, D{i})" for i in PLACES)},
    Sum is {TOTAL}.
?- total(Sum).
"""

net, images, sums = lenet(VARIANT == "tuned"), torch.from_numpy(IMAGES), torch.from_numpy(SUMS)
clock = Clock(net)
result = Solver(SimpleGrounder()).get_query_result(tuple(str_to_rules(PROGRAM)))
circuit = compile_to_module(result, Compiler())
cells = [map(int, re.findall(r"\d+", str(shape[0]))) for shape in circuit.get_input_shape()]
inputs = [10 * place + digit for place, digit in cells]
columns = torch.tensor(
    [int(re.findall(r"\d+", str(answer))[0]) for answer in result.formulas]
).argsort()
if VARIANT == "tuned":
    size, epochs = 256 // (2 * DIGITS), 2
    optimizer = torch.optim.AdamW(net.parameters(), 0.016, net.betas, weight_decay=0.2, fused=True)
    steps = epochs * -(-len(sums) // size) + 1
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / steps / 0.2, (1 - (step + 1) / steps) / 0.8)
    )
else:
    size, epochs = 32, 20
    optimizer = torch.optim.Adam(net.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.ConstantLR(optimizer, 1.0)
for _ in range(epochs):
    for batch in torch.randperm(len(sums)).split(size):
        proba = net(images[batch].flatten(0, 1)).softmax(dim=1).view(len(batch), -1)
        likelihood = circuit(*proba[:, inputs].split(1, dim=1)).gather(
            1, columns[sums[batch], None]
        )
        optimizer.zero_grad()
        (-(likelihood + 1e-12).log().mean()).backward()
        optimizer.step()
        schedule.step()
clock.report()
