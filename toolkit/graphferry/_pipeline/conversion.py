"""One conversion: read a source, run the passes, and have a backend write the result."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from graphferry._io.atomic_output import Staging
from graphferry._io.export import Export
from graphferry._pipeline.loading import naming, read_model
from graphferry._pipeline.passes import ENTRIES, pipeline
from graphferry._pipeline.report import Progress, Report
from graphferry._pipeline.validation import check_graph
from graphferry._plugins.options import values_for
from graphferry._plugins.registry import Registry
from graphferry._support.log import log
from graphferry.errors import (
    GraphferryError,
    InvalidModelError,
    Misjudged,
    PluginError,
    UnsupportedModelError,
    UsageError,
)
from graphferry.graph import Graph, Model
from graphferry.opset import infer_facts
from graphferry.opset._folding.sharing import sharing_results
from graphferry.passes._fold import simplify
from graphferry.passes._shaping import Shaping
from graphferry.plugin import Backend, CompressedWeight, Pass, PassContext


class Conversion:
    """One run of a backend. `shorthands` are the options of passes that were given as keyword arguments."""

    def __init__(
        self,
        registry: Registry,
        backend: Backend,
        options: Mapping[str, object] = {},
        shorthands: Mapping[str, object] = {},
        progress: Callable[[Progress], object] | None = None,
        after_pass: Mapping[str, Callable[[Graph], object]] = {},
    ) -> None:
        self._registry, self._backend, self._given = registry, backend, options
        self._callback, self._after_pass = progress, after_pass
        self._interruption: BaseException | None = None
        self._warnings: dict[str, None] = {}
        self._notes: dict[str, None] = {}
        self._counts = Counter[str]()
        self._weights: list[CompressedWeight] = []
        self._thorough = True
        self._started = time.perf_counter()
        self._backend_options = values_for(backend, options)
        # An option of the backend keeps its meaning when a later release gives a pass one of that name.
        given = {**{k: v for k, v in options.items() if k not in self._backend_options}, **shorthands}
        for name in shorthands.keys() & options.keys() - self._backend_options.keys():
            if str(options[name]).casefold() != str(shorthands[name]).casefold():
                raise UsageError(f"{name} is given twice, as {shorthands[name]} and as {options[name]}")
        self._passes = pipeline(backend, registry.passes)
        self._options = dict(self._backend_options)
        for step in self._passes:
            self._options |= values_for(step, given)
        names = dict.fromkeys(step.name for step in self._passes)
        if unknown := after_pass.keys() - names:
            raise UsageError(f"no pass is named {min(unknown)!r}; the passes are: {', '.join(names)}")

    def run(self, source: object, path: Path, shaping: Shaping) -> Report:
        """Read, prepare and write. A source that can be read again is first tried with no look ahead."""
        if isinstance(source, str | os.PathLike | Model):
            self._thorough = False
            try:
                return self._attempt(source, path, shaping)
            except Misjudged as error:
                log("debug", f"starting again, since {error}")
            self._thorough, self._notes, self._counts, self._weights = True, {}, Counter(), []
        return self._attempt(source, path, shaping)

    def _attempt(self, source: object, path: Path, shaping: Shaping) -> Report:
        self._announce(Progress("reading"))
        model = read_model(self._registry, source, self._given, shaping, self._backend, self._passes)
        with naming(source), sharing_results():
            self.prepare(model)
            return self._write(model, path)

    def prepare(self, model: Model) -> None:
        """Rewrite the model, in place, into what the backend takes, or raise UnsupportedModelError."""
        if not model.graph.outputs:
            raise InvalidModelError("the model has no outputs")
        self._announce(Progress("lowering"))
        ops = self._registry.ops(self._backend.dialect)
        context = PassContext(
            ops,
            self._warn,
            self._options,
            self._note,
            self._count,
            self._progress,
            self._weights,
            self._thorough,
        )
        entries: dict[str, Pass] = {}
        has_facts = False
        try:
            for step in self._passes:
                if step.name == ENTRIES[step.stage] and entries.setdefault(step.stage, step) is step:
                    step.run(model, context)
                elif step.when is None or step.when(self._options):
                    if step.stage == "source" and not has_facts:
                        infer_facts(model.graph, ops)
                        has_facts = True
                    if step.run(model, context) is not False:
                        self._settle(model, step, entries[step.stage], context)
                if step.name in self._after_pass:
                    self._after_pass[step.name](model.graph)
        except UnsupportedModelError as error:
            for failure in self._registry.warnings:  # The missing rule may have been that plugin's.
                error.add_note(failure)
            raise

    def _settle(self, model: Model, step: Pass, entry: Pass, context: PassContext) -> None:
        """Bring the graph back to what its stage promises. It was sound before, so a fault is the pass's."""
        is_plugins = any(step is offer for offer in self._registry.passes)
        try:
            if is_plugins:
                check_graph(model.graph)
            if step.stage == "source":
                infer_facts(model.graph, context.ops)
            elif is_plugins and not self._backend.lowers:
                simplify(model.graph, context.ops)
            else:
                entry.run(model, context)
        except InvalidModelError as error:
            if not is_plugins:
                raise
            problem = f"its pass {step.name!r} left a faulty graph: {error}"
            raise PluginError(f"plugin {self._registry.owner(step)!r}: {problem}") from error

    def _write(self, model: Model, path: Path) -> Report:
        nodes = total = 0
        for node in model.graph.walk():
            if node.is_constant and (tensor := node.outputs[0].fact.value):
                total += tensor.nbytes
            else:
                nodes += 1
        try:
            files = self._write_files(model, path, total)
        except GraphferryError:
            if self._interruption:  # It came through the backend, but is the caller's own.
                raise self._interruption from None
            raise
        log("info", f"wrote {', '.join(map(str, files[:2]))}")
        return Report(
            format=self._backend.name,
            files=files,
            nbytes=sum(file.stat().st_size for file in files),
            nodes=nodes,
            compressed=self._counts["compress-to-float16"],
            kept_float32=self._counts.pop("keep-float32", 0),
            warnings=tuple(self._warnings),
            seconds=time.perf_counter() - self._started,
            failed_plugins=tuple(name for name, plugin in self._registry.plugins.items() if plugin.failure),
            rewrites=dict(self._counts),
            notes=tuple(self._notes),
            weights=tuple(self._weights),
        )

    def _write_files(self, model: Model, path: Path, total: int) -> tuple[Path, ...]:
        backend, registry, done = self._backend, self._registry, 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self._progress("writing", min(done, total), total)

        with Staging(model.source_files) as staging:
            advance(0)
            resolve = registry.resolve_constant
            export = Export(path, self._backend_options, staging, resolve, advance, self._warn, self._note)
            backend.write(model, export)
            if path not in staging.paths:
                problem = f"its backend {backend.name!r} did not write {path} through export.open"
                raise PluginError(f"plugin {registry.owner(backend)!r}: {problem}")
            advance(total)
        return tuple(dict.fromkeys([path, *staging.paths]))

    def _progress(self, stage: str, done: int, total: int) -> None:
        self._announce(Progress(stage, done, total))

    def _announce(self, progress: Progress) -> None:
        """Call the progress callback, and remember what it raises."""
        if self._interruption:
            raise self._interruption
        if not progress.done:
            log("debug", f"{progress.stage} for {self._backend.name}")
        try:
            if self._callback:
                self._callback(progress)
        except BaseException as error:
            self._interruption = error
            raise

    def _count(self, name: str) -> None:
        self._counts[name] += 1

    def _note(self, message: str) -> None:
        self._notes[message] = None

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings[message] = None
            log("warning", message)
