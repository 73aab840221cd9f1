"""Follows the pages on plugins and embedding as a reader would, in an empty folder.

A block with a title is saved under that name, and the other Python blocks of a page run as one script.
In a console block each command is run, and must print the lines under it; "..." stands for any text.
"""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from support.environment import Environment

ROOT = Path(__file__).parents[3]
PAGES = ["plugin-tutorial.md", "hooks.md", "rewrites.md", "embedding.md", "stability.md", "compression.md"]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def follow(session, environment, folder):
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, *shown = step.splitlines()
        status, output = environment.run(*shlex.split(command), cwd=folder)
        assert status == any(line.startswith("error:") for line in shown), f"{command}\n{output}"
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{pattern}$", output, re.MULTILINE), f"{command}\n{output}"


@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_works(page, tmp_path):
    environment, folder, script = Environment(tmp_path / "environment"), tmp_path / "work", ""
    folder.mkdir()
    text = (ROOT / "docs" / page).read_text("utf-8")
    if "examples/make_model.py" in text:
        runpy.run_path(ROOT / "examples/make_model.py")["main"](folder / "model.onnx")
    blocks = BLOCK.findall(text)
    assert 0 < len(blocks) == text.count("```") / 2
    for language, title, code in blocks:
        if title:
            (folder / title).write_text(code)
        elif language == "console":
            follow(code, environment, folder)
        else:
            assert language == "python"
            script += code
    status, output = environment.run("python", "-c", script, cwd=folder)
    assert status == 0, output
