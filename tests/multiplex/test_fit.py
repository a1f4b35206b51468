import numpy as np
import scipy.optimize
import torch

from svcap.multiplex.evaluate import degrees_between
from svcap.multiplex.fit import BOUNDS, LumitexelFit, emitter_blocks
from svcap.multiplex.lumitexel import Points, light_geometry, lumitexel, render_patterns
from svcap.multiplex.parameters import ParameterSpace
from svcap.multiplex.reflectance import Solver
from svcap.multiplex.shading import Shading
from svcap.multiplex.synthesis import add_capture_noise, random_albedos, random_points

CPU = torch.device("cpu")


def photographed(network, points, diffuse, f0):
    return add_capture_noise(
        network.rig, render_patterns(network.rig, points, network.encoder.patterns()).combine(diffuse, f0)
    )


def test_the_batched_fit_gets_as_low_as_scipys_l_bfgs_b(cube):
    points, (diffuse, f0, _) = random_points(cube.rig, 16, False, CPU), random_albedos(16, False, CPU)
    decoded = cube(photographed(cube, points, diffuse, f0))
    problem = LumitexelFit(cube, emitter_blocks(cube.rig), decoded, ParameterSpace(points.position, decoded.normal))
    starts, theirs = problem.start() + 0.01, []
    for index, start in enumerate(starts):

        def cost(values, index=index):
            residuals, jacobian = problem.residuals(torch.tensor(values, dtype=torch.float32).expand(16, 6))
            return residuals[index].square().sum().item(), (2 * jacobian()[index] @ residuals[index]).double().numpy()

        theirs.append(scipy.optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=np.array(BOUNDS).T).fun)
    excess = problem.residuals(problem.solve())[0].square().sum(1).numpy() / theirs
    assert np.median(excess) < 1.02
    assert np.quantile(excess, 0.8) < 1.2


def test_shading_has_the_values_and_the_derivatives_of_the_lumitexel(cube):
    rig, truth = cube.coarse_rig, random_points(cube.rig, 20, False, CPU)
    space = ParameterSpace(truth.position, truth.normal)
    theta = torch.randn(20, 5) * torch.tensor([0.2, 0.2, 0.7, 0.5, 0.5]) - torch.tensor([0, 0, 1.5, 0, 0])
    theta[:3, 3:] *= 0.02  # nearly isotropic
    points, (diffuse, f0) = space.points(theta), torch.rand(2, 20, 1)
    shading = Shading(light_geometry(rig, truth.position, rig.emitters), points, rig.emitter_alpha2)
    assert torch.allclose(torch.stack(shading.terms()), torch.stack(lumitexel(rig, points)), rtol=1e-3, atol=1e-5)

    def exact(theta):
        return lumitexel(rig, space.points(theta)).combine(diffuse, f0)

    ours = space.local_jacobian(theta, points, rig.emitter_alpha2) @ shading.derivatives(shading.specular(f0), diffuse)
    theirs = torch.stack([exact(theta + step) - exact(theta - step) for step in torch.eye(5) * 1e-3], 1) / 2e-3
    clear = (shading.wi.z > 0.01)[:, None]  # of the horizon, where there is a kink
    errors = ((ours - theirs) * clear).norm(dim=2) / (theirs * clear).norm(dim=2)
    assert errors[shading.wo.z[:, 0] > 0.01].max() < 0.02


def test_a_known_position_gives_better_normals_than_the_decoder(cube):
    points, (diffuse, f0, _) = random_points(cube.rig, 200, False, CPU), random_albedos(200, False, CPU)
    photos = photographed(cube, points, diffuse, f0)
    found = Solver(cube)(photos[:, None].expand(-1, 3, -1), points.position)
    ours, decoded = (degrees_between(n, points.normal).median() for n in (found.points.normal, cube(photos).normal))
    assert ours < 0.5 * decoded
    assert (found.diffuse - diffuse).abs().median() < 0.02


def test_a_highlight_that_misses_the_screen_is_marked(screen):
    normal, tangent = torch.tensor([[0, 0, 1], [0, -0.41, 0.912]]), torch.tensor([[1.0, 0, 0]] * 2)
    points = Points(torch.zeros(2, 3), normal, tangent, torch.full((2, 2), 0.05))
    photos = photographed(screen, points, 0.5, 0.04)[:, None].expand(-1, 3, -1)
    assert Solver(screen)(photos, points.position).valid.flatten().tolist() == [True, False]
