"""Whether a file may be replaced: only if it is empty, or mpiwse wrote all that it holds."""

from collections.abc import Collection
from pathlib import Path

from mpiwse.common.errors import InputError
from mpiwse.store.listing import list_hdf5

_OWN_ATTRIBUTES = {"format", "format_version", "creator", "result", "checksum"}
_FIELD_ATTRIBUTES = {"wafer_axes", "wafer_origin", "unused"}


def reason_to_keep(path: Path, form: str, members: Collection[str]) -> str | None:
    """`members` are those that a file of this format has at its root."""
    if not path.exists() or not path.stat().st_size:
        return None
    advice = "Delete it, or choose another name"
    try:
        root = list_hdf5(path, str(path))
    except InputError:
        return f"it would replace a file that mpiwse did not write, or that is damaged. {advice}"
    if str(found := root.attributes.get("format")) != form:
        what = f"of the format {found}" if str(found).startswith("mpiwse-") else "that mpiwse did not write"
        return f"it would replace a file {what}. {advice}"
    added = [f"/{name}" for name in root.members if name not in members]
    added += [f"the attribute {name}" for name in root.attributes if name not in _OWN_ATTRIBUTES]
    if root.group != "/":
        added += [f"{root.group}{name}" for name in root.others]
        for name, dataset in root.datasets.items():
            theirs = dataset.attributes.keys() - _FIELD_ATTRIBUTES
            if "wafer_axes" not in dataset.attributes:
                added.append(f"{root.group}{name}")
            added += [f"the attribute {each} of {name}" for each in sorted(theirs)]
    return f"it would replace a file to which {added[0]} has been added. {advice}" if added else None
