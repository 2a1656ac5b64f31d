"""Looks at the files that a kernel includes, before it is compiled."""

import codecs
import re
from pathlib import Path

from mpiwse.commands.errors import ProgramError

# The headers of Komorebi and of tt-metal. What is emulated of them is in ours, which every kernel gets.
_THEIRS = re.compile(
    r"(komorebi|api|compute_kernel_api|debug|hostdevcommon|accessor|internal|tt-metalium)/[\w/]+\.h(pp)?"
    r"|(dataflow_api|compute_kernel_api|risc_common)\.h"
)
_REFUSED = {
    r"overlay": "Overlays",
    r"x280": "X280 threads",
    r"chain": "Chains",
    r"links/|km_(link|far|relay|transport)": "Several cards",
}
_CONDITIONAL = re.compile(r"\s*#\s*(ifdef|ifndef|if|elif|else|endif)\b(.*)")
_THREAD = r"TRISC_(UNPACK|MATH|PACK)\b"


def empty_headers(make_rule: str, source: Path, own: Path) -> set[str]:
    """Those of Komorebi's and tt-metal's among what the compiler lists. One that it has found has an absolute path."""
    names = {re.sub(r"\\([ #])|(\$)\$", r"\1\2", name) for name in re.findall(r"(?:\\[ #]|\S)+", make_rule)}
    for path in sorted(map(Path, names)):
        if path.is_absolute() and path.is_file() and not path.is_relative_to(own):
            require_readable(path)
    theirs = {name for name in names if _THEIRS.fullmatch(name)}
    for pattern, feature in _REFUSED.items():
        for name in sorted(theirs):
            if name.startswith("komorebi/") and re.search(pattern, name):
                raise ProgramError(f"{feature} are not emulated, and {source} includes {name}.")
    return theirs


def require_readable(path: Path) -> None:
    """Compute's three threads are one here, so code for some of them must not shut out code for the others."""
    raw = path.read_bytes()
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ProgramError(f"{path} is saved as UTF-16, which compilers cannot read. Save it as UTF-8.")
    for_a_thread = []
    for number, line in enumerate(raw.decode(errors="replace").splitlines() if b"TRISC_" in raw else (), 1):
        if not (found := _CONDITIONAL.match(line)):
            continue
        word, condition = found.groups()
        names_one = bool(re.search(_THREAD, condition))
        if word.startswith("if"):
            for_a_thread.append(names_one)
        elif word == "endif":
            del for_a_thread[-1:]
            continue
        is_negated = (word == "ifndef" and names_one) or re.search(rf"!\W*(defined\W*)?{_THREAD}", condition)
        if is_negated or (word.startswith("el") and (names_one or any(for_a_thread[-1:]))):
            raise ProgramError(
                f"{path}:{number}: compute runs once here, with the code of all its three threads, so `#{word}` would "
                "leave some out. Give each thread an #ifdef of its own, or use UNPACK(), MATH() and PACK()."
            )
