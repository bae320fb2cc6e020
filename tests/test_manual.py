"""Every python and sh block of the manual runs: page by page, from the top, in an empty directory."""

import os
import re
import subprocess
import sys
import sysconfig
import textwrap
import tomllib
from pathlib import Path

import pytest

import nucseg

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SKIPPED_LANGUAGES = {"text", "json", "csv", "toml"}


def find_code_blocks(page):
    """Language and code, the code padded so that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        (match[2], "\n" * text.count("\n", 0, match.start(3)) + textwrap.dedent(match[3]))
        for match in BLOCK.finditer(text)
        if match[2] not in SKIPPED_LANGUAGES
    ]


def remove_install_commands(script):
    """They need the checkout and a new environment, which .ci/run provides."""
    return re.sub(r"^.*pip install.*$", "", script, flags=re.MULTILINE)


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    program = ["import subprocess", "namespace = {'__name__': '__main__'}"]
    for language, code in find_code_blocks(page):
        assert language in ("python", "sh"), f"a block is fenced as {language!r}: use python, sh or text"
        if language == "python":
            program.append(f"exec(compile({code!r}, {str(page)!r}, 'exec'), namespace)")
        else:
            program.append(
                f"subprocess.run(['bash', '-euxo', 'pipefail', '-c', {remove_install_commands(code)!r}], check=True)"
            )
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    process = subprocess.run(
        [sys.executable, "-c", "\n".join(program)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert process.returncode == 0, process.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = re.findall(r"^.*python -m pytest.*$", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE)
    assert command.partition(" #")[0].strip() in (ROOT / ".ci" / "run").read_text(encoding="utf-8")


def test_the_package_version_equals_the_project_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert nucseg.__version__ == project["version"]
