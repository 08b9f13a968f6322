"""Times KLay's forward and backward pass, in the log semiring, on diagrams that it is sent."""

import json
import sys
import timeit

import klay
import torch

case = json.load(sys.stdin)
circuit, nodes = klay.Circuit(), {}
for root, edges in enumerate(case["diagrams"]):
    # Edges come as (source, target, cell), from the last layer to the first.
    options = {}
    for source, target, cell in edges:
        if (root, target) not in nodes and target in options:
            nodes[root, target] = circuit.or_node(options[target])
        literal = circuit.literal_node(cell + 1)
        options.setdefault(source, []).append(
            circuit.and_node([literal, nodes[root, target]]) if target in options else literal
        )
    circuit.set_root(circuit.or_node(options[source]))
module = circuit.to_torch_module(semiring="log", compile=False)
scores = torch.tensor(case["scores"], requires_grad=True)
batched = torch.vmap(module)


def marginals():
    return torch.autograd.grad(batched(scores).sum(), scores)[0]


print(
    json.dumps(
        {
            "marginals": marginals().tolist(),
            "seconds": min(timeit.repeat(marginals, number=10, repeat=5)) / 10,
        }
    )
)
