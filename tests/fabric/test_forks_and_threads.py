"""A script's forked children and threads, on two ranks."""

import os
import sys
import threading

import pytest

from mpiwse import InputError
from mpiwse.fabric.hostlink import current_link
from tests.processes import finish, mpiwse, start

FORKING = """
import os, sys
import mpiwse as mw

def in_child(work):
    sys.stdout.flush()
    if not (pid := os.fork()):
        work()
        # With Python's whole clean-up, which must leave MPI alone.
        sys.exit(3)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")

def run():
    result = mw.run("jacobian", grid=(8, 8, 8), steps=1, engine="numpy")
    say("ranks", result.ranks, result.digest)
"""
HOSTED = f"""{FORKING}
import subprocess, threading
import numpy as np
import mpiwse.commands as km
from cerebras.sdk.runtime.sdkruntimepybind import SdkRuntime
from mpi4py import MPI

def attempt(work):
    try:
        work()
    except mw.InputError as error:
        say("refused:", error)

def use(session):
    say("read", int(session.tensor(np.full((4, 4), 2), "int32").read().sum()))

def load():
    runner = SdkRuntime("out")
    runner.load()
    runner.run()
    return runner

def child():
    attempt(lambda: use(session))
    attempt(lambda: runner.launch("f", nonblock=False))
    session.close()
    with km.Session() as own:
        use(own)
    own = load()
    own.launch("f", nonblock=False)
    own.stop()
    run()

subprocess.run("cslc layout.csl --memcpy --channels=1 --fabric-dims=9,3 --fabric-offsets=4,1".split(), check=True)
load().stop()
with km.Session() as session:
    runner = load()
    say("status", in_child(child))
    (thread := threading.Thread(target=use, args=[session])).start()
    thread.join()
    runner.stop()
attempt(run)
say("serialized", MPI.Query_thread() >= MPI.THREAD_SERIALIZED)
"""
LAYOUT = """
const memcpy = @import_module("<memcpy/get_params>", .{ .width = 2, .height = 1 });
layout {
  @set_rectangle(2, 1);
  for (@range(i16, 2)) |x| { @set_tile_code(x, 0, "pe.csl", .{ .memcpy_params = memcpy.get_params(x) }); }
  @export_name("f", fn() void);
}
"""
PE = """
param memcpy_params;
const sys = @import_module("<memcpy/memcpy>", memcpy_params);
fn f() void { sys.unblock_cmd_stream(); }
comptime { @export_symbol(f); }
"""
FUNNELED = """
import threading
import mpi4py
mpi4py.rc.thread_level = "funneled"
from mpi4py import MPI
import mpiwse as mw

def run():
    try:
        said = mw.run("jacobian", grid=(8, 8, 8), steps=1, engine="numpy").ranks
    except mw.InputError as error:
        said = error
    print(f"{said}\\n", end="", flush=True)

run()
(thread := threading.Thread(target=run)).start()
thread.join()
run()
"""


@pytest.mark.long
def test_a_child_of_a_host_script_has_its_own_rank_and_not_its_parents_devices(folder):
    for name, text in (("host.py", HOSTED), ("layout.csl", LAYOUT), ("pe.csl", PE)):
        (folder / name).write_text(text)
    done = mpiwse("exec", "--ranks", 2, "host.py")
    assert done.returncode == 0, done.stderr
    inherited = "refused: This was opened on 2 ranks by the process that forked this one"
    expected = [inherited, inherited, "read 32", "ranks 1", "status 3", "read 32", "refused: mpiwse.run needs every"]
    for line, beginning in zip(done.stdout.splitlines(), [*expected, "serialized True"], strict=True):
        assert line.startswith(beginning), done.stdout


@pytest.mark.long
def test_children_of_ranks_run_alone_before_and_after_mpi_has_started():
    script = f"{FORKING}\nsay(in_child(run)); run(); say(in_child(run), in_child(lambda: 1 / 0)); run()"
    done = finish(start([sys.executable, "-c", script], 2))
    assert done.returncode == 0, done.stderr
    lines = sorted(done.stdout.splitlines())
    digest = lines[-1].split()[-1]
    assert lines == ["3"] * 2 + ["3 1"] * 2 + [f"ranks 1 {digest}"] * 4 + [f"ranks 2 {digest}"] * 4


def test_another_thread_is_refused_if_mpi_cannot_take_it():
    done = finish(start([sys.executable, "-c", FUNNELED], 2))
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines().count("2") == 4
    assert done.stdout.count("only from the thread that started it") == 2


class Gate:
    def __init__(self, world):
        pass

    def hold(self, entered, leave):
        entered.set()
        leave.wait()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_another_threads_call_does_not_wait_for_that_thread():
    link, entered, leave = current_link(), threading.Event(), threading.Event()
    handle = link.open(Gate)
    (thread := threading.Thread(target=link.call, args=(handle, "hold", entered, leave))).start()
    entered.wait()
    if not (pid := os.fork()):
        status = 1
        try:
            current_link().open(Gate)
            link.open(Gate)
        except InputError as error:
            status = int("Another thread" not in str(error))
        finally:
            os._exit(status)
    leave.set()
    thread.join()
    link.close(handle)
    assert os.waitpid(pid, 0)[1] == 0
