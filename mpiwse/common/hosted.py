"""What passes between `mpiwse exec` and the command programs of its script, so that neither imports the other."""

from typing import Any

# The result of each run that has ended, for `--report`.
is_reporting = False
results: list[dict[str, Any]] = []
