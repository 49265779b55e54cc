"""The README's commands and examples run, and the manual's links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import onnx
import pytest

from tests.support import FIXTURES, ROOT, op_types

README = (ROOT / "README.md").read_text("utf-8")


def test_the_examples_run_in_order(tmp_path):
    """Installing is left to .ci/run, which takes its command from the README too."""
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    commands = []
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", README, re.M | re.S):
        calls = re.findall(r"(?:^|/)(gsrewrite .*)", code, re.M)
        commands += (
            [["-c", code]] if language == "python" else [["-m", *shlex.split(c)] for c in calls]
        )
    assert len(commands) >= 5
    for command in commands:
        done = subprocess.run(
            [sys.executable, *command],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            capture_output=True,
        )
        assert done.returncode == 0, (command, done.stdout, done.stderr)
        assert "GridSample" not in op_types(onnx.load(tmp_path / "out.onnx"))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in README
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
