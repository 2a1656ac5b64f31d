"""Stands in for qsub: keeps the script from standard input, and the options, in MOCK_QUEUE."""

import json
import os
import sys
from pathlib import Path

queue = Path(os.environ["MOCK_QUEUE"])
if (queue / "closed").exists():
    sys.exit("qsub: Queue is not enabled")
job = f"{len(list(queue.glob('*.sh'))) + 1}.server"
(queue / f"{job}.sh").write_bytes(sys.stdin.buffer.read())
(queue / f"{job}.json").write_text(json.dumps(sys.argv[1:]))
print(job)
