from dataclasses import replace

import pytest
import torch
from support import TINY, TINY_PAPER

from svcap.errors import SvcapError
from svcap.network import models
from svcap.network.growth import initialise_from
from svcap.network.signals import TABLES, Signal
from svcap.network.weights import FORMAT, load_weights, read_tensors, save_weights, shipped, write_tensors
from svcap.training.config import PRESETS


@pytest.fixture
def saved(tmp_path):
    model = models.build(TINY)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    save_weights(tmp_path / "w.safetensors", model, samples=7)
    return model, tmp_path / "w.safetensors"


def test_round_trip(saved):
    loaded = load_weights(saved[1])
    assert loaded.architecture == TINY
    assert all(torch.equal(tensor, saved[0].state_dict()[name]) for name, tensor in loaded.state_dict().items())


def test_the_shipped_weights_suit_this_code_and_are_small():
    assert load_weights(shipped()).architecture.kind == "guided"
    assert shipped().stat().st_size < 16 * 2**20


def outputs(model):
    """Of every network, for inputs that depend only on their names."""
    architecture, found = model.architecture, {}
    for network, port in architecture.ports.items():
        values = {}
        for table, side in port.inputs.values():
            for name, channels, *_ in architecture.tables[table]:
                generator = torch.Generator().manual_seed(sum(name.encode()))
                values[name] = torch.randn(1, channels, side * 16 or 1, side * 16 or 1, generator=generator) / 4
        found |= {(network, name): value for name, value in models.run_network(model, network, values).items()}
    return found


def test_weights_are_run_by_their_own_scales(saved, monkeypatch):
    before = outputs(saved[0])
    for name, table in list(TABLES.items()):
        monkeypatch.setitem(TABLES, name, tuple(signal._replace(scale=7) for signal in table))
    assert all(torch.equal(value, before[name]) for name, value in outputs(load_weights(saved[1])).items())


def test_a_signal_that_this_code_does_not_compute_is_refused(saved, monkeypatch):
    monkeypatch.setitem(TABLES, "image", TABLES["image"][:-1])
    with pytest.raises(SvcapError, match="'grain'"):
        load_weights(saved[1])


def test_damage_is_refused(saved):
    path = saved[1]
    tensors, header = read_tensors(path)
    for changed, entries, cause in [
        ({}, {"format": FORMAT + 1}, "newer svcap"),
        ({}, {"architecture": {"wings": 2}}, "architecture"),
        ({"head.bias": torch.zeros(9)}, {}, "architecture"),
        ({"head.bias": torch.full((4,), torch.nan)}, {}, "not numbers"),
    ]:
        write_tensors(path, tensors | changed, header | entries)
        with pytest.raises(SvcapError, match=cause):
            load_weights(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(SvcapError, match="damaged"):
        load_weights(path)


def test_init_ignores_new_inputs_outputs_and_blocks_until_they_are_trained(saved):
    old, path = saved
    tables = {name: (Signal(f"new_{name}", 2), *reversed(table)) for name, table in TABLES.items()}
    new = models.build(replace(TINY, tables=tables, structure=replace(TINY.structure, depth=3)))
    assert initialise_from(new, path)[::2] == (7, [])
    before, after = outputs(old), outputs(new)
    assert all(torch.allclose(value, after[name], atol=1e-4) for name, value in before.items())
    assert not any(value.any() for (_, name), value in after.items() if name.startswith("new"))


def test_init_ignores_new_width_and_self_attention_until_they_are_trained(saved):
    old, path = saved
    structure = replace(TINY.structure, stem=12, fusion=(16, 12), self_attention=True)
    new = models.build(replace(TINY, structure=structure, relief_width=12, relief_blocks=TINY.relief_blocks + 1))
    _, share, untrained = initialise_from(new, path)
    assert untrained == []
    assert share == pytest.approx(sum(p.numel() for p in old.parameters()) / sum(p.numel() for p in new.parameters()))
    after = outputs(new)
    assert all(torch.allclose(value, after[name], atol=1e-4) for name, value in outputs(old).items())
    sum(value.sum() for value in after.values()).backward()
    assert new.relief.head.weight.grad[:, TINY.relief_width :].any()  # the new channels are alive
    assert new.structure.branches["st"].attend[-1].second.weight.grad.any()


def test_init_loads_a_network_whole_or_not_at_all(saved):
    other = models.build(replace(TINY, detail_width=4, coarse=replace(TINY.coarse, stream=(12,) * 9)))
    _, share, untrained = initialise_from(other, saved[1])
    assert untrained == ["detail", "two-stream"]
    assert torch.equal(other.relief.stem.weight, saved[0].relief.stem.weight)
    assert not any(p.any() for p in (other.head.weight, other.two_stream.decoders[0].head.weight))
    loaded = sum(p.numel() for network in (other.relief, other.structure) for p in network.parameters())
    assert share == pytest.approx(loaded / sum(p.numel() for p in other.parameters()))
    with pytest.raises(SvcapError, match="no network"):
        initialise_from(models.build(TINY_PAPER), saved[1])


@pytest.mark.parametrize("preset", ["small", "large"])
def test_the_presets_train_the_shipped_model(preset):
    assert PRESETS[preset].architecture == load_weights(shipped()).architecture
