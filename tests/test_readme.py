"""The examples of the README and the manual run, and their links lead somewhere.

Each page runs from top to bottom, in a folder of its own with the fixtures. In an `sh` block, each
`gsrewrite` command must exit with 0, or with 1 if it ends in `# fails`. Installing is left to
.ci/run. A `python` block runs whole, and needs what it imports. The line before a block may be
`<!-- needs: MODULE ... -->`, or `<!-- not run: WHY -->`. Other kinds of block are not run.
"""

import re
import shlex
import shutil

import pytest

from tests.support import FIXTURES, ROOT, need
from tests.support.commands import invoke

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
README = PAGES[0].read_text("utf-8")
BLOCK = r"(?:^<!-- (needs|not run): ([^\n]*) -->\n+)?^```(\w*)\n(.*?)^```"
COMMAND = r"(?:^|bin/)gsrewrite (.*)"


def examples(page):
    """The modules that each needs, its language, and its code."""
    for mark, words, language, code in re.findall(BLOCK, page.read_text("utf-8"), re.M | re.S):
        runs = language == "python" or (language == "sh" and re.search(COMMAND, code, re.M))
        if runs and mark != "not run":
            imported = re.findall(r"^(?:import|from) (\w+)", code, re.M)
            yield [*words.split(), *imported], language, code


def test_the_examples_are_found():
    counts = {page.stem: len(list(examples(page))) for page in PAGES}
    assert counts["README"] >= 3 and min(counts[name] for name in ("api", "ci", "cli")) >= 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for modules, language, code in examples(page):
        for module in modules:
            need(module)
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in re.findall(COMMAND, code.replace("\\\n", ""), re.M):
            result = invoke(*shlex.split(line, comments=True), catch_exceptions=False)
            assert result.exit_code == ("# fails" in line), (line, result.output)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in README
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
