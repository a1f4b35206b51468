"""JSON files that people type or edit, checked so that a message names the key or the line at fault."""

import difflib
import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from svcap.errors import SvcapError
from svcap.files import stays_inside

TYPO_SIMILARITY = 0.75  # the `difflib` ratio from which an unknown key is taken for a misspelt one


def _check_inside(name: str) -> str:
    if not stays_inside(name):
        raise ValueError(f"{name} is outside the folder")
    return name


def _check_format(format_number: int) -> int:
    if format_number != 1:
        raise ValueError(f"{format_number} is not 1; a newer svcap may read it")
    return format_number


FileName = Annotated[str, AfterValidator(_check_inside)]
Format1 = Annotated[int, AfterValidator(_check_format)]


class Document(BaseModel):
    """A validated JSON object. Unknown keys are allowed, unless one looks like a misspelling of an absent field."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="after")
    def _reject_typos(self) -> Self:
        absent = [key for key in type(self).model_fields if key not in self.model_fields_set]
        for key in self.model_extra or ():
            normalised = key.strip().lower()
            completions = [known for known in absent if known.startswith(f"{normalised}_")]
            if meant := completions or difflib.get_close_matches(normalised, absent, cutoff=TYPO_SIMILARITY):
                raise ValueError(f"'{key}' is not a key; is it '{meant[0]}'?")
        return self

    @classmethod
    def read(cls, path: Path, problem: str) -> Self:
        """Read and validate a JSON file. In an error, `problem` follows the file's name, as in "is not a rig"."""
        data = path.read_bytes()
        try:
            return cls.model_validate_json(data.decode(json.detect_encoding(data), "replace"))
        except ValidationError as error:
            raise SvcapError(f"{path} {problem}: {_describe_first_error(error)}") from None


def _describe_first_error(error: ValidationError) -> str:
    fault = error.errors()[0]
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    if fault["type"] == "missing":
        return f"it has no '{where}'"
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Invalid JSON: ")
    message = message if message.startswith("EOF") else message[0].lower() + message[1:]
    return f"{where}: {message}" if where else message
