"""Stands in for `qstat -f JOB`."""

import json
import os
import sys
from pathlib import Path

job = sys.argv[-1]
print(f"Job Id: {job}\n    resources_used.walltime = 00:00:01")
for option in json.loads(Path(os.environ["MOCK_QUEUE"], f"{job}.json").read_text()):
    if option.startswith("walltime="):
        print(f"    Resource_List.walltime = {option.removeprefix('walltime=')}")
