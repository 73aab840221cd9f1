"""graphferry verify"""

import dataclasses
import json
import sys
from pathlib import Path

import click

from graphferry import Toolkit, Verdict
from graphferry.cli._common import printable, with_precision, with_toolkit
from graphferry.cli._shaping import with_shaping
from graphferry.passes._shaping import Shaping

_PATH = click.Path(path_type=Path, readable=False)
_LISTED, _ROWS = 4, 8
_COLUMNS = {
    "max_error": ("max error", ".2e"),
    "relative_error": ("relative", ".2e"),
    "cosine": ("cosine", ".6f"),
    "top1": ("top-1", ".1%"),
    "kl": ("KL", ".2e"),
}


@click.command("verify")
@click.argument("source", type=_PATH)
@click.argument("converted", type=_PATH)
@click.option("--data", type=_PATH, help="Inputs, and outputs if any: an .npz file or ONNX test data.")
@click.option("--seed", default=0, help="The seed of the inputs, without --data.")
@click.option("--tolerance", type=float, help="The error allowed, as a share of an output's largest value.")
@click.option("--atol", default=1e-6, show_default=True, help="An error this small always passes.")
@click.option("--device", metavar="CPU|GPU|NPU", help="Where to run CONVERTED. By default, on the CPU.")
@with_precision
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@with_toolkit
@with_shaping
def command(
    toolkit: Toolkit,
    source: Path,
    converted: Path,
    data: Path | None,
    seed: int,
    tolerance: float | None,
    atol: float,
    device: str | None,
    precision: str | None,
    as_json: bool,
    shaping: Shaping,
) -> None:
    """Run SOURCE and CONVERTED on the same inputs. The exit status is 1 if they differ.

    Give the same --freeze and --output as to convert. This needs the extra graphferry[verify].
    """
    verdict = toolkit.verify(
        source,
        converted,
        data=data,
        seed=seed,
        tolerance=tolerance,
        atol=atol,
        device=device,
        precision=precision,
        **shaping,
    )
    conclude(verdict, as_json)


def conclude(verdict: Verdict, as_json: bool = False) -> None:
    """Print a verdict, and end the process if it is a difference."""
    if as_json:
        click.echo(json.dumps({"ok": verdict.ok, **dataclasses.asdict(verdict)}, indent=2))
    else:
        click.echo(printable("\n".join(_lines(verdict))))
    if not verdict:
        sys.exit(1)


def _lines(verdict: Verdict) -> list[str]:
    width = max(len(name) for name in ["output", *(output.name for output in verdict.outputs)])
    columns = {
        key: column
        for key, column in _COLUMNS.items()
        if key not in ("top1", "kl") or any(getattr(output, key) is not None for output in verdict.outputs)
    }
    inputs = _some([f"{name} {fact}" for name, fact in verdict.inputs.items()]) or "none"
    lines = [
        f"Inputs: {inputs}" + (f" (the last of {verdict.runs} sets)" if verdict.runs > 1 else ""),
        "  ".join([f"{'output':{width}}", *(f"{title:>9}" for title, _ in columns.values())]),
    ]
    first_rows, rest = verdict.outputs[:_ROWS], verdict.outputs[_ROWS:]
    for output in *first_rows, *(output for output in rest if output.problem):
        figures = [(getattr(output, key), spec) for key, (_, spec) in columns.items()]
        cells = "  ".join(f"{'-' if figure is None else format(figure, spec):>9}" for figure, spec in figures)
        lines.append(
            f"{output.name:{width}}  {cells}  {f'DIFFERS: {output.problem}' if output.problem else 'ok'}"
        )
    if errors := [output.relative_error or 0 for output in rest if not output.problem]:
        lines.append(f"Other outputs: {len(errors)} ok, with relative errors up to {max(errors):.2e}")
    if verdict.inner_tensors and verdict:
        lines.append(f"Inner tensors: {verdict.inner_tensors} compared, ok")
    if first := verdict.divergence:
        lines.append(f"First difference: node {first.node!r} ({first.op})")
        lines.append(f"  its tensor {first.tensor.name!r}: {first.tensor.problem}")
        lines += [f"  its layers: {_some(list(map(repr, first.layers)))}"] if first.layers else []
    lines += [f"Note: {note}" for note in verdict.notes]
    limit = f"tolerance {verdict.tolerance:g}, {verdict.precision}"
    return [
        *lines,
        f"The models {'agree' if verdict else 'differ'} on {' and '.join(verdict.runtimes)} ({limit}).",
    ]


def _some(texts: list[str]) -> str:
    return ", ".join(texts[:_LISTED]) + (f" and {len(texts) - _LISTED} more" if len(texts) > _LISTED else "")
