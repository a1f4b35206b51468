from copy import deepcopy

import pytest
import torch
from torch import nn

from svcap.training.optimiser import MOMENTUM, Optimiser, orthogonalise


@pytest.mark.parametrize("precision", [None, torch.bfloat16])
def test_muon_evens_out_singular_values(precision):
    values = torch.linalg.svdvals(orthogonalise(torch.randn(3, 40, 8) * torch.logspace(-1, 0, 8), precision))
    assert 0.6 < values.min() <= values.max() < 1.3


def test_it_is_muon_on_each_hidden_matrix_and_torchs_adam_on_the_rest():
    layers = (nn.Conv2d(a, b, 3) for a, b in ((2, 4), (4, 4), (4, 4), (4, 1)))
    ours = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    theirs, hidden, x = deepcopy(ours), ["0.weight", "1.weight", "2.weight"], torch.randn(2, 2, 12, 12)
    optimiser = Optimiser(dict(ours.named_parameters()), hidden, {"2.weight": 2}, weight_decay=0.5, max_grad_norm=0.05)
    adam = torch.optim.Adam([p for name, p in theirs.named_parameters() if name not in hidden], 0.01, (0.9, 0.99))
    velocity = dict.fromkeys(hidden, 0)
    for _ in range(3):
        optimiser.step(optimiser.gradient(ours(x).square().mean()), 0.01)
        theirs.zero_grad()
        theirs(x).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.05)
        adam.step()
        for name in hidden:
            weight, rate = theirs.get_parameter(name), 0.02 if name == "2.weight" else 0.01
            velocity[name] = MOMENTUM * velocity[name] + (1 - MOMENTUM) * weight.grad
            update = orthogonalise(weight.grad.lerp(velocity[name], MOMENTUM).flatten(1)[None])
            weight.data -= rate * (0.2 * update.shape[2] ** 0.5 * update.view(weight.shape) + 0.5 * weight.data)
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(ours.parameters(), theirs.parameters(), strict=True))
