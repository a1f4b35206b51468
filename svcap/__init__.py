"""Material maps from one flash photo: `svcap.infer(photo).save(folder)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from svcap.errors import SvcapError

if TYPE_CHECKING:
    from svcap.editing.edit import edit
    from svcap.estimation.infer import infer
    from svcap.material.material import Material

__all__ = ["Material", "SvcapError", "edit", "infer"]
_HOMES = {"edit": "svcap.editing.edit", "infer": "svcap.estimation.infer", "Material": "svcap.material.material"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'svcap' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
