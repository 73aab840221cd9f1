"""The way from a model to files: simplify, lower, compress, write."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from graphferry._export import Export
from graphferry._registry import Registry
from graphferry._report import Progress, Report
from graphferry._staging import Staging
from graphferry.errors import InvalidModelError, OutputError
from graphferry.graph import Model
from graphferry.opset import infer_facts
from graphferry.passes import prune, simplify
from graphferry.passes._compress import Compression, compress
from graphferry.passes._fold import separate_symbols
from graphferry.passes._lower import lower
from graphferry.passes._precision import mark_precise
from graphferry.passes._structures import resolve_structures
from graphferry.plugin import Backend, PassContext

_log = logging.getLogger("graphferry")


class Saving:
    """One run of a backend. It consumes the model that it is given."""

    def __init__(
        self, registry: Registry, backend: Backend, progress: Callable[[Progress], object] | None = None
    ) -> None:
        self._registry, self._backend = registry, backend
        self._progress = progress or (lambda _: None)
        self._warnings: dict[str, None] = {}
        self._compression = Compression(0, 0)
        self._started = time.perf_counter()

    def prepare(self, model: Model, compress_to_fp16: bool = False) -> None:
        """Rewrite the model into what the backend takes, or raise UnsupportedModelError."""
        graph, backend = model.graph, self._backend
        ops = self._registry.ops(backend.name)
        if not graph.outputs:
            raise InvalidModelError("the model has no outputs")
        self._progress(Progress("lowering"))
        separate_symbols(graph)
        self._run_passes("source", model)
        simplify(graph, ops)
        resolve_structures(graph, ops, self._warn)
        self._run_passes("simplified", model)
        if compress_to_fp16:
            mark_precise(graph)
        self._lower(model)
        if compress_to_fp16:
            self._compression = compress(graph, ops, lambda *at: self._progress(Progress("compressing", *at)))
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
            self._progress(Progress("writing", min(done, total), total))

        with Staging(model.source_files) as staging:
            advance(0)
            export = Export(path, options, staging, self._registry.resolve_constant, advance, self._warn)
            self._backend.write(model, export)
            if path not in staging.paths:
                raise OutputError(f"the {self._backend.name} backend did not write {path}")
            advance(total)
        files = tuple(dict.fromkeys([path, *staging.paths]))
        return Report(
            format=self._backend.name,
            files=files,
            nbytes=sum(file.stat().st_size for file in files),
            nodes=nodes,
            compressed=self._compression.compressed,
            kept_float32=self._compression.kept,
            warnings=tuple(self._warnings),
            seconds=time.perf_counter() - self._started,
        )

    def _lower(self, model: Model) -> None:
        if self._backend.lowers:
            for message in lower(model.graph, self._backend.name, self._registry.ops(self._backend.name)):
                self._warn(message)
        else:
            prune(model.graph)

    def _run_passes(self, stage: str, model: Model) -> None:
        ops = self._registry.ops(self._backend.name)
        for rewrite in self._registry.passes:
            if rewrite.stage != stage or rewrite.backend not in (None, self._backend.name):
                continue
            if stage == "source":
                infer_facts(model.graph, ops)
            changed = rewrite.run(model, PassContext(ops, self._warn))
            if changed and stage == "simplified":
                simplify(model.graph, ops)
            elif changed and stage == "lowered":
                self._lower(model)

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings[message] = None
            _log.info("warning: %s", message)
