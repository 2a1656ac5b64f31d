"""What the client's classes share, in the absence of a cluster."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from mpiwse.common.errors import unknown
from mpiwse.runtime.messages import notice, warn

logger = logging.getLogger("cerebras.appliance")

JOB_KEYWORDS = ("mgmt_namespace", "resource_cpu", "resource_mem", "disable_version_check", "job_time_sec")


def ignore_job_keywords(call: str, keywords: Mapping[str, Any]) -> None:
    for name in sorted(keywords.keys() - set(JOB_KEYWORDS)):
        warn(f"{unknown('keyword', name, JOB_KEYWORDS, call)} It is ignored.")


def admit_emulation(call: str, simulator: bool) -> None:
    if not simulator:
        notice(f"{call} asks for a real system, and gets the emulator. Its cycle counts are modelled.")
