"""Builds C++ kernels and their runtime with this computer's compiler, and caches what it makes."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import xxhash

from mpiwse.commands.cpp.headers import empty_headers, require_readable
from mpiwse.commands.cpp.rewriting import with_card_integers, with_one_thread, with_prices
from mpiwse.commands.errors import ProgramError
from mpiwse.common.cache import cache_root, read_cached, write_cached

INCLUDE = Path(__file__).parent / "include"
_RUNTIME = Path(__file__).parent / "runtime"
_INSTALL = "`apt install g++`, `dnf install gcc-c++`, `conda install -c conda-forge cxx-compiler` or `module load gcc`"
_OLDEST_GCC = 8
_COMMON = ("-std=gnu++2a", "-ffp-contract=off", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-w", f"-I{INCLUDE}")
_KERNEL = (
    *("-O2", "-fPIC", "-fno-plt", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"),
    # As on the card's RISC-V.
    *("-funsigned-char", "-fno-tree-vectorize"),
    # So that each block pays for itself, and a fault has its line.
    *("-fsanitize-coverage=trace-pc", "-fno-optimize-sibling-calls", "-fasynchronous-unwind-tables"),
    *("-fsanitize=integer-divide-by-zero,bounds,return", "-fno-sanitize-recover=all"),
    # binutils 2.40 takes one file for another in version 5.
    "-gdwarf-4",
    *("-fstack-clash-protection", "-fstack-protector-strong"),
)
# A pointer may be cast to a word, every block gets its call, two lines that do the same stay apart, and the three
# kernels share no inline variable.
_FOR_GCC = ("-fpermissive", "-fno-crossjumping", "-fno-tree-tail-merge", "-fno-gnu-unique")
_FOR_CLANG = (
    *("-fms-extensions", "-fsanitize-coverage=no-prune"),
    *("-mllvm", "-enable-tail-merge=false", "-mllvm", "-simplifycfg-sink-common=false"),
)
_WRAPPED = ("memcpy", "memmove", "memset", "rand", "srand", "exit", "__assert_fail", "__stack_chk_fail")
_LINK_KERNEL = ("-shared", "-Wl,-z,now,-z,relro,-Bsymbolic", *(f"-Wl,--wrap={name}" for name in _WRAPPED))
_MOST_MESSAGE_LINES = 60


class Compiler(NamedTuple):
    command: tuple[str, ...]
    # Its predefined macros, which give its version and its target.
    macros: str

    def version_of(self, family: str) -> int:
        found = re.search(rf"#define {family} (\d+)", self.macros)
        return int(found[1]) if found else 0


class Source(NamedTuple):
    role: str
    path: Path
    compile_args: Sequence[int]


class Binaries(NamedTuple):
    runtime: bytes
    # A library for each role that has a source.
    kernels: dict[str, bytes]


class _Failed(Exception):
    """With the compiler's message."""


def find_compiler() -> Compiler:
    """That of $CXX, or else the first of g++, c++ and clang++."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name, *options in [chosen] if chosen else [["g++"], ["c++"], ["clang++"]]:
        if path := shutil.which(name):
            return _identified((path, *options))
    lack = f"CXX names {chosen[0]!r}, which is not on the PATH" if chosen else "none is on the PATH"
    raise ProgramError(f"C++ kernels need a C++ compiler, and {lack}. Get one with {_INSTALL}.")


@cache
def _identified(command: tuple[str, ...]) -> Compiler:
    try:
        compiler = Compiler(command, _run(command, "-dM", "-E", "-x", "c++", "-"))
    except _Failed as error:
        raise ProgramError(f"{command[0]} cannot compile C++: {error}\nGet a compiler with {_INSTALL}.") from None
    if not compiler.version_of("__clang_major__") and compiler.version_of("__GNUC__") < _OLDEST_GCC:
        raise ProgramError(f"C++ kernels need Clang, or GCC {_OLDEST_GCC} or later. Get one with {_INSTALL}.")
    return compiler


def build(sources: Sequence[Source], defines: Mapping[str, str], instruction_cycles: float) -> Binaries:
    compiler = find_compiler()
    with ThreadPoolExecutor() as pool:
        runtime = pool.submit(_runtime, compiler)
        kernels = [pool.submit(_kernel, compiler, source, defines, instruction_cycles) for source in sources]
    libraries = {}
    for source, library in zip(sources, kernels, strict=True):
        try:
            libraries[source.role] = library.result()
        except _Failed as error:
            # Only the first, since a fault in a shared header would come three times.
            raise ProgramError(f"the {source.role} kernel does not compile:\n{_shortened(str(error))}") from None
    return Binaries(runtime.result(), libraries)


def _shortened(message: str) -> str:
    lines = [line for line in message.splitlines() if not re.match(r"(In file included|\s+) from <stdin>", line)]
    if len(lines) > _MOST_MESSAGE_LINES:
        lines[_MOST_MESSAGE_LINES:] = [f"... and {len(lines) - _MOST_MESSAGE_LINES:,} more lines."]
    if re.search(r"not declared|undeclared|not a member of|no member named|does not name a type", message):
        lines.append("If the name is Komorebi's or tt-metal's, it is not emulated. docs/cpp-kernels.md lists what is.")
    return "\n".join(lines)


@cache
def _runtime(compiler: Compiler) -> bytes:
    files = sorted([*_RUNTIME.glob("*.?pp"), *INCLUDE.rglob("*.hpp")])
    text = "".join(f'#include "{path.name}"\n' for path in files if path.suffix == ".cpp")
    options = [*_COMMON, "-O2", "-fPIE", "-pie", "-rdynamic", "-s", f"-I{_RUNTIME}"]
    # A shadow stack would not let longjmp go between fibers.
    if compiler.version_of("__CET__"):
        options.append("-fcf-protection=none")
    try:
        return _cached(
            [compiler.macros, *compiler.command, *options, *(path.read_text() for path in files)],
            lambda: _linked(compiler, *options, "-x", "c++", "-", "-ldl", text=text),
        )
    except _Failed as error:
        raise ProgramError(f"{compiler.command[0]} cannot build the kernels' runtime:\n{error}") from None


def _kernel(compiler: Compiler, source: Source, defines: Mapping[str, str], instruction_cycles: float) -> bytes:
    options = [*_COMMON, *_KERNEL, *(_FOR_CLANG if compiler.version_of("__clang_major__") else _FOR_GCC)]
    # Later compilers remove a loop that has no effect, even an endless one.
    if compiler.version_of("__clang_major__") >= 13 or compiler.version_of("__GNUC__") >= 10:
        options.append("-fno-finite-loops")
    text = with_card_integers(_preprocessed(compiler, source, defines, options), INCLUDE)
    text = with_one_thread(text, source.path)

    def compile_and_link() -> bytes:
        assembly = _run(compiler.command, *options, "-S", "-x", "c++-cpp-output", "-", "-o", "-", text=text)
        priced = with_prices(assembly, instruction_cycles)
        return _linked(compiler, *_LINK_KERNEL, "-x", "assembler", "-", text=priced)

    rewriting = Path(__file__).with_name("rewriting.py").read_text()
    return _cached(
        [compiler.macros, *compiler.command, *options, *_LINK_KERNEL, repr(instruction_cycles), rewriting, text],
        compile_and_link,
    )


def _preprocessed(compiler: Compiler, source: Source, defines: Mapping[str, str], options: list[str]) -> str:
    own = {
        "MPIWSE_COMPILE_ARGS": "".join(f"{word}u," for word in source.compile_args),
        "MPIWSE_KERNEL": source.role.capitalize(),
        **({} if source.role == "compute" else {"MPIWSE_MOVER": str(int(source.role == "writer"))}),
    }
    after = '#include "mpiwse/after.hpp"\n'
    require_readable(source.path)
    with tempfile.TemporaryDirectory() as folder:
        # After our headers, whose names are not the program's concern.
        Path(folder, "defines").write_text("".join(f"#define {name} {value}\n" for name, value in defines.items()))
        words = [*options, *(f"-D{name}={value}" for name, value in own.items()), "-x", "c++", "-"]
        for path in (INCLUDE / "mpiwse/before.hpp", Path(folder, "defines"), source.path):
            words += ["-include", str(path)]
        for header in empty_headers(_run(compiler.command, "-M", "-MG", *words, text=after), source.path, INCLUDE):
            (path := Path(folder, header)).parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        text = _run(compiler.command, "-E", f"-I{folder}", *words, text=after).replace(folder, "")
    if not re.search(r"\b(kernel_main|km_program)\b", text.partition('/mpiwse/after.hpp"')[0]):
        raise ProgramError(f"{source.path} must define kernel_main, or else km_program.")
    return text


def _cached(identity: list[str], make: Callable[[], bytes]) -> bytes:
    path = cache_root() / "cpp" / xxhash.xxh3_128_hexdigest("\0".join(identity).encode(errors="surrogateescape"))
    if (made := read_cached(path)) is None:
        write_cached(path, made := make())
    return made


def _linked(compiler: Compiler, *words: str, text: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        _run(compiler.command, *words, "-o", str(path := Path(folder, "made")), text=text)
        return path.read_bytes()


def _run(command: Sequence[str], *words: str, text: str = "") -> str:
    try:
        done = subprocess.run([*command, *words], input=text.encode(errors="surrogateescape"), capture_output=True)
    except OSError as error:
        raise _Failed(str(error)) from None
    if done.returncode:
        raise _Failed(done.stderr.decode(errors="replace").strip())
    return done.stdout.decode(errors="surrogateescape")
