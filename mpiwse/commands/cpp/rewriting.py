"""The changes to a kernel on its way through the compiler: the card's integers, one thread, and each block's price."""

import re
from pathlib import Path

from mpiwse.commands.errors import ProgramError

# With the flag 3, what follows is from a system header.
_LINE_MARKER = re.compile(r'^(# \d+ "(.*)"[ \d]*)$', re.MULTILINE)
_TOKEN = re.compile(
    r"""R"(?P<end>[^(\s]*)\(.*?\)(?P=end)"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
    r"|(?P<type>\b(?:(?:unsigned|signed|long|int|double|const|volatile)\b\s*)+)"
    r"|(?P<number>\b(?:0[xX][\da-fA-F']+|0[bB][01']+|\d[\d']*)(?:[uU][lL]|[lL][uU]?)\b)|[\d.][\w.']*|\w+",
    re.DOTALL,
)
_OF_INT = {
    "labs": "abs",
    **{f"__builtin_{name}l": f"__builtin_{name}" for name in ("clz", "ctz", "clrsb", "ffs", "parity", "popcount")},
    **{f"{sign}int_fast{bits}_t": f"{sign}int32_t" for sign in ("", "u") for bits in (8, 16, 32)},
}
_ON_THREAD = re.compile(r"\bMPIWSE_ON_(UNPACK|MATH|PACK)\b(.*?)\bMPIWSE_ON_ALL\b", re.DOTALL)
_ASSIGNED = re.compile(r"(?<![\w.>*])(\w+)\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)|(?:\+\+|--)(\w+)\b(?!\[|->)")
_DECLARED = re.compile(r"\b(?!else\b|do\b)\w+[\s*&]+(\w+)\s*[=;{]")
_HOOK = "__sanitizer_cov_trace_pc"
_INSTRUCTION = re.compile(r"\s+[a-z]")
# The runtime has a function that spends each of these.
_PRICES = (256, 32, *range(16, 0, -1))


def with_card_integers(preprocessed: str, own_headers: Path) -> str:
    """On the card a `long` has 32 bits, so `x * 2654435761UL` wraps there. This makes the program's `long` an `int`."""
    first, *parts = _LINE_MARKER.split(preprocessed)
    pieces = [first]
    for marker, file, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        is_programs = "3" not in marker.rpartition('"')[2].split() and not file.startswith(str(own_headers))
        pieces += marker, _TOKEN.sub(_narrowed, text) if is_programs else text
    return "".join(pieces)


def _narrowed(token: re.Match[str]) -> str:
    if token["number"]:
        return re.sub("[lL]", "", token[0]) + " "
    words = (token["type"] or "").split()
    if words.count("long") == 1 and "double" not in words:
        return token[0].replace("long", "    " if "int" in words else "int ")
    return _OF_INT.get(token[0], token[0])


def with_one_thread(preprocessed: str, source: Path) -> str:
    """Each of compute's threads has its own variables on the card. Here they share them, so only one may change any."""
    owners: dict[str, str] = {}
    for thread, code in _ON_THREAD.findall(preprocessed):
        for name in sorted({"".join(found) for found in _ASSIGNED.findall(code)} - set(_DECLARED.findall(code))):
            if owners.setdefault(name, thread) != thread:
                raise ProgramError(
                    f"{source}: {owners[name]}() and {thread}() each give `{name}` a value of their own. "
                    "Code that tells compute's three threads apart is not emulated, since compute runs once."
                )
    return re.sub(r"\bMPIWSE_ON_[A-Z]+ ?", "", preprocessed)


def with_prices(assembly: str, instruction_cycles: float) -> str:
    """The compiler has put a call in each block. Each now spends the cycles of the instructions up to the next."""
    lines = re.sub(r"\.section\s+\.init_array.*", '.section mpiwse_init, "aw"', assembly).split("\n")
    instructions = 0
    for index in reversed(range(len(lines))):
        line = lines[index]
        if ".cfi_startproc" in line or ".cfi_endproc" in line:
            instructions = 0
        elif _INSTRUCTION.match(line) and _HOOK not in line:
            instructions += 1
        elif _INSTRUCTION.match(line):
            prices = _in_prices(max(round(instructions * instruction_cycles), 1))
            lines[index] = "\n".join(line.replace(_HOOK, f"mpiwse_spend_{price}") for price in prices)
            instructions = 0
    return "\n".join(lines)


def _in_prices(cycles: int) -> list[int]:
    prices = []
    for price in _PRICES:
        prices += [price] * (cycles // price)
        cycles %= price
    return prices
