import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from support import as_material, procedural

from svcap.benchmark.process import measured

WIDTH = 11648  # 102 megapixels at 4:3
LIMIT = 6_000_000  # kB
CUDA_BUILD = pytest.mark.xfail(
    torch.version.cuda is not None, strict=True, raises=AssertionError, reason="importing it maps 3.3 GB"
)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ulimit binds only on Linux")
@pytest.mark.parametrize(
    "limited", [pytest.param("-v", id="address_space", marks=CUDA_BUILD), pytest.param("-d", id="data")]
)
def test_what_infer_writes_every_command_reads_in_the_same_memory(tmp_path, limited):
    measured("svcap.benchmark.inputs", tmp_path, WIDTH)
    cv2.imwrite(str(tmp_path / "mask.png"), cv2.circle(np.zeros((300, 400), np.uint8), (90, 120), 6, 255, -1))
    # Every thread reserves memory that it does not use, so the limit is for two cores.
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    failures = {}
    for command in [
        f"infer {WIDTH}.jpg -o maps",
        "view maps --no-open",
        "relight maps --env panorama.hdr -o lit.png",
        "edit maps -o out --heal mask.png --metal mask.png --rotate 3 --colour 8a5a3c --roughness 0.1 --relief 1.5",
        "edit maps -o out --tileable",
        "export maps -o out --to gltf",
        "export maps -o out --to pbr",
        "export maps -o out --to unity --bits 16",
    ]:
        limit = f"ulimit {limited} {LIMIT}; taskset -c {cores}"
        script = f'rm -rf out; {limit} "$0" -m svcap.benchmark.process svcap {command}'
        done = subprocess.run(["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True)
        print(f"{command}: {done.stderr or f'{int(done.stdout.split()[-1]) / 1e9:.2f} GB'}")
        failures |= {command: done.stderr} if done.returncode else {}
    assert not failures


@pytest.mark.parametrize("command", ["export maps --to pbr", "edit maps --tileable --relief 2 --no-previews"])
def test_a_command_that_renders_nothing_does_not_load_torch(command, tmp_path):
    as_material(procedural("stone", 1, 64)).save(tmp_path / "maps")
    arguments = [sys.executable, "-X", "importtime", "-m", "svcap", *command.split(), "-o", "out"]
    imports = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert " numpy" in imports
    assert " torch" not in imports
