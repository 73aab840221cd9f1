"""The toolkit: a set of plugins, and the calls that use them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Unpack

from graphferry._io.atomic_output import Staging
from graphferry._pipeline.conversion import Conversion
from graphferry._pipeline.destination import choose_destination
from graphferry._pipeline.loading import load_model, naming
from graphferry._pipeline.report import Progress, Report
from graphferry._plugins.registry import Registry
from graphferry._plugins.selection import Choice
from graphferry._support.log import log
from graphferry.errors import UsageError
from graphferry.graph import Graph, Model, Node
from graphferry.opset import Builder
from graphferry.passes._shaping import Shaping
from graphferry.plugin import Export, PassContext

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from graphferry._inspect.inspection import Inspection
    from graphferry._plugins.listing import PluginInfo
    from graphferry._verify.verdict import Verdict

StrPath: TypeAlias = str | os.PathLike[str]
ProgressCallback: TypeAlias = Callable[[Progress], object]


class Toolkit:
    """A set of plugins, and the calls that use them. Threads may share one, and it pickles.

    It has the `installed` plugins, and then `plugins`, less those named in `disable`. Each of `plugins`
    is the name of an installed one, the path of a .py file, or a module or object with hooks. Later
    ones take precedence. If one of them fails that is an error; any other gives a warning.
    """

    def __init__(
        self, plugins: Iterable[object] = (), *, installed: bool = True, disable: Iterable[str] = ()
    ) -> None:
        self._choice = Choice.of(plugins, installed, disable)
        self._registry = Registry(self._choice.plugins())

    def __getstate__(self) -> Choice:
        return self._choice

    def __setstate__(self, choice: Choice) -> None:
        self._choice, self._registry = choice, Registry(choice.plugins())

    def plugins(self) -> list[PluginInfo]:
        """Each plugin, with what it offers or why it failed."""
        from graphferry._plugins.listing import list_plugins

        return list_plugins(self._registry)

    def builder(self, place: Graph | Node) -> Builder:
        """A builder that appends to a graph, or that inserts before a node and can `commit` in its place."""
        return PassContext(self._registry.ops(), lambda _: None).builder(place)

    def load(
        self, source: object, *, options: Mapping[str, object] | None = None, **shaping: Unpack[Shaping]
    ) -> Model:
        """Read a model and infer its facts. Weights stay where they are, so the files must too."""
        return load_model(self._registry, source, options or {}, shaping)

    def save(
        self,
        model: Model,
        destination: StrPath,
        *,
        to: str | None = None,
        compress_to_fp16: bool = False,
        weights: str | None = None,
        group_size: int | None = None,
        options: Mapping[str, object] | None = None,
        progress: ProgressCallback | None = None,
    ) -> Report:
        """Write a model in the format named `to`, or else in that of the suffix. The model is not changed."""
        if not isinstance(model, Model):
            raise UsageError(f"save takes a Model, not a {type(model).__name__}")
        return self.convert(
            model,
            destination,
            to=to,
            compress_to_fp16=compress_to_fp16,
            weights=weights,
            group_size=group_size,
            options=options,
            progress=progress,
        )

    def convert(
        self,
        source: object,
        destination: StrPath,
        *,
        to: str | None = None,
        compress_to_fp16: bool = False,
        weights: str | None = None,
        group_size: int | None = None,
        options: Mapping[str, object] | None = None,
        progress: ProgressCallback | None = None,
        after_pass: Mapping[str, Callable[[Graph], object]] | None = None,
        **shaping: Unpack[Shaping],
    ) -> Report:
        """`load`, then `save`. `after_pass={"simplify": print}` shows the graph after a pass."""
        backend, path = choose_destination(self._registry, source, destination, to)
        if compress_to_fp16 and str(weights).casefold() not in ("none", "fp16"):
            raise UsageError(f"weights is given twice, as fp16 and as {weights}")
        given = {"weights": "fp16" if compress_to_fp16 else weights, "group_size": group_size}
        shorthands = {name: value for name, value in given.items() if value is not None}
        conversion = Conversion(
            self._registry, backend, options or {}, shorthands, progress, after_pass or {}
        )
        return conversion.run(source, path, shaping)

    @contextmanager
    def export(self, destination: StrPath, *, protected: Iterable[Path] = ()) -> Iterator[Export]:
        """An Export for files that are not made from a Model. They appear together when the block ends.

        None of them may replace one of the `protected` files.
        """
        with Staging(protected) as staging:
            warn, note = (functools.partial(log, level) for level in ("warning", "info"))
            resolve = self._registry.resolve_constant
            yield Export(Path(destination), {}, staging, resolve, lambda _: None, warn, note)

    def inspect(
        self, source: object, *, options: Mapping[str, object] | None = None, **shaping: Unpack[Shaping]
    ) -> Inspection:
        """What a model takes, gives, holds and costs, and what each backend would refuse."""
        from graphferry._inspect.inspection import inspect_model

        model = self.load(source, options=options, **shaping)
        with naming(source):
            return inspect_model(model, self._registry)

    def verify(
        self,
        source: StrPath,
        converted: StrPath,
        *,
        to: str | None = None,
        data: StrPath | Mapping[str, ArrayLike] | None = None,
        seed: int = 0,
        tolerance: float | None = None,
        atol: float = 1e-6,
        device: str | None = None,
        precision: str | None = None,
        options: Mapping[str, object] | None = None,
        **shaping: Unpack[Shaping],
    ) -> Verdict:
        """Run a model and its conversion on the same inputs: `data`, or else seeded ones."""
        from graphferry._verify.verifying import verify

        return verify(
            self._registry,
            Path(source),
            Path(converted),
            to=to,
            data=data,
            seed=seed,
            tolerance=tolerance,
            atol=atol,
            device=device,
            precision=precision,
            options=options or {},
            shaping=shaping,
        )
