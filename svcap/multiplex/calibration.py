"""What must be settled before a view is decoded: which pixels are lit, the exposure, and the photos' order."""

from itertools import combinations
from pathlib import Path

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.images.arrays import fit_within
from svcap.multiplex.capture import Manifest, View, read_view
from svcap.multiplex.encoder import differences
from svcap.multiplex.lumitexel import Points
from svcap.multiplex.reflectance import Solver

UNLIT = 0.02  # of the brighter pixels' response to the patterns
MID_GREY = 0.25
WELL_EXPLAINED = {
    True: 0.025,
    False: 0.09,
}  # misfits that no other order could much improve, by whether position is known
CLEARLY_BETTER, UNEXPLAINED = 0.6, 0.3  # see `check_order`
FEWEST_TO_ORDER = 16  # fewer photos give no more measurements than a surface's seven unknowns, so many orders fit


def response(photos: Tensor) -> Tensor:
    """How strongly each pixel, (..., 3, photos), follows the patterns."""
    return differences(photos.mean(-2)).abs().mean(-1)


def lit_pixels(view: View) -> Tensor:
    strength = response(view.photos)
    brighter = float(strength.flatten().kthvalue(round(strength.numel() * 0.98)).values)
    if not brighter > 1e-5:
        raise SvcapError("the photos do not change with the patterns")
    return strength > UNLIT * brighter


def _white_paper(solver: Solver) -> Tensor:
    """The differences, (measurements,), that office paper lying at the origin gives."""
    one = torch.ones(1, 1, device=solver.device)
    flat = Points(torch.zeros(1, 3), torch.tensor([[0.0, 0, 1]]), torch.tensor([[1.0, 0, 0]]), torch.full((1, 2), 0.6))
    lighting = solver.tree.lighting(flat := Points(*(values.to(solver.device) for values in flat)))
    return lighting.radiance(lighting.shade(flat)).mixed(0.85 * one, 0.04 * one)[0].cpu()


def find_exposure(
    solver: Solver, view: View, manifest: Manifest, white: Path | None, given: float | None
) -> tuple[Tensor, str]:
    """For each colour, (3, 1), the pixel value of an emitter at full power; and where that came from."""
    if white:
        paper = read_view(white, len(view.names), lambda image: fit_within(image, 48))
        middle = tuple(slice(side * 2 // 5, side * 3 // 5 + 1) for side in paper.clipped.shape)
        seen, due = differences(paper.photos[middle].mean((0, 1))), _white_paper(solver)
        if paper.clipped[middle].any() or torch.cosine_similarity(seen, due).min() < 0.9:
            raise SvcapError(f"{white} does not show unclipped white paper under these patterns, in their order")
        return (seen @ due / (due @ due))[:, None], "white"
    if level := given or manifest.get("exposure"):
        return torch.full((3, 1), float(level)), "given"
    level = response(view.photos[lit_pixels(view)]).median() / (_white_paper(solver).abs().mean() * MID_GREY / 0.85)
    return level.expand(3, 1), "assumed"


def check_order(solver: Solver, photos: Tensor, position: Tensor | None, names: list[str]) -> None:
    """Raise if lit, unclipped pixels, (B, 3, photos), are far better explained in another order, or not at all."""
    given = torch.arange(len(names))
    others = {"in reverse order": given.flip(0)}
    for shift in (1, 2, -1, -2):
        others[f"out of step: {names[-shift]} shows the first pattern"] = given.roll(shift)
    for a, b in combinations(range(len(names)), 2):
        order = others[f"out of order: {names[a]} and {names[b]} are swapped"] = given.clone()
        order[a], order[b] = b, a

    def misfits(orders: list[Tensor], pixels: int, refine: bool) -> Tensor:
        picks = torch.linspace(0, len(photos) - 1, pixels + 2)[1:-1].long()
        tried = torch.cat([photos[picks][..., order] for order in orders])
        at = None if position is None else position[picks].repeat(len(orders), 1)
        return solver(tried, at, refine=refine).misfit.square().mean(1).sqrt().view(len(orders), -1).median(1).values

    if (own := misfits([given], 64, True).item()) < max(WELL_EXPLAINED[position is not None], solver.model_doubt):
        return
    if len(names) >= FEWEST_TO_ORDER:
        likely = misfits(list(others.values()), 5, False).argsort()[:20].tolist()
        faults = [list(others)[index] for index in likely]
        best, index = misfits([others[fault] for fault in faults], 64, True).min(0)
        if best < CLEARLY_BETTER * own and best < max(UNEXPLAINED / 2, 1.5 * solver.model_doubt):
            raise SvcapError(f"the photos are {faults[int(index)]}")
    if own > UNEXPLAINED:
        raise SvcapError("the photos do not match the patterns: they are out of order, or from another rig or weights")
