"""Recording a guest, and replaying it."""

import json
import subprocess

from harness.paths import BUILD, THIMBLE
from harness.process import PATIENCE_S

TRACING_VMM = BUILD / "bin/thimble-vmm-trace"


def replay(trace, *flags, status=0):
    """The report of `thimble replay`, with its devices by name."""
    command = [THIMBLE, "replay", "--json", *flags, trace]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr
    report = json.loads(result.stdout)
    return report | {"devices": {device["name"]: device for device in report["devices"]}}
