"""The entry point. It stays light: lxml and the lowerings are imported when IR is written."""

from graphferry import Model, hookimpl
from graphferry.opset import Lowerings
from graphferry.plugin import Backend, Export, Option, Pass, PassContext, Runner

_OPTIONS = (
    Option("device", "", "Work round only this device's faults.", choices=["CPU", "GPU", "NPU"]),
    Option("skip_workarounds", "", "The names of work-arounds to leave out, between commas."),
)


@hookimpl
def graphferry_backends() -> list[Backend]:
    return [Backend("ir", [".xml"], _write, options=_OPTIONS, wants=["resolve-control-flow", "tie-weights"])]


@hookimpl(trylast=True)
def graphferry_lowerings(backend: str) -> list[Lowerings]:
    packages = (
        ("_lowerings", "_workarounds.kernels") if backend == "ir" else ()
    )  # Later ones are tried first.
    return [lowers for package in packages for lowers in Lowerings.in_package(f"graphferry_ir.{package}")]


@hookimpl(trylast=True)
def graphferry_passes() -> list[Pass]:
    return [Pass("fusion-barriers", "lowered", _insert_barriers, backend="ir")]


@hookimpl
def graphferry_runners() -> list[Runner]:
    from graphferry_ir._runner import RUNNER

    return [RUNNER]


def _insert_barriers(model: Model, context: PassContext) -> bool:
    from graphferry_ir._workarounds._barriers import insert_barriers

    return insert_barriers(model, context)


def _write(model: Model, export: Export) -> None:
    from graphferry_ir._write.writer import write

    write(model, export)
