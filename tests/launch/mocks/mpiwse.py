"""Stands in for `mpiwse run`. The workload `plan:A,B` does A in the first leg and B in the second."""

import json
import os
import signal
import sys
import time
from pathlib import Path

arguments = sys.argv[1:]
with open("legs", "a") as legs:
    print(json.dumps(arguments), file=legs)
leg = len(Path("legs").read_text().splitlines())
action = next(word for word in arguments if word.startswith("plan:")).removeprefix("plan:").split(",")[leg - 1]

if action == "start-slowly":
    time.sleep(3)
if action in ("wait", "start-slowly"):
    stops = {signal.SIGTERM, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    Path("waiting").touch()
    assert signal.sigtimedwait(stops, 60)
    time.sleep(1)
if action in ("lose", "save-and-lose"):
    Path(os.environ["_MPIWSE_LOSSES"]).parent.mkdir(exist_ok=True)
    with open(os.environ["_MPIWSE_LOSSES"], "a") as losses:
        print("host2 is lost", file=losses)
if action not in ("stall", "lose"):
    Path(arguments[arguments.index("--checkpoint") + 1], f"checkpoint-{leg}").mkdir(parents=True)
sys.exit({"finish": 0, "fail": 1, "fail-with-69": 69, "lose": 69, "save-and-lose": 137}.get(action, 75))
