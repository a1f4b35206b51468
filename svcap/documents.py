"""JSON files that people type or edit, checked so that a message names the key or the line at fault."""

import difflib
import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from svcap.errors import SvcapError
from svcap.files import is_inside

MISSPELT = 0.75  # of `difflib`'s likeness


def _inside(name: str) -> str:
    if not is_inside(name):
        raise ValueError(f"{name} is outside the folder")
    return name


def _readable(format_number: int) -> int:
    if format_number != 1:
        raise ValueError(f"{format_number} is not 1; a newer svcap may read it")
    return format_number


FileName = Annotated[str, AfterValidator(_inside)]
Format1 = Annotated[int, AfterValidator(_readable)]


class Document(BaseModel):
    """An object in such a file. It may have keys of the user's own, unless one is much like a key that it lacks."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="after")
    def _spelt_right(self) -> Self:
        absent = [key for key in type(self).model_fields if key not in self.model_fields_set]
        for key in self.model_extra or ():
            plain = key.strip().lower()
            begun = [known for known in absent if known.startswith(f"{plain}_")]
            if meant := begun or difflib.get_close_matches(plain, absent, cutoff=MISSPELT):
                raise ValueError(f"'{key}' is not a key; is it '{meant[0]}'?")
        return self

    @classmethod
    def read(cls, path: Path, problem: str) -> Self:
        """`problem` goes between the file's name and the fault: "is not a rig"."""
        data = path.read_bytes()
        try:
            return cls.model_validate_json(data.decode(json.detect_encoding(data), "replace"))
        except ValidationError as error:
            raise SvcapError(f"{path} {problem}: {_first_fault(error)}") from None


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    if fault["type"] == "missing":
        return f"it has no '{where}'"
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Invalid JSON: ")
    message = message if message.startswith("EOF") else message[0].lower() + message[1:]
    return f"{where}: {message}" if where else message
