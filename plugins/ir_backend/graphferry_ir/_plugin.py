"""The entry point. It stays light: lxml and the lowerings are imported when IR is written."""

from graphferry import Model, hookimpl
from graphferry.opset import Lowerings
from graphferry.plugin import Backend, Export, Runner


@hookimpl
def graphferry_backends() -> list[Backend]:
    return [Backend("ir", [".xml"], _write)]


@hookimpl(trylast=True)
def graphferry_lowerings(backend: str) -> list[Lowerings] | None:
    return Lowerings.in_package("graphferry_ir._lowerings") if backend == "ir" else None


@hookimpl
def graphferry_runners() -> list[Runner]:
    from graphferry_ir._runner import RUNNER

    return [RUNNER]


def _write(model: Model, export: Export) -> None:
    from graphferry_ir._write.writer import write

    write(model, export)
