"""The way from a model to files: simplify, lower, compress, write."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from graphferry._io.atomic_output import Staging
from graphferry._io.export import Export
from graphferry._pipeline.loading import read_model
from graphferry._pipeline.report import Progress, Report
from graphferry._pipeline.validation import check_graph
from graphferry._plugins.options import values_for
from graphferry._plugins.registry import Registry
from graphferry._support.log import log
from graphferry.errors import GraphferryError, InvalidModelError, PluginError, UnsupportedModelError
from graphferry.graph import Model
from graphferry.opset import infer_facts
from graphferry.passes._control_flow import resolve_control_flow
from graphferry.passes._fold import separate_symbols, simplify
from graphferry.passes._lower import lower
from graphferry.passes._prune import prune
from graphferry.passes._tie_weights import tie_weights
from graphferry.plugin import Backend, Pass, PassContext


class Conversion:
    """One run of a backend. It consumes the model that it is given."""

    def __init__(
        self, registry: Registry, backend: Backend, progress: Callable[[Progress], object] | None = None
    ) -> None:
        self._registry, self._backend = registry, backend
        self._callback = progress
        self._interruption: BaseException | None = None
        self._warnings: dict[str, None] = {}
        self._compressed = self._kept = 0
        self._started = time.perf_counter()

    def announce(self, progress: Progress) -> None:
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

    def run(self, source: object, path: Path) -> Report:
        model = read_model(self._registry, source, {}, {}, self._backend)
        self.prepare(model)
        return self.write(model, path, values_for(self._backend, {}))

    def prepare(self, model: Model, compress_to_fp16: bool = False) -> None:
        """Rewrite the model into what the backend takes, or raise UnsupportedModelError."""
        graph, backend = model.graph, self._backend
        ops = self._registry.ops(backend.name)
        if not graph.outputs:
            raise InvalidModelError("the model has no outputs")
        self.announce(Progress("lowering"))
        separate_symbols(graph)
        self._run_passes("source", model)
        simplify(graph, ops)
        resolve_control_flow(graph, ops, self._warn)
        tie_weights(graph, ops)
        self._run_passes("simplified", model)
        if compress_to_fp16:
            self._compress(model)
        self._lower(model)
        self._run_passes("lowered", model)

    def write(self, model: Model, path: Path, options: Mapping[str, Any]) -> Report:
        """Have the backend write a prepared model."""
        nodes = done = total = 0
        for node in model.graph.walk():
            if node.is_constant and (tensor := node.outputs[0].fact.value):
                total += tensor.nbytes
            else:
                nodes += 1

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self.announce(Progress("writing", min(done, total), total))

        try:
            files = self._write(model, path, options, advance, total)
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
            compressed=self._compressed,
            kept_float32=self._kept,
            warnings=tuple(self._warnings),
            seconds=time.perf_counter() - self._started,
            failed_plugins=tuple(name for name, plugin in self._registry.plugins.items() if plugin.failure),
        )

    def _write(
        self, model: Model, path: Path, options: Mapping[str, Any], advance: Callable[[int], None], total: int
    ) -> tuple[Path, ...]:
        backend, registry = self._backend, self._registry
        with Staging(model.source_files) as staging:
            advance(0)
            backend.write(
                model, Export(path, options, staging, registry.resolve_constant, advance, self._warn)
            )
            if path not in staging.paths:
                problem = f"its backend {backend.name!r} did not write {path} through export.open"
                raise PluginError(f"plugin {registry.owner(backend)!r}: {problem}")
            advance(total)
        return tuple(dict.fromkeys([path, *staging.paths]))

    def _compress(self, model: Model) -> None:
        """Lowerings rearrange weights, so they go first, but only standard ops show what must be exact."""
        from graphferry.passes._compression.float16 import compress
        from graphferry.passes._compression.precision import mark_precise

        mark_precise(model.graph)
        self._lower(model)
        ops = self._registry.ops(self._backend.name)
        self._compressed, self._kept = compress(
            model.graph, ops, lambda *at: self.announce(Progress("compressing", *at))
        )

    def _lower(self, model: Model) -> None:
        if not self._backend.lowers:
            prune(model.graph)
            return
        try:
            warnings = lower(model.graph, self._backend.name, self._registry.ops(self._backend.name))
        except UnsupportedModelError as error:
            for failure in self._registry.warnings:  # The missing rule may have been that plugin's.
                error.add_note(failure)
            raise
        for message in warnings:
            self._warn(message)

    def _run_passes(self, stage: str, model: Model) -> None:
        ops = self._registry.ops(self._backend.name)
        passes = [
            p for p in self._registry.passes if p.stage == stage and p.backend in (None, self._backend.name)
        ]
        if passes and stage == "source":
            infer_facts(model.graph, ops)
        for rewrite in passes:
            if rewrite.run(model, PassContext(ops, self._warn)) is not False:
                self._settle(model, rewrite)

    def _settle(self, model: Model, rewrite: Pass) -> None:
        """Bring the graph back to what the stage promises. It was sound before, so a fault is the pass's."""
        ops = self._registry.ops(self._backend.name)
        try:
            check_graph(model.graph)
            if rewrite.stage == "source":
                infer_facts(model.graph, ops)
            elif rewrite.stage == "lowered" and self._backend.lowers:
                self._lower(model)
            else:
                simplify(model.graph, ops)
        except InvalidModelError as error:
            problem = f"its pass {rewrite.name!r} left a faulty graph: {error}"
            raise PluginError(f"plugin {self._registry.owner(rewrite)!r}: {problem}") from error

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings[message] = None
            log("warning", message)
