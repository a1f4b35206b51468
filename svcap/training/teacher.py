"""A pretrained ResNet-18, whose features the structure network's encoder learns to predict.

What ImageNet knows of tiles, grooves and studs as shapes then needs no long training, and no download by users.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save
from torch import Tensor, nn

from svcap.errors import SvcapError
from svcap.files import write_atomically
from svcap.training.pretrained import read_pretrained, standardised

WIDTHS = (64, 128, 256)  # at strides 4, 8 and 16


class _Block(nn.Module):
    """The attributes have torchvision's names, as the files do."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*projection if stride > 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        return (self.downsample(x) + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


class Teacher(nn.Module):
    """The first three stages, frozen. Its weights are random until loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, WIDTHS[0], 7, 2, 3, bias=False), nn.BatchNorm2d(WIDTHS[0])
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(a, b), _Block(b, b)) for a, b in zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False)
        )
        self.eval().requires_grad_(False)

    def load(self, source: Path | str) -> dict[str, Tensor]:
        """From a file, or by name from Hugging Face. Returns the tensors, in float16."""
        names = [name for name in self.state_dict() if not name.endswith("num_batches_tracked")]
        tensors = {
            name: tensor.half() for name, tensor in read_pretrained(source, names, "a ResNet-18", "--teacher").items()
        }
        try:
            self.load_state_dict(tensors, strict=False)
        except RuntimeError:
            raise SvcapError(f"{source} does not hold the weights of a ResNet-18") from None
        return tensors

    def keep(self, source: Path | str, copy: Path) -> None:
        """Load, and write the 5 MB that are used as a file which `load` reads."""
        write_atomically(copy, save(self.load(source)))

    def forward(self, encoded: Tensor) -> list[Tensor]:
        """Of an sRGB image."""
        x = standardised(encoded).contiguous(memory_format=torch.channels_last)
        features = [F.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)]
        for layer in (self.layer1, self.layer2, self.layer3):
            features.append(layer(features[-1]))
        return features[1:]


class Pupil(nn.Module):
    """1×1 heads, from an encoder's features to the teacher's. They start at zero, and are not kept with the model."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.head = nn.ModuleList(nn.Conv2d(ours, theirs, 1) for ours, theirs in zip(widths, WIDTHS, strict=True))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self.mean, self.deviation = nn.Buffer(torch.zeros(sum(WIDTHS), 1, 1)), nn.Buffer(torch.ones(sum(WIDTHS), 1, 1))

    def calibrate(self, taught: list[Tensor]) -> None:
        """Measure the teacher's channels, so that all count alike."""
        deviations, means = zip(*(torch.std_mean(features, (0, 2, 3)) for features in taught), strict=True)
        self.mean.copy_(torch.cat(means).view_as(self.mean))
        self.deviation.copy_(torch.cat([each + 0.2 * each.mean() for each in deviations]).view_as(self.mean))

    def loss(self, encoded: list[Tensor], taught: list[Tensor]) -> Tensor:
        stages = zip(self.head, encoded, taught, self.mean.split(WIDTHS), self.deviation.split(WIDTHS), strict=True)
        errors = [
            (head(ours) - (theirs - mean) / deviation).square().mean() for head, ours, theirs, mean, deviation in stages
        ]
        return torch.stack(errors).mean()
