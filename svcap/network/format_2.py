"""The migration of an architecture from format 2 of weights and runs."""

from typing import Any


def architecture(fields: dict[str, Any]) -> dict[str, Any]:
    """The `architecture` of a format-2 header, as format 3 holds it.

    In format 2 the relief network shared the detail network's tables, and the finish's constants were stored.
    """
    tables = dict(fields["tables"])
    tables |= {name.replace("detail", "relief"): rows for name, rows in tables.items() if name.startswith("detail")}
    return {name: value for name, value in fields.items() if name not in ("finish", "checker")} | {"tables": tables}
