"""The solvers' shading against the one BRDF, and its derivatives against autograd."""

import pytest
import torch

from svcap.estimation.shading import Incidence, View
from svcap.rendering.brdf import Maps, reflect, slope_to_normal


@pytest.mark.parametrize("at_the_lens", [True, False])
def test_values_and_derivatives(at_the_lens):
    generator = torch.Generator().manual_seed(0)
    slope, to_light, to_eye = 0.15 * torch.randn(3, 1, 2, 16, 16, generator=generator, dtype=torch.float64)
    diffuse, specular, roughness = 0.2 + 0.3 * torch.rand(3, 1, 1, 16, 16, generator=generator, dtype=torch.float64)
    maps = Maps(diffuse, specular, roughness.requires_grad_(), slope_to_normal(slope.requires_grad_()))
    wi = slope_to_normal(to_light)
    wo = wi if at_the_lens else slope_to_normal(to_eye)
    shading = Incidence(wi, torch.ones(()), None if at_the_lens else View.of(wi, wo)).shade(maps)
    assert torch.allclose(shading.radiance, reflect(maps, wi, wo))

    def derivative(image, by):
        return torch.autograd.grad(image.log().sum(), by, retain_graph=True)[0]

    of_irradiance, of_highlight = shading.by_slope()
    assert torch.allclose(of_irradiance, derivative(shading.irradiance, slope))
    for ours, by in ((of_highlight, slope), (shading.highlight_by_roughness(), roughness)):
        exact = derivative(shading.highlight, by)
        assert (ours - exact).norm() < 0.05 * exact.norm()  # masking is left out
