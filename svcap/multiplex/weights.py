"""Weights files for a rig: the patterns and their decoders, with the rig that they were learned for."""

from dataclasses import asdict, replace
from pathlib import Path

from svcap.errors import SvcapError
from svcap.multiplex.decoders import Network, NetworkConfig
from svcap.multiplex.rig import PRESETS, Rig
from svcap.network.weights import pack_tensors, read_tensors, shipped
from svcap.outputs import blank_seal, write_file

FORMAT = 1


def save_network(path: Path, network: Network, samples: int, paper_ranges: bool, source: str) -> None:
    """The caller has checked that the file may be replaced."""
    metadata = {"rig": network.rig.to_json(), "design": asdict(network.design), "paper_ranges": paper_ranges}
    header = {"multiplex_format": FORMAT, "samples": samples, "comment": blank_seal(source)} | metadata
    write_file(path, pack_tensors(network.state_dict(), header), force=True)


def read_network(path: Path) -> tuple[Network, dict]:
    """Load a weights file, as a network in evaluation mode and the file's header."""
    tensors, header = read_tensors(path)
    if "multiplex_format" not in header:
        raise SvcapError(f"{path} does not hold light patterns; `svcap multiplex train` makes those")
    if header["multiplex_format"] != FORMAT:
        raise SvcapError(f"{path} is not in multiplex weights format {FORMAT}; a newer svcap may read it")
    try:
        network = Network(Rig.from_json(header["rig"]), NetworkConfig(**header["design"]))
        network.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise SvcapError(f"{path} is damaged: its tensors do not match its header") from None
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise SvcapError(f"{path} is damaged: it holds values that are not numbers")
    return network.eval().requires_grad_(False), header


def find_rig(name: str) -> Rig:
    """The preset rig of that name, or else the rig in the file at that path."""
    if name in PRESETS:
        return PRESETS[name]()
    if not Path(name).is_file():
        raise SvcapError(f"{name} is neither a rig file nor one of {', '.join(PRESETS)}")
    from svcap.multiplex.rig_file import read_rig_file  # here, so that training on a preset does not need pydantic

    return read_rig_file(Path(name))


def find_network(rig_name: str | None, weights: Path | None) -> tuple[Network, dict]:
    """Load the network and header that `--rig` and `--weights` select. Either is enough; the default is the cube's."""
    rig = find_rig(rig_name or "cube")
    if weights is None:
        preset = next((name for name in PRESETS if not rig_differences(rig, find_rig(name))), None)
        if preset is None:
            raise SvcapError(f"no weights are shipped for {rig_name}; make them with `svcap multiplex train`")
        weights = shipped().with_name(f"multiplex-{preset}.safetensors")
    network, header = read_network(weights)
    if rig_name and (different := rig_differences(rig, network.rig)):
        raise SvcapError(f"{weights} was trained for another rig than {rig_name}: they differ in {different}")
    return network, header


def rig_differences(a: Rig, b: Rig) -> str:
    """The names of the fields in which two rigs differ, ignoring the name and the camera's lens and roll."""
    ours, theirs = asdict(replace(a, name=b.name, camera=replace(b.camera, position=a.camera.position))), asdict(b)
    return ", ".join(name for name in ours if ours[name] != theirs[name])
