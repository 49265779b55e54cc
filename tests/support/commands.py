"""Ways to run the command."""

import subprocess
import sys

from click.testing import CliRunner

from gsrewrite.cli import main
from tests.support.paths import ROOT


def invoke(*words, **options):
    """Run the command in this process, and return click's result."""
    return CliRunner().invoke(main, list(map(str, words)), **options)


def invoke_in_new_process(*words, setup=""):
    """Run the command in a new process, after these statements."""
    script = f"import os, resource, signal\nfrom gsrewrite.cli import main\n{setup}\nmain()"
    arguments = [sys.executable, "-B", "-c", script, *words]
    return subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, timeout=120)
