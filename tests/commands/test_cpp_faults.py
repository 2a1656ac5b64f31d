"""What goes wrong with C++ kernels, in their building and in their running."""

import re
from pathlib import Path

import psutil
import pytest

import mpiwse.commands as km
from tests.commands.cpp import IDLE, KERNELS, alike_on_ranks, needs_compiler, with_idle
from tests.processes import mpiwse

pytestmark = needs_compiler
FAULTS = KERNELS / "faults.cpp"
ROLES = ("reader", "compute", "writer")


def load(session, **limits):
    tensor = session.empty((3, 16), "uint32")
    program = km.Program(
        "faults",
        dict.fromkeys(ROLES, FAULTS),
        [km.Buffer(index, "uint32", 64, 2) for index in (0, 1)],
        compile_args=dict.fromkeys(ROLES, tensor.tensor_args()),
        handlers=FAULTS,
    )
    return session.load(program, **limits), tensor.address


def line_with(text):
    (number,) = (number for number, line in enumerate(FAULTS.read_text().splitlines(), 1) if text in line)
    return f"faults.cpp:{number}"


def case_of(handler):
    return line_with(f"case kHandler{handler.title().replace('_', '')}:")


@pytest.mark.parametrize(
    ("handler", "role", "text"),
    [
        ("null", 0, "a stray pointer leads to address 0, and the program's L1 is from 0x1b480 to 0x180000"),
        ("past_l1", 1, "a stray pointer leads to address 0x200000"),
        ("wild", 2, "a stray pointer leads outside L1"),
        ("copy_stray", 2, "a stray pointer leads to address 0x"),
        ("divide", 1, "an integer is divided by zero"),
        ("remainder", 0, "an integer is divided by zero"),
        ("recurse", 2, "the stack overflows"),
        ("huge_frame", 1, "the stack overflows"),
        ("index", 2, "an index lies outside its array"),
        ("abort", 0, "the kernel aborts"),
        ("exit", 0, "the kernel calls exit"),
        ("no_buffer", 1, "the program has no buffer 5"),
        ("pop_empty", 2, "cb_pop_front: buffer 0 has 0 filled pages of the 1 needed"),
        ("no_argument", 1, "it asks for argument 0, and the program's args give it 0"),
        ("no_page", 0, "it asks for page 3 of the tensor at 0x200000, which has 3"),
        ("no_page", 1, "it asks for page 3"),
        ("no_tensor", 2, "no tensor in DRAM has the address 0x1fffc0"),
        ("into_firmware", 0, "64 bytes at address 0x40 are outside the program's L1"),
    ],
)
def test_a_fault_names_the_core_the_kernel_and_the_line(handler, role, text):
    def script():
        with km.Session() as session:
            run, address = load(session)
            with pytest.raises(km.KernelFailed) as failure:
                run.wait(run.submit(handler, (50, 30), [70, role, address]))
            assert run.result()["error_name"] == "trap"
            return str(failure.value), list(failure.value.cores)

    message, cores = alike_on_ranks(script, *[2] * (handler in ("null", "recurse")))
    assert cores == [70]
    place = re.search(rf"failed on core 70:\nIn the {ROLES[role]} kernel, at (\S+): {re.escape(text)}", message)[1]
    if handler == "recurse":
        assert place in [line_with(each) for each in ("uint32_t recurse(", "{depth}", "recurse(depth - 1)")]
    elif handler == "huge_frame":
        assert place in (line_with("uint32_t huge_frame("), case_of(handler))
    else:
        assert place == case_of(handler)


@pytest.mark.parametrize(
    ("handler", "role", "text"),
    [
        ("empty_loop", 0, "reader was still running at {}, compute waits in ctoken, writer waits in cdone"),
        ("busy_loop", 1, "reader waits in next, compute was still running at {}, writer waits in cdone"),
        ("too_long", 2, "writer gave up (bad_item) in data at {} (an item of 3 pages from page 0 passes the end of"),
        ("poll_in_vain", 0, "reader gave up (deadline) in data at {},"),
    ],
)
def test_a_core_that_does_not_report_is_named_and_the_run_goes_on(handler, role, text):
    def script():
        with km.Session() as session:
            run, _ = load(session, deadline=0.002)
            with pytest.raises(km.CommandTimeout) as timeout:
                run.wait(run.submit(handler, (50, 30), [70, role]))
            assert run.wait(run.submit("fine", (70, 2), result=True)).result == 7
            return str(timeout.value), [(core["core"], core["kernel"]) for core in timeout.value.cores]

    message, cores = alike_on_ranks(script, 2)
    assert cores == [(70, ROLES[role])]
    assert text.format(case_of(handler)) in message


def test_an_endless_sender_takes_bounded_memory():
    with km.Session() as session:
        before = set(psutil.Process().children())
        run, _ = load(session, deadline=0.002)
        (worker,) = set(psutil.Process().children()) - before
        with pytest.raises(km.CommandTimeout, match=f"writer was still running at {case_of('flood')}"):
            run.wait(run.submit("flood", (0, 2), [0, 2], exclusive=True))
        # It has sent 170 MB.
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{worker.pid}/status").read_text())
        assert int(peak[1]) < 50_000


def test_a_deadline_names_where_each_kernel_waits():
    with km.Session() as session:
        run, _ = load(session, wait=0.001)
        with pytest.raises(km.CommandTimeout) as timeout:
            run.wait(run.submit("starve", (4, 1), [0, 3]))
        run.stop()
    line = line_with("kernel.wait_front(role")
    places = [(timeout.value.cores[0][role]["where"], run.state()[4][role]["gave_up"]) for role in ROLES]
    assert places == [("data", "limit"), ("cinput", "limit"), ("data", "limit")]
    assert f"compute gave up (limit) in cinput at {line} (buffer 0 has 0 filled pages" in str(timeout.value)
    assert str(timeout.value).count(line) == 3


def test_the_end_of_the_kernels_process_is_an_error_and_none_is_left_behind():
    def workers():
        return {child for child in psutil.Process().children() if child.cmdline()[:1] == ["mpiwse-kernels"]}

    before = workers()
    with km.Session() as session:
        run, _ = load(session)
        (worker,) = workers() - before
        worker.kill()
        with pytest.raises(km.KernelFailed, match="has ended by SIGKILL"):
            run.wait(run.submit("fine"))
        load(session)
    assert workers() == before


def load_text(folder, text, encoding="utf-8", role="writer", **program):
    (path := folder / f"{role}.cpp").write_text(text, encoding)
    with km.Session(grid=(2, 1)) as session:
        run = session.load(km.Program("one", with_idle(**{role: path}), **program), deadline=0.001)
        return run.wait(run.submit(0, result=True)).result


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("void kernel_main() { km::Writer w; w.frob(); }", km.ProgramError, r"(?s)writer.cpp:1:\d+: error.*frob"),
        ("void kernel_main() { sfpu_magic(); }", km.ProgramError, "it is not emulated"),
        ("void main_kernel() {}", km.ProgramError, "must define kernel_main"),
        ("#ifdef TRISC_MATH\n#if 1\n#else\n#endif\n#else\n#endif", km.ProgramError, "writer.cpp:5: compute runs once"),
        ("#if !defined(TRISC_PACK)\n#endif", km.ProgramError, "writer.cpp:1: compute runs once"),
        ("#include <assert.h>\nvoid kernel_main() { assert(2 < 1); }", km.KernelFailed, "assertion `2 < 1` fails"),
        (
            "void kernel_main() { int a; noc_async_write(size_t(&a), 0, 4); }",
            km.KernelFailed,
            "local or static variable",
        ),
        ('#include "lost.h"', km.ProgramError, "lost.h"),
        ("uint32_t x = get_compile_time_arg_val(0); void kernel_main() {}", km.ProgramError, "too few words"),
        ('#include "komorebi/device/overlays/km_overlay.hpp"', km.ProgramError, "Overlays are not emulated"),
        ('#include "komorebi/device/km_x280.hpp"', km.ProgramError, "X280 threads are not emulated"),
        ('#include "komorebi/device/links/km_link.hpp"', km.ProgramError, "Several cards are not emulated"),
        ("void kernel_main() {}", km.KernelFailed, "returns without calling run"),
        ("void other(); void kernel_main() { other(); }", km.KernelFailed, r"undefined symbol: other\(\)"),
        ("volatile char big[99999]; void kernel_main() { big[1] = 1; }", km.KernelFailed, "static variables take"),
        ("void kernel_main() {\nfor (;;); }", km.KernelFailed, r"(?s)start-up failed.*still running at writer.cpp:2"),
    ],
)
def test_a_kernel_that_cannot_start_is_refused(folder, text, error, message):
    with pytest.raises(error, match=message):
        load_text(folder, text)


def test_a_source_in_utf_16_is_named(folder):
    with pytest.raises(km.ProgramError, match=r"writer\.cpp is saved as UTF-16"):
        load_text(folder, "void kernel_main() {}", "utf-16")


def test_compute_has_the_code_of_all_three_threads(folder):
    lines = [f"#ifdef TRISC_{thread}\nthreads += 1;\n#endif" for thread in ("UNPACK", "MATH", "PACK")]
    text = "void kernel_main() { int threads = 0;\n" + "\n".join(lines) + "\nget_read_ptr(threads * X); }"
    with pytest.raises(km.KernelFailed, match="has no buffer 6"):
        load_text(folder, text, role="compute", defines={"X": 2, "A": 1, "F": 1})


def test_an_error_in_a_shared_header_is_shown_once(folder):
    (folder / "shared.h").write_text("int broken = ;\n")
    (folder / "all.cpp").write_text('#include "shared.h"\nvoid kernel_main() {}')
    with km.Session() as session, pytest.raises(km.ProgramError) as error:
        session.load(km.Program("one", dict.fromkeys(ROLES, "all.cpp")))
    assert str(error.value).count("shared.h:1:14: error") == 1


def test_a_changed_header_or_define_is_compiled_again(folder):
    text = '#include "n.h"\nvoid km_program(km::Writer& writer, const km_command_t&) { writer.result(N * M); }'
    results = []
    for header, factor in [("#define N 2", 1), ("\ufeff#define N 3\r\n", 1), ("#define N 3", "(2 + 3)")]:
        (folder / "n.h").write_text(header)
        results.append(load_text(folder, text, defines={"M": factor}))
    assert results == [2, 3, 15]


def test_without_a_compiler_the_message_says_how_to_get_one(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(km.ProgramError, match=r"need a C\+\+ compiler.*apt install g\+\+"):
        load_text(folder, "")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: km.Program("p", KERNELS / "scalar"), "no source for the compute kernel"),
        (lambda: km.Program("p", with_idle(writer="lost.cpp")), "lost.cpp, is not a file"),
        (lambda: km.Program("p", with_idle(movement=IDLE)), "has movement, which stands for"),
        (lambda: km.Program("p", with_idle(writter=IDLE)), "Did you mean 'writer'"),
        (lambda: km.Program("p", with_idle(), compile_args={"raeder": []}), "Did you mean 'reader'"),
        (lambda: km.Program("p", with_idle(), defines={"A": "1\n2"}), "one line of text"),
        (lambda: km.Program("p", with_idle(), args=lambda core: [1, 2]), "three lists of words"),
        (lambda: km.Program("p", with_idle(), compute={"unpack_to_dest_mode": "Fp32"}), "unknown unpack_to_dest"),
        (lambda: km.Program("p", with_idle()).kernel("k")(print), r"has C\+\+ kernels"),
    ],
)
def test_bad_programs_are_refused(make, message):
    with km.Session() as session, pytest.raises(ValueError, match=message):
        session.load(make())


def test_more_cores_than_the_limit_are_refused():
    with km.Session(machine="wse3", grid=(64, 65)) as session, pytest.raises(km.ProgramError, match="can have 4,096"):
        session.load(km.Program("p", with_idle()))
    with km.Session(machine="wse3", grid=(64, 64)) as session:
        run = session.load(km.Program("p", with_idle()))
        assert run.wait(run.submit(0)).kind == "done"


def test_a_loaded_run_is_not_saved_but_its_tensors_are(folder):
    with km.Session() as session:
        run, _ = load(session)
        with pytest.raises(km.KomorebiError, match="Stop it first"):
            session.save("state.h5")
        run.stop()
        session.save("state.h5")
    with km.Session.restore("state.h5") as session:
        run, _ = load(session)
        assert run.wait(run.submit("fine", result=True)).result == 7


def test_on_real_ranks_a_fault_ends_the_script_with_its_message(folder):
    (folder / "script.py").write_text(
        "import komorebi as km\n"
        f"source = {str(FAULTS)!r}\n"
        f"roles = {ROLES}\n"
        "program = km.Program('faults', dict.fromkeys(roles, source), handlers=source,\n"
        "                     compile_args=dict.fromkeys(roles, [1, 64]))\n"
        "with km.Session() as session:\n"
        "    run = session.load(program)\n"
        "    print(run.wait(run.submit('fine', (70, 50), result=True)).result)\n"
        "    run.wait(run.submit('divide', (0, 120), [100, 2]))\n"
    )
    done = mpiwse("exec", "script.py", ranks=2)
    assert (done.returncode, done.stdout) == (1, "7\n")
    assert done.stderr.count(f"In the writer kernel, at {case_of('divide')}: an integer is divided by zero") == 1
    refused = mpiwse("exec", "--checkpoint", "saved", "script.py")
    assert refused.returncode == 2
    assert "--checkpoint cannot save program 'faults'" in refused.stderr
