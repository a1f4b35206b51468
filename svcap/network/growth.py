"""Starting a model from another's weights, such that whatever is new changes nothing until it is trained."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.network.architecture import LIFTERS, MAP_NAMES, Architecture
from svcap.network.models import Model
from svcap.network.weights import load_weights, read_tensors

COARSE_PARTS = ("two_stream", "overall", "head")  # one network, in three modules


class Inherited(NamedTuple):
    samples: int  # that the weights had seen
    share: float  # of the model's parameters, how many were loaded
    untrained: list[str]  # the networks that start afresh


def _channels(architecture: Architecture) -> dict[str, tuple[int, list[object]]]:
    """For each tensor that reads or writes signals: the axis of its channels, and what each of them means."""
    if architecture.kind == "paper":
        return {}

    def labels(table: str, repeats: int = 1) -> list[object]:
        return [(table, signal, n) for signal in architecture.tables[table] for n in range(signal.channels * repeats)]

    streams = architecture.coarse
    branches = {"ha": streams.ha_stream or streams.stream} if architecture.ha_branch else {}
    branches |= {"st": streams.stream} if architecture.st_branch else {}
    pooled: list[object] = [(branch, n) for branch, widths in branches.items() for n in range(widths[-1])]
    read = {"two_stream.stem.conv": labels("summary") + labels("image"), "overall.0": pooled + labels("summary")}
    read |= {f"{name}.stem": labels("detail_fine", 4) + labels("detail_coarse") for name in LIFTERS}
    written = {"head": labels("overall")} | {f"{name}.head": labels("detail", 4) for name in LIFTERS}
    prefixes = {"two_stream": ""}
    if architecture.structure:
        read["structure.stem.conv"] = labels("structure_fine", 4) + labels("structure_coarse")
        prefixes["structure"] = "structure_"
    for network, prefix in prefixes.items():
        each = [labels(prefix + name) for name in MAP_NAMES]
        each = [[label for table in each for label in table]] if architecture.single_decoder else each
        written |= {f"{network}.decoders.{n}.head": table for n, table in enumerate(each)}
    return {f"{layer}.weight": (1, names) for layer, names in read.items()} | {
        f"{layer}.{part}": (0, names) for layer, names in written.items() for part in ("weight", "bias")
    }


def _rearranged(tensor: Tensor, axis: int, old: list[object], new: list[object]) -> Tensor:
    """With its channels in their new order, and zeros for those that it lacks."""
    at = {label: index for index, label in enumerate(old)}
    padded = torch.cat([tensor, torch.zeros_like(tensor.narrow(axis, 0, 1))], axis)
    return padded.index_select(axis, torch.tensor([at.get(label, len(old)) for label in new]))


def _network(name: str) -> str:
    module = name.split(".")[0]
    return "two-stream" if module in COARSE_PARTS else module


def initialise_from(model: Model, path: Path) -> Inherited:
    """Load each network whole or not at all, since trained layers make nonsense of untrained ones' features.

    A network may have gained or lost signals, and gained residual blocks in its ST branch: those start at zero.
    """
    source, ours = load_weights(path), model.state_dict()
    theirs, before, after = source.state_dict(), _channels(source.architecture), _channels(model.architecture)
    for name in before.keys() & after.keys():
        theirs[name] = _rearranged(theirs[name], *before[name], after[name][1])
    untrained = {_network(name) for name in theirs if name not in ours or ours[name].shape != theirs[name].shape}
    untrained |= {_network(name) for name in ours if name not in theirs and ".deep." not in name}
    loaded = {name: tensor for name, tensor in theirs.items() if _network(name) not in untrained}
    if not loaded:
        raise SvcapError(f"no network in {path} fits this architecture")
    model.load_state_dict(loaded, strict=False)
    share = sum(tensor.numel() for tensor in loaded.values()) / sum(tensor.numel() for tensor in ours.values())
    return Inherited(read_tensors(path)[1]["samples"], share, sorted(untrained & set(map(_network, ours))))
