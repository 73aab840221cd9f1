"""What plugins hand to the registering hooks, and what they are handed in return."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from graphferry._export import Export, OutputFile
from graphferry.graph import Array, Model
from graphferry.opset import OpSet

__all__ = ["Backend", "Export", "Frontend", "Option", "OutputFile", "Pass", "PassContext", "Runner"]


@dataclass(frozen=True)
class Option:
    """A setting of a frontend or backend. It takes values of the same type as its default."""

    name: str
    default: bool | int | float | str
    help: str


@dataclass(frozen=True)
class Frontend:
    """A format to read.

    `read(source, options)` gets a Path, or else an object that `accepts` has approved. It returns a
    model in the standard op set, whose inputs and constants have facts and whose weights stay on disk.
    A file with an unknown suffix goes to the frontend that `recognizes` its first kilobyte.
    """

    name: str
    suffixes: Sequence[str]
    read: Callable[[Any, Mapping[str, Any]], Model]
    recognizes: Callable[[bytes], bool] | None = None
    accepts: Callable[[object], bool] | None = None
    options: Sequence[Option] = ()


@dataclass(frozen=True)
class Backend:
    """A format to write.

    `write(model, export)` gets a folded and pruned model of its own, in which constants have no inputs.
    If the backend `lowers`, every other node is one of its own ops; if not, they are standard ops.
    """

    name: str
    suffixes: Sequence[str]
    write: Callable[[Model, Export], None]
    lowers: bool = True
    options: Sequence[Option] = ()


@dataclass(frozen=True)
class PassContext:
    """What a pass needs besides the model."""

    ops: OpSet
    warn: Callable[[str], None]


@dataclass(frozen=True)
class Pass:
    """A rewrite that edits a model in place, for one backend or for all.

    | stage | the graph |
    | --- | --- |
    | "source" | as read or built, with facts |
    | "simplified" | folded and pruned, in standard ops |
    | "lowered" | in the backend's own ops |

    A pass that changes a graph before lowering returns True, and the graph is then simplified again.
    """

    name: str
    stage: Literal["source", "simplified", "lowered"]
    run: Callable[[Model, PassContext], bool | None]
    backend: str | None = None


@dataclass(frozen=True)
class Runner:
    """A way to run a format's files.

    `run(path, inputs, inner)` returns the model's outputs by name, and also those of the inner tensors
    named in `inner` that it can show.
    """

    format: str
    run: Callable[[Path, Mapping[str, Array], Sequence[str]], Mapping[str, Array]]
