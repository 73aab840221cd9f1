"""Finding, choosing, switching off and listing plugins; failures and clashes."""

import importlib
import json
import logging
import re
import sys
import zipfile
from pathlib import Path

import pytest
from onnx.helper import make_node

import graphferry
from graphferry import Toolkit
from graphferry.errors import PluginError, UnsupportedModelError, UsageError
from support import make_model

BACKEND = """
import graphferry
from graphferry.plugin import Backend, Option

def write(model, export):
    export.open(export.path).write(repr((__name__, export.options)).encode())

@graphferry.hookimpl
def graphferry_backends():
    options = [Option("level", 1, "How hard."), Option("tidy", False, "Tidy."), Option("tag", "", "A tag.")]
    return [Backend({name!r}, [{suffix!r}], write, lowers=False, options=options)]
"""
TEXT = BACKEND.format(name="text", suffix=".txt")
HOOK = "import graphferry\nfrom graphferry.plugin import *\n@graphferry.hookimpl{}\ndef {}:\n    {}\n".format
FAULTS = {
    "raises": ("raise RuntimeError('no licence')", r"RuntimeError: no licence \(.*\.py, line 1\)"),
    "exits": ("import sys; sys.exit(3)", "SystemExit: 3"),
    "syntax": ("def (", "SyntaxError"),
    "missing import": ("import no_such_module", "No module named 'no_such_module'"),
    "newer api": (f"GRAPHFERRY_API = 99\n{TEXT}", "needs plugin API 99, and this release has 2"),
    "unmarked hook": ("def graphferry_ops(): pass", "mark each with @graphferry.hookimpl"),
    "unknown hook": (HOOK("", "graphferry_op()", "pass"), "graphferry_op is not a hook"),
    "wrong argument": (HOOK("", "graphferry_ops(x)", "pass"), "'x'"),
    "wrapped": (HOOK("(wrapper=True)", "graphferry_ops()", "return (yield)"), "only resolve_constant"),
    "hook raises": (HOOK("", "graphferry_backends()", "import no_such_module"), "in graphferry_backends"),
    "no list": (HOOK("", "graphferry_ops()", "return graphferry.OpRules()"), "must return a list of OpRules"),
    "wrong item": (HOOK("", "graphferry_passes()", "return [print]"), "must return a list of Pass"),
    "bare suffix": (HOOK("", "graphferry_backends()", "return [Backend('a', '.a', print)]"), "a list like"),
    "wrong stage": (HOOK("", "graphferry_passes()", "return [Pass('a', 'late', print)]"), "stage 'late'"),
    "wrong default": (HOOK("", "graphferry_backends()", "Option('a', None, '')"), "default of the option"),
}


def names(toolkit):
    return [plugin.name for plugin in toolkit.plugins()]


def listing(command, flags=""):
    return {p["name"]: p for p in json.loads(command(f"plugins --json {flags}").stdout)["plugins"]}


def test_an_installed_plugin_is_listed_and_used(install, command):
    install("text", TEXT, distribution="acme-text")
    found = listing(command)["text"]
    assert (found["distribution"], found["version"], found["status"]) == ("acme-text", "1.2", "loaded")
    assert (
        "text (acme-text 1.2)\n  writes text (.txt)\n    -O level=1  How hard.\n" in command("plugins").stdout
    )
    assert command("convert m.onnx m.txt -O level=3 -O tidy").exit_code == 0
    assert Path("m.txt").read_text() == "('acme_text', {'level': 3, 'tidy': True, 'tag': ''})"


def test_options_reach_the_api_and_are_checked(install, command):
    install("text", TEXT)
    graphferry.convert("m.onnx", "m.txt", options={"level": "7", "tidy": "no", "tag": Path("a")})
    assert "{'level': 7, 'tidy': False, 'tag': 'a'}" in Path("m.txt").read_text()
    for options in ({"level": 1.5}, {"level": True}, {"tidy": "perhaps"}, {"tag": None}):
        with pytest.raises(UsageError, match="takes a value of type"):
            graphferry.convert("m.onnx", "m.txt", options=options)
    with pytest.raises(UsageError, match=r"unknown option 'levle'.*level, tidy"):
        graphferry.convert("m.onnx", "m.txt", options={"levle": 1})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_installed_plugin_gives_one_warning(install, command, fault):
    code, cause = FAULTS[fault]
    install("faulty", code)
    result = command("convert m.onnx m.xml")
    assert (result.exit_code, Path("m.xml").exists()) == (0, True)
    assert result.stderr.startswith("warning: plugin 'faulty' failed")
    assert result.stderr.count("warning:") == 1
    found = listing(command)["faulty"]
    assert (found["status"], found["backends"]) == ("failed", [])
    assert re.search(cause, found["failure"])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_plugin_that_was_asked_for_is_an_error(command, fault):
    code, cause = FAULTS[fault]
    Path("faulty.py").write_text(code)
    result = command("convert m.onnx m.xml --plugin faulty.py")
    assert (result.exit_code, Path("m.xml").exists()) == (1, False)
    assert re.search(f"(?s)error: plugin 'faulty.py' failed.*{cause}", result.stderr)


def test_a_host_learns_of_a_failure_once(install, command, caplog):
    install("faulty", "raise RuntimeError")
    toolkit = Toolkit()
    for _ in range(2):
        assert toolkit.convert("m.onnx", "m.xml").failed_plugins == ("faulty",)
    assert [(record.name, record.levelno) for record in caplog.records] == [("graphferry", logging.WARNING)]
    with pytest.raises(UsageError, match=r"no backend writes \.txt files.*'faulty' failed to load"):
        toolkit.convert("m.onnx", "m.txt")
    with pytest.raises(UnsupportedModelError, match="'faulty' failed to load: RuntimeError"):
        toolkit.convert(make_model([make_node("Op", [], ["y"], domain="acme")], {}, ["y"]), "m.xml")
    with pytest.raises(PluginError, match="'faulty' failed to load"):
        Toolkit(["faulty"])


def test_a_plugin_that_is_off_is_not_imported(install, command):
    install("faulty", "raise RuntimeError")
    assert command("convert m.onnx m.xml --disable-plugin faulty").stderr == ""
    assert command("convert m.onnx m.xml", GRAPHFERRY_DISABLE_PLUGINS="faulty ge").stderr == ""
    assert listing(command, "--disable-plugin faulty")["faulty"]["status"] == "off"
    assert "plugin 'ir' is switched off" in command("convert m.onnx m.xml --disable-plugin ir").stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--disable-plugin nobody", "no plugin 'nobody' to switch off"),
        ("--plugin absent.py", "absent.py does not exist"),
        ("--plugin nobody", "neither a .py file nor one of the installed plugins"),
    ],
)
def test_naming_a_plugin_that_is_not_there_is_a_wrong_call(command, flags, message):
    result = command(f"convert m.onnx m.xml {flags}")
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_command_shows_a_traceback_only_when_asked(command):
    Path("greedy.py").write_text(HOOK("", "resolve_constant()", "raise MemoryError"))
    result = command("convert m.onnx m.xml --plugin greedy.py")
    assert (result.exit_code, result.stderr) == (1, "error: out of memory\n")
    with pytest.raises(MemoryError):
        command("convert m.onnx m.xml --plugin greedy.py --debug")


def test_two_backends_for_one_suffix(install, command):
    install("rival", BACKEND.format(name="other", suffix=".xml"))
    result = command("convert m.onnx m.xml")
    assert result.exit_code == 2
    assert "'ir' and 'rival' each claim .xml files; choose with --to ir or --to other" in result.stderr
    assert command("convert m.onnx m.xml --to other").exit_code == 0
    assert "rival_plugin" in Path("m.xml").read_text()
    assert command("convert m.onnx m.xml --disable-plugin rival").exit_code == 0
    assert "<net" in Path("m.xml").read_text()


@pytest.mark.parametrize("call", ["m.xml", "m.txt", "m.xml --to ir"])
def test_two_backends_with_one_name(install, command, call):
    install("rival", BACKEND.format(name="ir", suffix=".txt"))
    message = "each claim the format 'ir'; switch one off with --disable-plugin ir or --disable-plugin rival"
    assert message in command(f"convert m.onnx {call}").stderr


def test_a_clash_does_not_stop_other_formats(install, command):
    install("one", TEXT)
    install("two", TEXT)
    assert command("convert m.onnx m.txt").exit_code == 2
    assert command("convert m.onnx m.xml").exit_code == 0


def test_two_frontends_for_one_file(install, command):
    install("rival", HOOK("", "graphferry_frontends()", "return [Frontend('other', ['.onnx'], print)]"))
    assert "'onnx' and 'rival' each claim .onnx files" in command("convert m.onnx m.xml").stderr
    assert command("convert m.onnx m.xml --disable-plugin rival").exit_code == 0


def test_entry_points_that_share_a_name_are_told_apart(install, command):
    install("text", TEXT, distribution="first")
    install("text", TEXT, distribution="second")
    assert (
        "--disable-plugin first:text or --disable-plugin second:text"
        in command("convert m.onnx m.txt").stderr
    )
    assert command("convert m.onnx m.txt --disable-plugin first:text").exit_code == 0
    assert "second" in Path("m.txt").read_text()


def test_a_host_has_exactly_the_plugins_that_it_chooses(install, tmp_path):
    class Own:
        @graphferry.hookimpl
        def graphferry_passes(self):
            return None

    install("faulty", "raise RuntimeError")
    install("text", TEXT)
    (tmp_path / "one.py").write_text(TEXT)
    module = importlib.import_module("text_plugin")
    chosen = ["onnx", tmp_path / "one.py", str(tmp_path / "one.py"), Own(), Own(), module]
    assert names(Toolkit(chosen, installed=False)) == ["onnx", "one.py", "Own", "Own#4", "text"]
    assert names(Toolkit([module], installed=False)) == ["text_plugin"]
    assert names(Toolkit([module])).count("text") == 1
    assert names(Toolkit(installed=False)) == []
    with pytest.raises(UsageError, match=r"as in \['onnx'\]"):
        Toolkit("onnx")


def test_a_file_shadows_no_module_and_leaves_nothing_behind(tmp_path):
    header = (
        "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass A:\n x: int\n"
    )
    (tmp_path / "json.py").write_text(header + TEXT)
    assert names(Toolkit([tmp_path / "json.py"], installed=False)) == ["json.py"]
    assert sys.modules["json"] is json
    assert [path.name for path in tmp_path.iterdir()] == ["json.py"]


def test_an_entry_point_may_name_an_object(install, command):
    code = f"{TEXT}\nclass holder:\n    class hooks:\n        graphferry_backends = graphferry_backends"
    install("text", code, attribute=":holder.hooks [extra]")
    assert command("convert m.onnx m.txt").exit_code == 0


def test_a_plugin_in_a_zip_is_found(install, tmp_path, monkeypatch):
    install("text", TEXT)
    with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as bundle:
        for file in (tmp_path / "site").rglob("*"):
            bundle.write(file, file.relative_to(tmp_path / "site"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "bundle.zip"), *sys.path[1:]])
    (found,) = [plugin for plugin in Toolkit().plugins() if plugin.name == "text"]
    assert (found.version, found.backends[0].name) == ("1.2", "text")


@pytest.mark.parametrize(("name", "suffix"), [("onnx", ".onnx"), ("other", ".onnx"), ("genai", ".txt")])
def test_a_fallback_gives_way_to_a_plugin_s_backend(install, command, name, suffix):
    install("rival", BACKEND.format(name=name, suffix=suffix))
    assert command(f"convert m.onnx out{suffix}").exit_code == 0
    assert "rival_plugin" in Path(f"out{suffix}").read_text()


def test_the_ir_reader_gives_way_to_a_plugin_s(install, command):
    assert command("convert m.onnx m.xml").exit_code == 0
    install("rival", HOOK("", "graphferry_frontends()", "return [Frontend('other', ['.xml'], lambda *_: 1)]"))
    assert "its frontend 'other' returned" in command("convert m.xml m.air").stderr
