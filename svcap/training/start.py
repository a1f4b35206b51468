"""Builds the model and the task that a config describes."""

from pathlib import Path

import torch

from svcap.errors import SvcapError
from svcap.network.device import tune_cpu
from svcap.network.growth import Inherited, initialise_from
from svcap.network.models import GuidedModel, build
from svcap.training import parallel
from svcap.training.config import Config
from svcap.training.datasets import Source
from svcap.training.detail import DetailTraining
from svcap.training.guided import GuidedTraining
from svcap.training.paper import PaperTraining
from svcap.training.photo_task import PhotoTask
from svcap.training.run import Run
from svcap.training.teacher import Teacher


def start(
    run: Run,
    config: Config,
    device: torch.device,
    sources: list[Source],
    init: Path | None = None,
    teacher: Path | str | None = None,
) -> tuple[PhotoTask, Inherited | None]:
    """Set up the device, the model and the task. Also returns what the model inherited from `init`, if that is given.

    `teacher` is the file or repository that a new run copies its teacher from. A resumed run loads its own copy.
    """
    if config.teacher and not config.architecture.structure:
        raise SvcapError("a teacher teaches the structure network, which this model lacks")
    if config.preset == "detail" and (config.teacher or not (init or run.checkpoint.exists())):
        raise SvcapError("the detail preset trains only one of a model's networks; give it --init, and no --teacher")
    device = parallel.join(device)
    tune_cpu()
    torch.backends.cudnn.benchmark = True  # shapes are fixed
    if device.type == "cuda":
        torch.backends.cuda.preferred_linalg_library("cusolver")  # a CUDA graph cannot hold MAGMA's calls
    torch.manual_seed(config.seed)
    model = build(config.architecture)
    inherited = initialise_from(model, init) if init else None
    model.to(device)
    task: PhotoTask
    if isinstance(model, GuidedModel) and config.preset == "detail":
        task = DetailTraining(model, config, sources)
    elif isinstance(model, GuidedModel):
        frozen = Teacher() if config.teacher else None
        if frozen and teacher and parallel.RANK == 0:
            frozen.load_and_copy(teacher, run.teacher)
        elif frozen:
            frozen.load(teacher or run.teacher)
        task = GuidedTraining(model, config, sources, frozen)
    else:
        task = PaperTraining(model, config, sources)
    task.inherited_samples = inherited.samples if inherited else 0
    return task, inherited
