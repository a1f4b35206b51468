"""Run by torchrun, this file is also the program of each process."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from svcap.multiplex.decoders import NetworkConfig
from svcap.multiplex.rig import cube
from svcap.multiplex.train import PatternConfig, PatternTraining
from svcap.network.architecture import PAPER, Architecture, Streams
from svcap.network.models import build
from svcap.training import loop, parallel
from svcap.training.adversary import VggFeatures
from svcap.training.config import Config
from svcap.training.guided import GuidedTraining
from svcap.training.paper import PaperTraining
from svcap.training.run import Run

NARROW = Streams(8, (8,) * 9, (8, 8))


def gradients(folder):
    """Of each kind of photo training, the paper's with its discriminators."""
    found = {}
    for kind, architecture in (
        (GuidedTraining, Architecture(coarse=NARROW, structure=NARROW)),
        (PaperTraining, replace(PAPER, coarse=NARROW, size=32)),
    ):
        torch.manual_seed(0)
        model = build(architecture)
        for name, parameter in model.named_parameters():
            if "head." in name:  # from zero, they would pass nothing back
                torch.nn.init.normal_(parameter, std=0.01)
        task = kind(model, Config(architecture=architecture, batch=4, crop=32, vgg=folder / "vgg"), [], pool=2)
        found |= {f"{kind.__name__}.{name}": flat for name, flat in task.gradients(0, 0.9)[1].items()}
    return found


def test_two_processes_give_the_update_of_one_with_the_doubled_batch(tmp_path):
    save_file(VggFeatures().state_dict(), tmp_path / "vgg")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, "--nproc-per-node=2", __file__, tmp_path], check=True, timeout=300)
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in range(2))
    for name, alone in gradients(tmp_path).items():
        assert torch.equal(first[name], second[name])
        assert (first[name] - alone).norm() < 0.01 * alone.norm()
    # Light patterns: each process has its own lumitexels, and both end with the weights that were saved.
    assert not torch.equal(first["lumitexels"], second["lumitexels"])
    assert torch.equal(second["patterns"], load_file(tmp_path / "run/weights.safetensors")["encoder.signed"])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    recipe = PatternConfig(
        rig=cube().coarsened(8).to_json(), design=NetworkConfig(2, 16, 1, 1), batch=8, echoes=2, steps=3
    )
    task = PatternTraining(recipe, torch.device("cpu"))
    list(loop.train(Run(folder / "run"), task))
    own = {"patterns": task.patterns.detach(), "lumitexels": task.new_examples(0).normal}
    save_file(gradients(folder) | own, folder / f"{parallel.RANK}.safetensors")
