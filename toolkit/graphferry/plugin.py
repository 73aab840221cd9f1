"""What plugins hand to the registering hooks, and what they are handed in return."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from graphferry._io.export import Export, OutputFile
from graphferry.errors import PluginError
from graphferry.graph import Array, ElementType, Fact, Model
from graphferry.opset import Builder, Target
from graphferry.rewrite._context import CompressedWeight, PassContext

__all__ = [
    "API_VERSION",
    "Backend",
    "CompressedWeight",
    "Export",
    "Frontend",
    "Option",
    "Outline",
    "OutputFile",
    "Pass",
    "PassContext",
    "Runner",
    "Session",
]

API_VERSION = 2
"""It grows when plugins are given something new. A plugin states the least it needs as `GRAPHFERRY_API`."""

_Stage: TypeAlias = Literal["source", "simplified", "lowered"]


@dataclass(frozen=True)
class Option:
    """A setting of a frontend, backend or pass. It takes values of the same type as its default."""

    name: str
    default: bool | int | float | str
    help: str
    choices: Sequence[str] = ()
    """If given, the only texts besides the default that it takes, in any letter case."""

    def __post_init__(self) -> None:
        if type(self.default) not in (bool, int, float, str):
            raise PluginError(f"the default of the option {self.name!r} must be a bool, int, float or str")


@dataclass(frozen=True, eq=False)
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
    is_fallback: bool = False
    """Whether it gives way to another frontend that claims the same source."""

    def __post_init__(self) -> None:
        _check_suffixes(self)


@dataclass(frozen=True, eq=False)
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
    wants: Sequence[str] = ("resolve-control-flow",)
    """Which it wants of the passes that assume something of a target. docs/hooks.md lists them."""
    dialect: str = ""
    """The backend whose lowerings and passes it uses. By default it has its own."""
    target: Callable[[Builder, str, Mapping[str, Any]], Target] = Target
    """Makes what its lowerings are given, from a builder, the dialect and the options."""
    main_file: str = ""
    """If given, the destination is a folder, and `export.path` is the file of this name in it."""
    aliases: Sequence[str] = ()
    """Other names, in lower case, that people call it by. Its suffixes count as such already."""
    is_fallback: bool = False
    """Whether it gives way to another backend that claims its name or suffix."""

    def __post_init__(self) -> None:
        _check_suffixes(self)
        object.__setattr__(self, "dialect", self.dialect or self.name)


def _check_suffixes(format: Frontend | Backend) -> None:
    if not all(Path(f"x{suffix}").suffix.lower() == suffix for suffix in format.suffixes):
        raise PluginError(
            f"the suffixes of {format.name!r} must be a list like ['.abc'], not {format.suffixes!r}"
        )


@dataclass(frozen=True, eq=False)
class Pass:
    """A rewrite that edits a model in place, for one backend or for all.

    | stage | the graph |
    | --- | --- |
    | "source" | as read or built, with facts |
    | "simplified" | folded and pruned, in standard ops |
    | "lowered" | in the backend's own ops |

    Unless a pass returns False, for "nothing changed", the graph is then simplified or lowered again.
    """

    name: str
    stage: _Stage
    run: Callable[[Model, PassContext], bool | None]
    backend: str | None = None
    options: Sequence[Option] = ()
    when: Callable[[Mapping[str, Any]], object] | None = None
    """Given `context.options`, says whether the pass runs. By default it always does."""

    def __post_init__(self) -> None:
        if self.stage not in get_args(_Stage):
            raise PluginError(
                f"the pass {self.name!r} has the stage {self.stage!r}, not one of {get_args(_Stage)}"
            )


@dataclass(frozen=True)
class Outline:
    """What a written file shows of itself."""

    inputs: Mapping[str, Fact]
    outputs: Sequence[str]
    layers: Mapping[str, Sequence[str]]
    """For the name of each source node, the layers that were made from it."""
    types: frozenset[ElementType]
    """The element types that it stores or computes in."""
    tensors: frozenset[str] = frozenset()
    """The names that the tensors of its main graph have."""
    states: Sequence[str] = ()
    """Its variables. The name of each joins those of the source's input and output that it stands for."""
    weights: Mapping[ElementType, int] = field(default_factory=dict)
    """For each type, the number of elements in its constants of two or more dims."""


class Session(ABC):
    """One file on one device. It is pickled to a child process, where its methods are called."""

    runtime: str = ""
    """What the report calls it, if not what the runner does."""

    @abstractmethod
    def run(
        self, inputs: Mapping[str, Array], names: Sequence[str], replaced: Mapping[str, Array] = {}
    ) -> Mapping[str, Array]:
        """As `Runner.run`. Readers of a `replaced` tensor get that value, but it is shown as computed."""

    def arithmetic(self) -> ElementType:
        """The narrowest type that the device, of its own accord, computes this file in."""
        return ElementType.FLOAT


@dataclass(frozen=True, eq=False)
class Runner:
    """A way to run the files of the frontend or backend named `format`, on the named `runtime`.

    `run(path, inputs, names)` returns those of the named tensors, outputs or inner ones, that it can
    show. `inputs` is by name too; if it names an inner tensor, the model is cut there. It raises
    UsageError if its runtime is not installed, Unsupported if that cannot load the model, and
    InvalidModelError if the model fails on these inputs.

    With `outline`, `verify` finds the shapes, cuts and precision of a conversion by itself.
    `read_data(folder, names)` reads sets of inputs from a folder in the format's own layout, and
    `read_outputs` the outputs that are stored with them. With `session(path, device, precision)`, `verify`
    runs the file in a child process, on the user's device, and stretch by stretch. Either choice may be
    None, for the CPU and "f32"; the other precision is "default".
    """

    format: str
    run: Callable[[Path, Mapping[str, Array], Sequence[str]], Mapping[str, Array]]
    runtime: str = ""
    outline: Callable[[Path], Outline] | None = None
    read_data: Callable[[Path, Sequence[str]], Sequence[Mapping[str, Array]]] | None = None
    read_outputs: Callable[[Path, Sequence[str]], Sequence[Mapping[str, Array]]] | None = None
    session: Callable[[Path, str | None, str | None], Session] | None = None
