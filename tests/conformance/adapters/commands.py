"""Run a vendor's command line tools, which lie beside the environment's Python."""

import os
import re
import subprocess
import sys
from pathlib import Path

_CAUSE = re.compile(r"error info|UNREACHABLE|Assertion|ASSERT|\berror:|Error:|ERROR")


def call(command):
    """Return what the command printed. Its first line that names an error is the cause."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PYTHONPATH": "", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        command.split(),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    print(done.stdout)
    if done.returncode:
        lines = done.stdout.strip().splitlines()
        cause = next(filter(_CAUSE.search, lines), lines[-1] if lines else "no cause given")
        raise RuntimeError(f"{command.split()[0]} fails: {cause[-300:]}")
    return done.stdout
