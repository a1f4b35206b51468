"""The two-scale perceptual adversarial loss of Guo et al. 2021, Section 5.3."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.errors import SvcapError
from svcap.images.colour import linear_to_srgb
from svcap.network.layers import StandardConv, conv
from svcap.rendering.brdf import Maps
from svcap.training.pretrained import read_pretrained, standardised

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
VGG_STAGES = ((3, 64, 64), (64, 128, 128), (128, 256, 256, 256))  # up to its third pooling


class VggFeatures(nn.Module):
    """VGG-16 up to pool3, frozen: 256 features at an eighth of the size. Its weights are random until loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for widths in VGG_STAGES:
            for index in range(len(widths) - 1):
                self.features.extend([conv(widths[index], widths[index + 1]), nn.ReLU()])
            self.features.append(nn.MaxPool2d(2))
        self.requires_grad_(False)

    def load(self, path: Path | None) -> None:
        """Load weights from a safetensors file with torchvision's names or, without a path, from Hugging Face."""
        try:
            self.load_state_dict(read_pretrained(path or VGG_REPOSITORY, self.state_dict(), "VGG-16", "--vgg"))
        except RuntimeError:
            raise SvcapError(f"{path} does not hold the weights of VGG-16") from None

    def forward(self, image: Tensor) -> Tensor:
        return self.features(standardised(image))


class Discriminators(nn.ModuleDict):
    """The paper's global and local discriminators, D_G and D_L, for the diffuse map and for the normal map.

    Each is two convolutions on VGG features.
    """

    def __init__(self, scales: list[str]) -> None:
        names = [f"{scale}_{name}" for scale in scales for name in ("diffuse", "normal")]
        super().__init__({name: nn.Sequential(StandardConv(256, 64), conv(64, 1)) for name in names})

    def features(self, vgg_features: VggFeatures, maps: Maps, highlight: Tensor) -> dict[str, Tensor]:
        """The VGG features that each discriminator takes. Local ones see only what the `highlight` mask covers."""
        images = {"diffuse": linear_to_srgb(maps.diffuse), "normal": maps.normal / 2 + 0.5}
        masks = {"global": torch.ones_like(highlight), "local": highlight}
        return {key: vgg_features(masks[key.split("_")[0]] * images[key.split("_")[1]]) for key in self}

    def generator_loss(self, fake: dict[str, Tensor]) -> Tensor:
        """The generator's adversarial loss, Eq. 10, summed over the maps. log(1 − D) is −softplus of the logit."""
        return -torch.stack([F.softplus(discriminator(fake[key])).mean() for key, discriminator in self.items()]).sum()

    def discriminator_loss(self, real: dict[str, Tensor], fake: dict[str, Tensor]) -> Tensor:
        """The discriminators' own loss, −log D(real) − log(1 − D(fake)), summed over them."""
        terms = [F.softplus(-net(real[key])) + F.softplus(net(fake[key].detach())) for key, net in self.items()]
        return torch.stack(terms).mean() * len(terms)
