"""The settings that determine a training run, and the named presets."""

import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch

from svcap.errors import SvcapError
from svcap.network.architecture import PAPER, Architecture

PAPER_EPOCH = 96_294  # samples


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings common to every kind of run."""

    seed: int = 0
    batch: int = 16  # over all processes
    echoes: int = 4  # data echoing: how many times each photo or lumitexel is used
    learning_rate: float = 1.5e-3
    bfloat16: bool | None = None  # for every network, and Muon; by default, on a GPU only
    # The schedule's length: in steps if they are set, and otherwise in time.
    steps: int | None = None
    minutes: float = 60

    def precision(self, device: torch.device) -> torch.dtype | None:
        """The dtype to autocast to, or None for float32, as `svcap.network.precision` takes it."""
        return torch.bfloat16 if (device.type == "cuda" if self.bfloat16 is None else self.bfloat16) else None

    def to_json(self, folder: Path) -> dict[str, Any]:
        """The settings as JSON, for storing in the run's `folder`."""
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """The settings for training a model that turns one photo into maps."""

    preset: str = "small"
    architecture: Architecture = field(default_factory=Architecture)
    data: tuple[Path, ...] = ()
    procedural_share: float = 0.4  # the fraction of textures that are procedural, when there is data
    crop: int = 64  # pixels: the side of the crops that the networks after the coarse one train on
    teacher: str | None = None  # the name of the distillation teacher; the run keeps a copy of its weights
    # For the paper's model.
    global_discriminator: bool = True
    local_discriminator: bool = True
    vgg: Path | None = None  # a safetensors file, in place of the download

    def to_json(self, folder: Path) -> dict[str, Any]:
        """The settings as JSON, with paths relative to `folder`, so a run can move with its data and names no user."""

        def relative(path: Path) -> str:
            path, start = path.resolve(), folder.resolve()
            return Path(os.path.relpath(path, start)).as_posix() if path.drive == start.drive else path.name

        return asdict(self) | {"data": [*map(relative, self.data)], "vgg": self.vgg and relative(self.vgg)}

    @classmethod
    def from_json(cls, fields: dict[str, Any], folder: Path) -> Self:
        restored: dict[str, Any] = {
            "architecture": Architecture.from_json(fields["architecture"]),
            "data": tuple((folder / path).resolve() for path in fields["data"]),
            "vgg": fields["vgg"] and (folder / fields["vgg"]).resolve(),
        }
        return cls(**fields | restored)


PRESETS = {
    "small": Config(),
    "large": Config(preset="large", batch=128, learning_rate=2.2e-3, crop=128),
    "detail": Config(preset="detail", echoes=1, learning_rate=3e-3, crop=96, procedural_share=0.25),
    "paper": Config(
        preset="paper", architecture=PAPER, batch=12, echoes=1, learning_rate=2e-4, steps=90 * PAPER_EPOCH // 12
    ),
}

# Ablations. Each overrides one field: of the `Config` for the discriminators, and otherwise of the `Architecture`.
VARIANTS: dict[str, dict[str, Any]] = {
    "no-ha": {"ha_branch": False},
    "no-st": {"st_branch": False},
    "no-attention": {"attention": False},
    "single-decoder": {"single_decoder": True},
    "gated": {"gated": True},
    "no-fit": {"fit": False},
    "no-structure": {"structure": None},
    "no-global-discriminator": {"global_discriminator": False},
    "no-local-discriminator": {"local_discriminator": False},
}


def configure(preset: str, variants: list[str]) -> Config:
    """The config of a named preset, with the named variants applied."""
    if preset not in PRESETS:
        raise SvcapError(f"there is no preset '{preset}'; choose from {', '.join(PRESETS)}")
    config = PRESETS[preset]
    for name in variants:
        if name not in VARIANTS:
            raise SvcapError(f"there is no variant '{name}'; choose from {', '.join(VARIANTS)}")
        of_config = name.endswith("discriminator")
        if (of_config and preset != "paper") or (name in ("no-fit", "no-structure") and preset == "paper"):
            raise SvcapError(f"the variant '{name}' does not apply to the preset '{preset}'")
        change = VARIANTS[name] if of_config else {"architecture": replace(config.architecture, **VARIANTS[name])}
        config = replace(config, **change)
    if not (config.architecture.ha_branch or config.architecture.st_branch):
        raise SvcapError("'no-ha' and 'no-st' together leave no branch")
    return config
