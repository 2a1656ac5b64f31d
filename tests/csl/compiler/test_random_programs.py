"""For more seeds: MPIWSE_SEEDS=1000 pytest tests/csl/compiler/test_random_programs.py."""

import os

import numpy as np
import pytest

from tests.csl.compiler.number_types import HALVES, Integer
from tests.csl.compiler.random_programs import ARGUMENTS, HELPERS, Writer
from tests.csl.programs import MEMCPY, Run, compile_files

PES = 3


@pytest.mark.long(quick=2)
@pytest.mark.parametrize("seed", range(int(os.environ.get("MPIWSE_SEEDS", 9))))
def test_a_random_function_gives_what_python_gives(seed):
    """At compile time, at run time, and inlined with some arguments known. Each PE has its own arguments."""
    half = list(HALVES.values())[seed % 3]
    writer = Writer(seed, half)
    function, evaluate = writer.function()
    arguments = [[writer.number(Integer(64, False)) for _ in range(ARGUMENTS)] for _ in range(PES)]
    tiles = "".join(
        f'@set_tile_code({x}, 0, "pe.csl", .{{ .a = {a}, .b = {b}, .c = {c} }});'
        for x, (a, b, c) in enumerate(arguments)
    )
    pe = f"""param a: u64; param b: u64; param c: u64; {MEMCPY} {HELPERS}
    fn plain{function}
    inline fn inlined{function}
    var early = plain(a, b, c);
    var late: @type_of(early);
    var mixed: @type_of(early);
    var hidden = c;
    fn main() void {{ late = plain(a, b, c); mixed = inlined(a, b, hidden); sys.unblock_cmd_stream(); }}
    comptime {{ @export_symbol(main); @export(&early, .{{ .name = "early" }}); }}"""
    layout = f'layout {{ @set_rectangle({PES}, 1); {tiles} @export_name("main", fn() void); }}'
    run = Run(compile_files({"layout.csl": layout, "pe.csl": pe}, fp16=half.name))
    expected = [evaluate(each) for each in arguments]
    for name in ("early", "late", "mixed"):
        assert run.read_all(name, np.uint64)[0].tolist() == expected, name
