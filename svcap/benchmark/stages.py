"""Measuring within one process. Each function gives figures by names that say their units."""

import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from svcap.benchmark.inputs import CAMERA, synthetic_photo, write_photo
from svcap.benchmark.process import peak_memory
from svcap.errors import error_prefix
from svcap.estimation.infer import Estimator
from svcap.images.arrays import encode_image
from svcap.network.architecture import PAPER
from svcap.network.models import GuidedModel, build
from svcap.photo.capture import Capture
from svcap.photo.decoding.read import read_photo
from svcap.photo.framing.prepare import Framing, photo_previews, prepare
from svcap.previews import make_previews
from svcap.training.config import Config
from svcap.training.guided import GuidedTraining

LATENCY_REPEATS = 9


class Stopwatch:
    """A `Progress` that adds up the time spent under each status."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.status, self.since = device, "", 0.0
        self.seconds: dict[str, float] = defaultdict(float)

    def __call__(self, status: str, done: float = 0) -> None:
        torch.get_device_module(self.device).synchronize()
        now = time.perf_counter()
        if self.status:
            self.seconds[self.status] += now - self.since
        self.status, self.since = status, now


def _seconds(work: Callable[[], object], device: torch.device, repeats: int = 1) -> float:
    """The median."""
    watch = Stopwatch(device)
    for repeat in range(repeats):
        watch(str(repeat))
        work()
    watch("")
    return statistics.median(watch.seconds.values())


def inference(estimator: Estimator, path: Path | None, width: int) -> dict[str, float]:
    """One photo, from its file to its folder. Starting Python and importing are not counted."""
    watch = Stopwatch(estimator.device)
    with tempfile.TemporaryDirectory() as scratch:
        if path is None:
            path = Path(scratch, "photo.jpg")
            write_photo(path, width)
        with error_prefix(path):
            watch("reading")
            photo = read_photo(path)
            watch("cropping")
            capture = prepare(photo, Framing()).capture
        material = estimator(capture, watch)
        watch("previews")
        previews = make_previews(material, capture) | photo_previews(photo, capture)
        watch("writing")
        material.save(Path(scratch, "maps"), previews=previews)
        watch("")
    figures = {f"{stage}, s": seconds for stage, seconds in watch.seconds.items()}
    figures = {"megapixels": np.prod(material.shape) / 1e6, **figures, "in all, s": sum(figures.values())}
    figures["peak memory, GB"] = peak_memory() / 1e9
    if estimator.device.type == "cuda":
        figures["peak GPU memory, GB"] = torch.cuda.max_memory_allocated() / 1e9
    figures["pixels to maps once warm, s"] = _seconds(lambda: estimator(capture), estimator.device)
    return figures


class OperationCounter(TorchDispatchMode):
    """Counts this thread's tensor operations that are not views. On a GPU, each is about one kernel launch."""

    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not function.is_view
        return function(*args, **kwargs or {})


def latency(weights: Path | None, device: str, backend: str) -> dict[str, float]:
    """`svcap.infer` on a photo of 256², the paper's size: its operations with loading the model, and its warm time."""
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "photo.jpg")).write_bytes(encode_image(synthetic_photo(256, 256), ".jpg"))
        capture = prepare(read_photo(path), Framing()).capture
    with OperationCounter() as counter:
        (estimator := Estimator(weights, device, backend))(capture)
    seconds = _seconds(lambda: estimator(capture), estimator.device, LATENCY_REPEATS)
    return {"tensor operations, with loading the model": counter.count, "pixels to maps once warm, s": seconds}


@torch.no_grad()
def against_the_paper(estimator: Estimator) -> dict[str, float]:
    """All of this model's steps, against one eager pass of the paper's network alone."""
    pixels, device = (synthetic_photo(1024, 1024) / np.float32(255)) ** 2.2, estimator.device
    capture, paper = Capture(pixels, np.zeros(pixels.shape, np.uint8), CAMERA), build(PAPER).to(device)
    ours = _seconds(lambda: estimator(capture), device, 5)
    theirs = _seconds(lambda: paper.run("paper", torch.rand(1, 3, 1024, 1024, device=device)), device, 3)
    return {"this model, s": ours, "the paper's network, s": theirs, "times faster": theirs / ours}


def training_speed(device: torch.device, bfloat16: bool | None, compiled: bool = False) -> dict[str, float]:
    """The `small` preset without a teacher, once its materials are in memory, over one round of photos."""
    config = Config(bfloat16=bfloat16)
    model = build(config.architecture).to(device)
    assert isinstance(model, GuidedModel)
    task = GuidedTraining(model, config, [], pool=4)
    if compiled:
        task.compile()

    def step(number: int) -> None:
        task.update(task.gradients(number, 0)[1], config.learning_rate)

    step(0)
    making = _seconds(lambda: task.photos(1), device, 7)
    learning = _seconds(lambda: step(0), device, 7)
    seconds = learning + making / config.echoes
    return {"samples a second": config.batch / seconds, "share of the time that makes photos": 1 - learning / seconds}
