"""Feature distillation from a pretrained ResNet-18 into the structure network's encoder.

The encoder gains ImageNet's knowledge of shapes such as tiles, grooves and studs without long training, and users need
no download.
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
    """A ResNet basic block. Its attributes have torchvision's names, as the weights files do."""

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
    """The first three stages of a ResNet-18, frozen. Its weights are random until loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, WIDTHS[0], 7, 2, 3, bias=False), nn.BatchNorm2d(WIDTHS[0])
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(a, b), _Block(b, b)) for a, b in zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False)
        )
        self.eval().requires_grad_(False)

    def load(self, source: Path | str) -> dict[str, Tensor]:
        """Load weights from a file, or from the Hugging Face repository of that name. Returns them in float16."""
        names = [name for name in self.state_dict() if not name.endswith("num_batches_tracked")]
        tensors = {
            name: tensor.half() for name, tensor in read_pretrained(source, names, "a ResNet-18", "--teacher").items()
        }
        try:
            self.load_state_dict(tensors, strict=False)
        except RuntimeError:
            raise SvcapError(f"{source} does not hold the weights of a ResNet-18") from None
        return tensors

    def load_and_copy(self, source: Path | str, copy: Path) -> None:
        """Load weights, and save the 5 MB that are used to `copy`, which `load` can read."""
        write_atomically(copy, save(self.load(source)))

    def forward(self, srgb: Tensor) -> list[Tensor]:
        """The three stages' features for an sRGB image, (B, 3, H, W)."""
        x = standardised(srgb).contiguous(memory_format=torch.channels_last)
        features = [F.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)]
        for layer in (self.layer1, self.layer2, self.layer3):
            features.append(layer(features[-1]))
        return features[1:]


class DistillationHeads(nn.Module):
    """1×1 convolutions that predict the teacher's features from the student encoder's.

    They start at zero, and are saved in checkpoints but not in the model's weights.
    """

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.head = nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for inputs, outputs in zip(widths, WIDTHS, strict=True))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self.mean, self.deviation = nn.Buffer(torch.zeros(sum(WIDTHS), 1, 1)), nn.Buffer(torch.ones(sum(WIDTHS), 1, 1))

    def calibrate(self, teacher_features: list[Tensor]) -> None:
        """Measure the mean and deviation of each of the teacher's channels, so that the loss weights them alike."""
        deviations, means = zip(*(torch.std_mean(features, (0, 2, 3)) for features in teacher_features), strict=True)
        self.mean.copy_(torch.cat(means).view_as(self.mean))
        self.deviation.copy_(torch.cat([each + 0.2 * each.mean() for each in deviations]).view_as(self.mean))

    def loss(self, student_features: list[Tensor], teacher_features: list[Tensor]) -> Tensor:
        """Mean squared error in predicting the teacher's standardised features, averaged over the stages."""
        means, deviations = self.mean.split(WIDTHS), self.deviation.split(WIDTHS)
        stages = zip(self.head, student_features, teacher_features, means, deviations, strict=True)
        errors = [
            (head(student) - (teacher - mean) / deviation).square().mean()
            for head, student, teacher, mean, deviation in stages
        ]
        return torch.stack(errors).mean()
