"""The public names and their signatures are promises (docs/stability.md), so a change must be meant.

After one that is, run this file as a script to rewrite public_surface.txt.
"""

import enum
import importlib
import inspect
import itertools
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from graphferry import hookspecs

PACKAGES = ["graphferry", "graphferry_ge", "graphferry_ir", "graphferry_onnx"]
HANDED_OVER = (
    "Export Expr Inspection OpSet OutputFile PassContext PluginInfo Report Target Value Verdict".split()
)
PINNED = Path(__file__).with_name("public_surface.txt")


def public_modules():
    names = [*PACKAGES]
    for package in map(importlib.import_module, PACKAGES):
        names += [
            f"{package.__name__}.{m.name}" for m in pkgutil.iter_modules(package.__path__) if m.name[0] != "_"
        ]
    return sorted(names)


def parameters(function):
    """Without annotations, and with only such defaults as print alike everywhere."""

    def plain(p):
        is_simple = p.default is p.empty or isinstance(p.default, int | float | str | None)
        return p.replace(annotation=p.empty, default=p.default if is_simple else ...)

    found = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(p) for p in found if p.name != "self"])).replace("Ellipsis", "...")


def members(kind):
    """What the project's own classes in its ancestry define."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.partition(".")[0] in PACKAGES:
            found |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    public = [name for name in found if not name.startswith(("_", "test_")) or name == "__call__"]
    return {name: found[name] for name in sorted(public)}


def describe(name, thing):
    if inspect.isfunction(thing):
        yield name + parameters(thing)
    elif not inspect.isclass(thing) or thing.__module__.partition(".")[0] not in PACKAGES:
        yield name
    elif issubclass(thing, enum.Enum):
        yield f"{name}: {' '.join(thing.__members__)}"
    else:
        has_parameters = hasattr(thing, "_fields") or inspect.isfunction(thing.__init__)
        is_built = has_parameters and thing.__name__ not in HANDED_OVER
        yield name + (parameters(thing) if is_built else "")
    if inspect.isclass(thing):
        for key, member in members(thing).items():
            function = getattr(thing, key) if isinstance(member, staticmethod | classmethod) else member
            if not isinstance(member, enum.Enum):
                yield f"    .{key}" + (
                    parameters(function) if inspect.isfunction(function) or inspect.ismethod(function) else ""
                )


def surface():
    lines = []
    for module in map(importlib.import_module, public_modules()):
        for name in getattr(module, "__all__", ()):
            lines += describe(f"{module.__name__}.{name}", getattr(module, name))
    hooks = [name for name, found in vars(hookspecs).items() if hasattr(found, "graphferry_spec")]
    return lines + [f"hook {name}{parameters(getattr(hookspecs, name))}" for name in hooks]


def test_the_surface_is_the_pinned_one():
    assert surface() == PINNED.read_text("utf-8").splitlines()


def by_name(lines):
    """For each full name in a surface, its parameters or its members."""
    found, owner = {}, ""
    for line in lines:
        name, *rest = re.split(r"[(:] ?", line.strip().removesuffix(")"), maxsplit=1)
        owner = owner if name.startswith(".") else name
        found[name if name == owner else owner + name] = re.split(r",? ", "".join(rest)) if any(rest) else []
    return found


def test_every_released_call_still_works():
    """Parameters may be added only with defaults, and only where no position moves."""
    current = by_name(surface())
    for name, old in by_name(
        PINNED.with_name("released_surface.txt").read_text("utf-8").splitlines()
    ).items():
        new = current[name]
        positional = list(itertools.takewhile(lambda word: not word.startswith("*"), old))
        assert new[: len(positional)] == positional, name
        assert set(old) <= set(new), name
        assert all("=" in word or word.startswith("*") or word.isupper() for word in set(new) - set(old)), (
            name
        )


def test_every_module_that_makes_promises_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/stability.md").read_text("utf-8")
    promising = [name for name in public_modules() if getattr(importlib.import_module(name), "__all__", ())]
    assert [name for name in promising if f"`{name}`" not in page] == []


@pytest.mark.parametrize("module", public_modules())
def test_any_public_module_can_be_imported_first(module):
    subprocess.run([sys.executable, "-c", f"from {module} import *"], check=True)


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", "utf-8")
