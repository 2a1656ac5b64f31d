import random
import re

import pytest

import mpiwse as mw
from mpiwse.stencil.frontends.mlir.source import MAX_NESTING
from mpiwse.stencil.ir import MAX_OPERATIONS, MAX_STATEMENTS

SAMPLES = ["wave", "generic", "split"]


def kernel(cell="", after=""):
    return f"""!f = !stencil.field<[0,6]xf32>
    !t = !stencil.temp<?xf32>
    func.func @f(%a: !f, %b: !f) {{
      %x = stencil.load %a : !f -> !t
      %y = stencil.apply(%u = %x : !t) -> (!t) {{
        %v = stencil.access %u[0] : !t
        {cell}
        stencil.return %v : f32
      }}
      stencil.store %y to %b(<[0], [6]>) : !t to !f
      {after}
      func.return
    }}"""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("%w = stencil.dyn_access %u[%i] in <[0]> : <[0]> : !t", "stencil.dyn_access is not supported"),
        ("stencil.reduce %v init %v { } : f32", "stencil.reduce is not supported"),
        ('"test.op"() : () -> ()', "test.op is not supported"),
        ("%w = arith.bitcast %v : f32 to i32", "arith.bitcast is not supported"),
        ("%w = arith.adf %v, %v : f32", "Did you mean 'arith.addf'?"),
        ('%w = "stencil.acess"(%u) : (!t) -> f32', "Did you mean 'stencil.access'?"),
        ("%w = stencil.alloc : !f", "not supported inside stencil.apply"),
        ("%w = arith.truncf %v : f32 to f16", "the type f16 is not supported"),
        ("%w = arith.constant 1 : i8", "the type i8 is not supported"),
        ("%w = arith.constant 1 : i99999999999", "too wide"),
        ("%w = arith.constant dense<0.0> : tensor<99999x99999xf32>", "tensor constants are not supported"),
        ('%w = "arith.truncf"(%v) {roundingmode = 1 : i32} : (f32) -> f32', "rounding mode"),
        ('%w = "arith.cmpf"(%v, %v) {predicate = 16} : (f32, f32) -> i1', "has no predicate 16"),
        ("%w = arith.addf %v, %nothing : f32", "%nothing is not defined"),
        ("%w = arith.addf %v, %v : f64", "previously used or defined with type f32"),
        ("%w = arith.addi %v, %v : f32", "arith.addi"),
        ("%v = arith.addf %v, %v : f32", "%v is already defined"),
        ("%w = stencil.access %u[0, 0] : !t", "an offset for each axis"),
        ("%w = stencil.access %u[_, 0] : !t", "the axes [1] of this access"),
        ('%w = "stencil.access"(%u) : (!t) -> f32', "invalid stencil.access"),
        ("%w = stencil.access %u[12345678901] : !t", "beyond 1,000,000,000"),
        ("%w = stencil.index 1 <[0]>", "no axis 1"),
        ("%w = arith.addf %v, %v ) : f32", "does not match the '{' on line 5"),
        ("%w = arith.addf %v; %v : f32", "Unexpected character: ;"),
        (f'%w = "arith.addf{"x" * 80}(%v, %v) : (f32, f32) -> f32', "a string is unclosed"),
        (f"%w = arith.constant {'9' * 5000} : i64", "cannot be read"),
    ],
)
def test_bad_lines(mlir, line, words):
    mlir.refuses(kernel(f"{line} // here"), words)


def test_a_parse_error_points_at_its_column(mlir):
    with pytest.raises(mw.InputError) as caught:
        mlir.load(kernel("%w = arith.addf %v, %q : f32"))
    first, quoted, caret = str(caught.value).split("\n")
    assert first.startswith(f"{mlir.path}:7:29: ")
    assert quoted[caret.index("^") :] == "%q : f32"


@pytest.mark.parametrize("cells", ["f16", "bf16", "i1", "tensor<8xf32>"])
def test_unsupported_cells(mlir, cells):
    text = kernel().replace("%b: !f) {", f"%b: !f, %c: !stencil.field<[0,6]x{cells}>) {{ // here")
    mlir.refuses(text, f"cells of type {cells} are not supported")


@pytest.mark.parametrize("text", ["", "\n\n", "// only a comment\n// -----\n"])
def test_empty_files(mlir, text):
    assert mlir.refusal(text) == (1, "the file is empty, or has only comments.")


def test_files_without_a_stencil(mlir):
    assert "no function" in mlir.refusal("module { }")[1]
    assert "stores nothing" in mlir.refusal(kernel().replace("stencil.store", "// "))[1]
    assert mlir.refusal("\nimport numpy as np\n")[0] == 2


def test_a_result_must_be_stored(mlir):
    text = kernel().replace("%b: !f)", "%b: !f) -> !t").replace("func.return", "func.return %y : !t // here")
    mlir.refuses(text, "returning the temp %y is not supported")


@pytest.mark.parametrize("end", ["stencil.access %u[", '"stencil.st', '"sym_name" = "peak"} : () -> ()\n}) : ('])
def test_cut_off_files(mlir, end):
    text = mlir.sample("wave" if "%u" in end else "generic")
    text = text[: text.index(end) + len(end)]
    line, message = mlir.refusal(text)
    assert (line, "cut off" in message) == (text.count("\n") + 1, True)


def test_size_placeholders(mlir):
    mlir.refuses(kernel().replace("[0,6]xf32>", "[0,#x_dim_pad]xf32> // here"), "#x_dim_pad is a size placeholder")


def test_nesting_up_to_the_limit(mlir):
    def nested(depth):
        return kernel("%c = arith.cmpf olt, %v, %v : f32\n" + "scf.if %c { " * depth + "}" * depth + " // here")

    mlir.load(nested(MAX_NESTING - 2))
    mlir.refuses(nested(MAX_NESTING - 1), f"more than {MAX_NESTING} deep")
    assert "deep" in mlir.refusal("!a = " + "tuple<" * 100_000)[1]


def test_aliases_that_double_and_double(mlir):
    aliases = "!a0 = f32\n" + "".join(f"!a{n + 1} = tuple<!a{n}, !a{n}>\n" for n in range(60))
    assert "this alias expands" in mlir.refusal(aliases + kernel())[1]


def test_a_long_chain_needs_no_recursion(mlir):
    chain = "\n".join(f"%s{n + 1} = arith.addf %s{n}, %v : f32" for n in range(1500))
    text = kernel("%s0 = arith.negf %v : f32\n" + chain).replace("return %v", "return %s1500")
    assert len(mlir.load(text).step) == 1


def test_limits_on_size(mlir):
    operations = "\n".join(f"%{n} = arith.negf %v : f32" for n in range(MAX_OPERATIONS))
    assert "20,000 operations" in mlir.refusal(kernel(operations))[1]
    stores = "stencil.store %y to %b(<[0], [6]>) : !t to !f\n" * MAX_STATEMENTS
    assert "1,000 statements" in mlir.refusal(kernel(after=stores))[1]


def mutated(text, chance):
    tokens = re.findall(r"[%@#!^]?[\w.]+|\s+|.", text)
    places = [place for place, token in enumerate(tokens) if token.strip()]
    place, kind = chance.choice(places), chance.randrange(6)
    if kind == 0:
        return text[: chance.randrange(len(text))]
    if kind == 1:
        lines = text.split("\n")
        lines.insert(chance.randrange(len(lines)), lines.pop(chance.randrange(len(lines))))
        return "\n".join(lines)
    if kind == 2:
        tokens[place] = chance.choice(["", "0", "-1", "9" * 30, "?", "_", "f64", "i1", "index", "²", ",", "[]"])
    else:
        # Another token of the same sort gets past the parser most often.
        first = tokens[place][0]
        alike = [token for token in tokens if token[0] == first or (first + token[0]).isdigit()]
        tokens[place] = chance.choice(alike)
    return "".join(tokens)


@pytest.mark.long
@pytest.mark.parametrize("sample", SAMPLES)
def test_damaged_files_raise_only_input_errors(mlir, sample):
    chance, messages = random.Random(sample), []
    for _ in range(200):
        try:
            mlir.load(mutated(mlir.sample(sample), chance))
        except mw.InputError as error:
            messages.append(str(error))
    assert len(messages) > 50
    assert [text for text in messages if not re.match(rf"{re.escape(str(mlir.path))}:\d+:", text)] == []
