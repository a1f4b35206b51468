"""Loading and input normalisation for frozen ImageNet networks. Only training uses them."""

from collections.abc import Iterable
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from svcap.errors import SvcapError
from svcap.rendering.tensors import constant

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def standardised(srgb: Tensor) -> Tensor:
    """Normalise an sRGB image by ImageNet's mean and standard deviation."""
    mean, deviation = (constant(values, srgb).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_DEVIATION))
    return (srgb - mean) / deviation


def read_pretrained(source: Path | str, names: Iterable[str], network: str, option: str) -> dict[str, Tensor]:
    """Read the named tensors from a safetensors file, or from a Hugging Face repository if `source` is a string.

    `network` and `option` name the network and its command-line option in error messages.
    """
    if isinstance(source, str):
        from huggingface_hub import hf_hub_download

        try:
            source = Path(hf_hub_download(source, "model.safetensors"))
        except (OSError, ValueError):
            raise SvcapError(f"cannot download {source}; give its model.safetensors with {option}") from None
    try:
        with safe_open(source, "pt") as file:
            return {name: file.get_tensor(name) for name in names}
    except SafetensorError:
        raise SvcapError(f"{source} does not hold the weights of {network}") from None
