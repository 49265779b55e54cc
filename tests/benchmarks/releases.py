"""Rewrite a model with an earlier release, which is unpacked from the repository's history."""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from tests.conformance.environments import HOME
from tests.support import ROOT

RELEASES = ("c058760", "65a05de")


@functools.cache
def unpacked(commit):
    """The release's folder, or None in a checkout without that commit."""
    folder = HOME / "releases" / commit
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, "release.zip")
            command = ["git", "-C", ROOT, "archive", "--output", archive, commit, "gsrewrite"]
            if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
                print(
                    f"Skipping {commit}: it needs a clone with the full history.", file=sys.stderr
                )
                return None
            shutil.unpack_archive(archive, folder)
    return folder


def rewrite(commit, model, target):
    """None if the release is absent or refuses. Its output never changes, so it is kept."""
    folder = unpacked(commit)
    if folder is None:
        return None
    result = folder / f"{target}-{hashlib.sha256(model.SerializeToString()).hexdigest()}.onnx"
    if not result.exists():
        with tempfile.TemporaryDirectory() as scratch:
            onnx.save(model, source := Path(scratch, "in.onnx"))
            command = [sys.executable, "-m", "gsrewrite", source, result, "--target", target]
            environment = os.environ | {"PYTHONPATH": str(folder)}
            subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    return onnx.load(result) if result.exists() else None
