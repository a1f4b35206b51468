import torch

from svcap.rendering.filters import double


def test_doubling_has_the_same_gradient_when_compiled():
    image, weights = torch.randn(2, 3, 6, 5, requires_grad=True), torch.randn(2, 3, 12, 10)
    compiled = torch.compile(double, fullgraph=True, backend="aot_eager")
    eager, gathered = (torch.autograd.grad(each(image), image, weights)[0] for each in (double, compiled))
    assert torch.allclose(gathered, eager, atol=1e-5)
