"""Starting a model from another's weights, such that whatever is new changes nothing until it is trained."""

import re
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.network.architecture import MAP_NAMES, UPSAMPLERS, Architecture
from svcap.network.models import Model
from svcap.network.weights import load_weights, read_tensors

COARSE_PARTS = ("two_stream", "overall", "head")  # one network, in three modules
SKIPPED_BLOCK = re.compile(r"\.(deep|attend|blocks)\.")  # such a block is the identity while its `second` layer is zero


class Inherited(NamedTuple):
    samples: int  # the training samples that the weights had seen
    share: float  # the fraction of the model's parameters that were loaded
    untrained: list[str]  # the networks that start afresh


def _channels(architecture: Architecture) -> dict[str, tuple[int, list[object]]]:
    """For each tensor that reads or writes signals: the axis of its channels, and what each of them means."""
    if architecture.kind == "paper":
        return {}

    def labels(table: str, repeats: int = 1) -> list[object]:
        signals = architecture.tables[table]
        return [(table, each._replace(channels=0), n) for each in signals for n in range(each.channels * repeats)]

    streams = architecture.coarse
    branches = {"ha": streams.ha_stream or streams.stream} if architecture.ha_branch else {}
    branches |= {"st": streams.stream} if architecture.st_branch else {}
    pooled: list[object] = [(branch, n) for branch, widths in branches.items() for n in range(widths[-1])]
    read = {"two_stream.stem.conv": labels("summary") + labels("image"), "overall.0": pooled + labels("summary")}
    read |= {f"{name}.stem": labels(f"{name}_fine", 4) + labels(f"{name}_coarse") for name in UPSAMPLERS}
    written = {"head": labels("overall")} | {f"{name}.head": labels(name, 4) for name in UPSAMPLERS}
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


def _widened(tensor: Tensor, fresh: Tensor) -> Tensor:
    """`tensor` in a corner of `fresh`: its outputs ignore the new inputs, and new outputs keep their fresh weights."""
    if tensor.ndim != fresh.ndim or any(old > new for old, new in zip(tensor.shape, fresh.shape, strict=True)):
        return tensor
    wide = fresh.clone()
    wide[: len(tensor)] = 0
    wide[tuple(map(slice, tensor.shape))] = tensor
    return wide


def _stream_widths(architecture: Architecture) -> dict[str, object]:
    """The widths that may not change, since a layer that reads a concatenation would find its inputs displaced."""
    networks = {"two-stream": architecture.coarse, "structure": architecture.structure}
    return {name: streams and (streams.stream, streams.ha_stream) for name, streams in networks.items()}


def _network(name: str) -> str:
    module = name.split(".")[0]
    return "two-stream" if module in COARSE_PARTS else module


def initialise_from(model: Model, path: Path) -> Inherited:
    """Load each network whole or not at all, since trained layers make nonsense of untrained ones' features.

    A network may have gained or lost signals, gained blocks around a skip, and widened all but its streams.
    """
    source, ours = load_weights(path), model.state_dict()
    theirs, before, after = source.state_dict(), _channels(source.architecture), _channels(model.architecture)
    sizes = {name: tensor.numel() for name, tensor in theirs.items()}
    for name in before.keys() & after.keys():
        theirs[name] = _rearranged(theirs[name], *before[name], after[name][1])
    theirs |= {name: _widened(theirs[name], ours[name]) for name in theirs.keys() & ours.keys()}
    untrained = {_network(name) for name in theirs if name not in ours or ours[name].shape != theirs[name].shape}
    untrained |= {_network(name) for name in ours if name not in theirs and not SKIPPED_BLOCK.search(name)}
    streams = _stream_widths(source.architecture)
    untrained |= {name for name, widths in _stream_widths(model.architecture).items() if widths != streams[name]}
    loaded = {name: tensor for name, tensor in theirs.items() if _network(name) not in untrained}
    if not loaded:
        raise SvcapError(f"no network in {path} fits this architecture")
    given = sum(min(sizes[name], tensor.numel()) for name, tensor in loaded.items())
    new = (name for name in ours.keys() - theirs.keys() if ".second." in name and _network(name) not in untrained)
    model.load_state_dict(loaded | {name: torch.zeros_like(ours[name]) for name in new}, strict=False)
    share = given / sum(tensor.numel() for tensor in ours.values())
    return Inherited(read_tensors(path)[1]["samples"], share, sorted(untrained & set(map(_network, ours))))
