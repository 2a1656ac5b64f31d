"""An option of `exec` or `sdk` is honoured, or the command fails; and no file of the user's is replaced."""

import json
import os
import signal
import sys

import pytest

from mpiwse.common.errors import InputError
from mpiwse.csl.profile import folder as profiles
from mpiwse.runtime.report import write_report
from tests.csl.sdk.sample import PRINTED, PROGRAM
from tests.processes import MPIWSE, assert_refused, finish, mpiwse, start, wait_until

pytestmark = pytest.mark.usefixtures("folder")

SWALLOWING = """
import mpiwse.commands as km
try:
    km.Session()
except BaseException:
    pass
print("went on")
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["exec", "--ranks=2", "--seed=1", "-c", SWALLOWING], "A command program cannot honour --seed"),
        (["sdk", "--profile=p", "bash", "-c", '"$0" -c "$1"; true', sys.executable, SWALLOWING], "honour --profile"),
        (["exec", "--seed=0", "--max-cycles=5", "talk"], "cannot honour --max-cycles or --seed"),
        (["exec", "--devito", "--queues=real", "-c", "print(1)"], "A Devito script cannot honour --queues"),
        (["exec", "--ranks=2", "--checkpoint=ck", "-c", ""], "--checkpoint saved nothing"),
        (["exec", "--profile=p", "-c", "import os; os._exit(0)"], "--profile has nothing to show"),
    ],
)
def test_an_option_that_is_not_honoured_fails_the_command(words, phrase):
    done = mpiwse(*words)
    assert_refused(done, phrase)
    assert done.stdout == ""


def test_a_csl_program_is_not_emitted(compiled):
    assert_refused(mpiwse("exec", "--emit=e", PROGRAM / "run.py", compiled), "A CSL program cannot honour --emit")


def test_the_options_of_sdk_leave_helper_scripts_alone(folder):
    done = mpiwse("sdk", "--checkpoint=ck", "--profile=p", "--seed=1", "cs_python", "-c", "print('helped')")
    assert (done.returncode, done.stdout) == (0, "helped\n")
    assert "--checkpoint saved nothing" in done.stderr


def test_the_report_of_sdk_has_the_runs_of_command_programs(folder):
    assert mpiwse("sdk", "--report=r.json", "cs_python", "talk").returncode == 0
    assert [run["program"] for run in json.loads((folder / "r.json").read_text())["command_runs"]] == ["talk"]


@pytest.mark.long
def test_a_signal_ends_what_has_nothing_to_save(folder):
    waits = "import os, sys; open(sys.argv[1], 'w').close(); os.read(os.pipe()[0], 1)"
    commands = {
        "script": ["exec", "--checkpoint=a", "-c", waits, "script"],
        "command": ["sdk", "--checkpoint=b", "bash", "-c", "touch command; sleep 500; true"],
        "reported": ["sdk", "--report=r.json", sys.executable, "-c", waits, "reported"],
    }
    jobs = {name: start([MPIWSE, *words]) for name, words in commands.items()}
    for name, job in jobs.items():
        wait_until((folder / name).exists)
        job.send_signal(signal.SIGTERM)
    assert [finish(job).returncode for job in jobs.values()] == [143, 143, -signal.SIGTERM]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(("ranks", "code"), [(2, ""), (None, "import os; os._exit(0)")])
def test_a_report_that_fills_the_disk_fails_the_script(ranks, code):
    assert_refused(mpiwse("exec", "--report=/dev/full", "-c", code, ranks=ranks), "No space left")


@pytest.mark.long
def test_a_profile_that_cannot_be_written_fails_sdk_even_if_its_shell_goes_on(folder, compiled):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    (folder / "run.py").write_text(f"{(PROGRAM / 'run.py').read_text()}\n{limit}")
    done = mpiwse("sdk", "--profile=p", "--report=r.json", "bash", "-c", f"cs_python run.py '{compiled}'; echo $?")
    assert_refused(done, "cannot be written: File too large")
    assert done.stdout == f"{PRINTED}2\n"
    assert json.loads((folder / "r.json").read_text())["status"] == 2


@pytest.mark.parametrize("call", ["atexit.register(fail)", "threading.Thread(target=fail).start()"])
def test_an_error_of_ours_that_python_only_prints_fails_the_script(call):
    done = mpiwse("exec", "-c", f"import atexit, mpiwse, threading\ndef fail(): raise mpiwse.RunError('late')\n{call}")
    assert done.returncode == 1
    assert "late" in done.stderr


@pytest.mark.parametrize("text", ['{"mine": 1}', json.dumps({"script": "run.py", "steps": 5}, indent=2)])
def test_a_report_does_not_replace_other_json(folder, text):
    (folder / "mine.json").write_text(text)
    with pytest.raises(InputError, match="not a report"):
        write_report(folder / "mine.json", "run.py", 0, 1)
    assert (folder / "mine.json").read_text() == text


@pytest.mark.parametrize("name", ["lines.csv", "2/trace.json"])
def test_a_profile_does_not_replace_a_file_that_came_after_the_last(folder, name):
    profiles.begin(folder)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("mine")
    later = (folder / name).stat().st_mtime + 1
    os.utime(folder / name, (later, later))
    for write in (lambda: profiles.enrol(folder, "program"), lambda: profiles.begin(folder)):
        with pytest.raises(InputError, match=f"its {name} is not from a profile"):
            write()
    assert (folder / name).read_text() == "mine"
