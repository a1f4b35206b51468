"""Checks and calibration before a view is decoded: which pixels are lit, the exposure, and the photos' order."""

from itertools import combinations
from pathlib import Path

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.images.arrays import fit_within
from svcap.multiplex.capture import Manifest, View, read_view
from svcap.multiplex.encoder import pair_differences
from svcap.multiplex.lumitexel import Points
from svcap.multiplex.reflectance import Solver

UNLIT_FRACTION = 0.02  # a pixel is unlit below this fraction of the 98th percentile of `modulation`
MID_GREY = 0.25  # the albedo that is assumed when the exposure is unknown
# Relative RMS residuals below which the order is accepted untested, by whether the points' positions are known.
GOOD_RESIDUAL = {True: 0.025, False: 0.09}
BAD_RESIDUAL = 0.3  # above this, the photos do not match the patterns
IMPROVEMENT_RATIO = 0.6  # another order is reported only if it cuts the residual to this fraction
# With fewer photos there are no more measurements than a surface's seven unknowns, so many orders fit.
MIN_PHOTOS_TO_REORDER = 16


def modulation(photos: Tensor) -> Tensor:
    """The mean absolute difference within the pairs of photos, (...), of pixels given as (..., 3, photos)."""
    return pair_differences(photos.mean(-2)).abs().mean(-1)


def lit_pixels(view: View) -> Tensor:
    """A mask, (H, W), of the pixels whose brightness changes with the patterns."""
    amplitude = modulation(view.photos)
    bright_level = float(amplitude.flatten().kthvalue(round(amplitude.numel() * 0.98)).values)
    if not bright_level > 1e-5:
        raise SvcapError("the photos do not change with the patterns")
    return amplitude > UNLIT_FRACTION * bright_level


def _white_paper_measurements(solver: Solver) -> Tensor:
    """The differences within the pairs of photos, (measurements,), of office paper lying flat at the origin."""
    one = torch.ones(1, 1, device=solver.device)
    flat = Points(torch.zeros(1, 3), torch.tensor([[0.0, 0, 1]]), torch.tensor([[1.0, 0, 0]]), torch.full((1, 2), 0.6))
    cut = solver.tree.cut(flat := Points(*(values.to(solver.device) for values in flat)))
    return cut.radiance(cut.shade(flat)).combine(0.85 * one, 0.04 * one)[0].cpu()


def find_exposure(
    solver: Solver, view: View, manifest: Manifest, white: Path | None, given: float | None
) -> tuple[Tensor, str]:
    """The linear pixel value of an emitter at full power, (3, 1), and its source: "white", "given" or "assumed"."""
    if white:
        paper = read_view(white, len(view.names), lambda image: fit_within(image, 48))
        middle = tuple(slice(side * 2 // 5, side * 3 // 5 + 1) for side in paper.clipped.shape)
        measured, expected = pair_differences(paper.photos[middle].mean((0, 1))), _white_paper_measurements(solver)
        if paper.clipped[middle].any() or torch.cosine_similarity(measured, expected).min() < 0.9:
            raise SvcapError(f"{white} does not show unclipped white paper under these patterns, in their order")
        return (measured @ expected / (expected @ expected))[:, None], "white"
    if exposure := given or manifest.get("exposure"):
        return torch.full((3, 1), float(exposure)), "given"
    of_mid_grey = _white_paper_measurements(solver).abs().mean() * MID_GREY / 0.85
    exposure = modulation(view.photos[lit_pixels(view)]).median() / of_mid_grey
    return exposure.expand(3, 1), "assumed"


def check_order(solver: Solver, photos: Tensor, position: Tensor | None, names: list[str]) -> None:
    """Raise if the photos fit the patterns far better in another order, or do not fit them at all.

    `photos` is (B, 3, photos), the radiance of lit, unclipped pixels. Reversal, small shifts and all swaps are tried.
    """
    given = torch.arange(len(names))
    permutations = {"in reverse order": given.flip(0)}
    for shift in (1, 2, -1, -2):
        permutations[f"out of step: {names[-shift]} shows the first pattern"] = given.roll(shift)
    for a, b in combinations(range(len(names)), 2):
        order = permutations[f"out of order: {names[a]} and {names[b]} are swapped"] = given.clone()
        order[a], order[b] = b, a

    def median_residuals(orders: list[Tensor], pixels: int, refine: bool) -> Tensor:
        subset = torch.linspace(0, len(photos) - 1, pixels + 2)[1:-1].long()
        permuted = torch.cat([photos[subset][..., order] for order in orders])
        positions = None if position is None else position[subset].repeat(len(orders), 1)
        return (
            solver(permuted, positions, refine=refine)
            .residual.square()
            .mean(1)
            .sqrt()
            .view(len(orders), -1)
            .median(1)
            .values
        )

    if (residual_as_given := median_residuals([given], 64, True).item()) < max(
        GOOD_RESIDUAL[position is not None], solver.model_sigma
    ):
        return
    if len(names) >= MIN_PHOTOS_TO_REORDER:
        shortlist = median_residuals(list(permutations.values()), 5, False).argsort()[:20].tolist()
        faults = [list(permutations)[index] for index in shortlist]
        best, index = median_residuals([permutations[fault] for fault in faults], 64, True).min(0)
        if best < IMPROVEMENT_RATIO * residual_as_given and best < max(BAD_RESIDUAL / 2, 1.5 * solver.model_sigma):
            raise SvcapError(f"the photos are {faults[int(index)]}")
    if residual_as_given > BAD_RESIDUAL:
        raise SvcapError("the photos do not match the patterns: they are out of order, or from another rig or weights")
