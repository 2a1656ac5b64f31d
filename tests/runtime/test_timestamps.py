"""The words of a timestamp are joined as under numpy 1, in the script and in the user's modules."""

import compileall
import json

import pytest

from tests.processes import mpiwse, mpiwse_json

JOINED = 1 + 2 * 2**16 + 3 * 2**32
JOIN = "def join(w): return int(w[0] + (w[1] << 16) + (w[2] << 32))\n"
WAYS = """
import types, numpy as np
w = np.array([1, 2, 3], np.uint16)
total = w[2]
for word in w[1::-1]:
    total <<= 16
    total |= word
rows, column, low = w[None], w[2:].copy(), w[0]
for word in w[1::-1]:
    column <<= 16
    column |= word
low += int(w[1]) * 65536 + (int(w[2]) << 32)
print(
    w[0] | w[1] << 16 | w[2] << 32,
    (w[2] << 16 | w[1]) << 16 | w[0],
    sum(word << 16 * i for i, word in enumerate(w)),
    total,
    w[0] + w[1] * 65536 + 2**32 * w[2],
    (w[:1] + w[1:2] * (1 << 16) + w[2:] * 0x100000000)[0],
    w[0] + np.left_shift(w[1], 16) + np.left_shift(w[2], 32),
    (rows[:, 0] + (rows[:, 1] << 16) + (rows[:, 2] << 32))[0],
    (w << np.uint16([0, 16, 32])).sum(),
    column[0],
    w[0] + (int(w[1]) << 16) + (int(w[2]) << 32),
    int(w[2]) << 32 | int(w[1]) << 16 | w[0],
    low,
)
print((np.uint32(1) << 16).dtype, (w << 8 | 1).dtype, np.uint16(0xFFFF) << 4, (np.float32(1) * 65536).dtype, 1 << 48)

# A function is known to be Numba's by the text of its decorator, so a stand-in serves.
numba = types.SimpleNamespace(njit=lambda function: function)
unchanged = numba.njit

@numba.njit
def jitted(x, bits):
    return x << bits

@unchanged
def ordinary(x, bits):
    return x << bits

print(jitted.__code__.co_names, jitted(w[1], 16), ordinary(w[1], 16))
"""


def test_each_way_of_joining_gives_the_whole_number_and_nothing_else_changes():
    done = mpiwse("exec", "-c", WAYS)
    joined, others, decorated = done.stdout.splitlines()
    assert joined == " ".join([str(JOINED)] * 13)
    assert others == f"uint32 uint16 65520 float32 {2**48}"
    assert decorated == f"() 0 {2 << 16}"


MAIN = """
import importlib.util, json, sys
import numpy as np
sys.path += ["added", "env/site-packages"]
import beside, package, package.inner, plain.folder, extra, library
spec = importlib.util.spec_from_file_location("by_path", "elsewhere/by_path.py")
spec.loader.exec_module(by_path := importlib.util.module_from_spec(spec))
modules = beside, package, package.inner, plain.folder, extra, by_path, library
w = np.array([1, 2, 3], np.uint16)
print(json.dumps([join(w), *(module.join(w) for module in modules)]))
"""


def test_the_users_modules_join_as_the_script_does_whatever_is_cached(folder):
    names = ["beside", "package/__init__", "package/inner", "plain/folder", "added/extra", "elsewhere/by_path"]
    for name in [*names, "env/site-packages/library", "main"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.py").write_text(JOIN + MAIN if name == "main" else JOIN)
    environment = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""}
    assert mpiwse_json("exec", "main.py", env=environment) == [JOINED] * 7 + [1]
    assert [path.name.partition(".")[0] for path in folder.rglob("*.pyc")] == ["library"]
    compileall.compile_dir(folder, quiet=1)
    assert mpiwse_json("exec", "-m", "main") == [JOINED] * 7 + [1]


@pytest.mark.long
def test_a_kernel_with_a_shift_runs_on_every_rank():
    code = """
import mpiwse.commands as km
with km.Session() as session:
    run = session.load(km.Program("p", {"k": lambda cores: cores.reduce(cores.rank << 16, "max")}))
    print(run.wait(run.submit("k", exclusive=True, result=True)).result)
"""
    assert json.loads(mpiwse("exec", "-c", code, ranks=2).stdout) == 119 << 16
