"""graphferry convert"""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import click

from graphferry import Progress, Report, Toolkit
from graphferry._api.toolkit import ProgressCallback
from graphferry._pipeline.destination import is_folder
from graphferry.cli._common import human_size, printable, say, with_precision, with_toolkit
from graphferry.cli._shaping import with_shaping
from graphferry.passes._shaping import Shaping

_WARNINGS_SHOWN, _WORST_SHOWN = 10, 3
_PAIR = re.compile(r"[^-].*=")
# Each of these flags is short for -O NAME=VALUE.
_OPTION_FLAGS = {
    "chip": ("910B|310P|310B", "Write an .air file in this Ascend chip's own forms, such as int8."),
    "device": ("CPU|GPU|NPU", "Work round only this OpenVINO device's faults, and --verify on it."),
    "openvino": ("RELEASE", "Write for OpenVINO 2022.3, 2023.3, 2024.6 or 2025.4, and those after it."),
}


def _with_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    for name, (metavar, help) in reversed(_OPTION_FLAGS.items()):
        command = click.option(f"--{name.replace('_', '-')}", name, metavar=metavar, help=help)(command)
    return command


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let --stateful stand alone, without taking a path that follows it for its pairs."""
        alone = [word == "--stateful" and not _PAIR.match(after) for word, after in pairwise([*args, ""])]
        words = ["--stateful=true" if is_alone else word for word, is_alone in zip(args, alone, strict=True)]
        return super().parse_args(ctx, words)


@click.command("convert", cls=_Command)
@click.argument("source", type=click.Path(path_type=Path, readable=False))
@click.argument("destination", required=False, type=click.Path(readable=False))
@click.option("--to", metavar="NAME", help="The format to write, if the suffix does not say.")
@click.option("--weights", metavar="int8|int4|fp16", help="Store weights in fewer bits where that is safe.")
@click.option("--group-size", type=int, metavar="N", help="How many weights share a scale; 64 at int4.")
@click.option("--fp16", is_flag=True, help="Short for --weights fp16.")
@click.option(
    "--stateful",
    metavar="[INPUT=OUTPUT,...]",
    multiple=True,
    help="Keep a decoder's caches, or the named pairs, inside the model from run to run.",
)
@click.option("--verify", is_flag=True, help="Then run both models, as the verify command does.")
@with_precision
@click.option(
    "-O", "--option", "options", metavar="NAME=VALUE", multiple=True, help="An option of a format or pass."
)
@click.option("--dump-after", metavar="PASS", multiple=True, help="Print the graph after a pass.")
@click.option("-v", "--verbose", is_flag=True, help="Also list the rewrites that were applied.")
@click.option("-o", "--output_model", "output_model", metavar="PATH", help="DESTINATION, as ovc spells it.")
@click.option(
    "--compress_to_fp16",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=False,
    help="--fp16, as ovc spells it.",
)
@_with_option_flags
@with_toolkit
@with_shaping
def command(
    toolkit: Toolkit,
    source: Path,
    destination: str | None,
    to: str | None,
    weights: str | None,
    group_size: int | None,
    fp16: bool,
    stateful: tuple[str, ...],
    verify: bool,
    precision: str | None,
    options: tuple[str, ...],
    dump_after: tuple[str, ...],
    verbose: bool,
    output_model: str | None,
    compress_to_fp16: bool,
    shaping: Shaping,
    **flags: str | None,
) -> None:
    """Convert SOURCE. The format follows DESTINATION: .xml for OpenVINO, .air for Ascend, or .onnx.

    DESTINATION may be a folder, and is the current one by default.
    """
    if destination and output_model:
        raise click.UsageError("give DESTINATION or --output_model, not both")
    if precision and not verify:
        raise click.UsageError(
            "--precision says how --verify runs the model; --weights says how it is stored"
        )
    path = _destination(toolkit, destination or output_model or ".", to)
    settings = {
        name: value if found else "true" for name, found, value in (o.partition("=") for o in options)
    }
    settings |= {name: value for name, value in flags.items() if value is not None}
    settings |= {"stateful": ",".join(stateful)} if stateful else {}
    dumps = dict.fromkeys(dump_after, lambda graph: click.echo(printable(str(graph))))
    with _progress_bar() as progress:
        report = toolkit.convert(
            source,
            path,
            to=to,
            compress_to_fp16=fp16 or compress_to_fp16,
            weights=weights,
            group_size=group_size,
            options=settings,
            progress=progress,
            after_pass=dumps,
            **shaping,
        )
    for warning in report.warnings[:_WARNINGS_SHOWN]:
        say(f"warning: {warning}")
    if len(report.warnings) > _WARNINGS_SHOWN:
        say(f"warning: and {len(report.warnings) - _WARNINGS_SHOWN} more")
    is_fp16 = fp16 or compress_to_fp16 or (weights or settings.get("weights", "")).strip().lower() == "fp16"
    click.echo(printable(_summary(report, is_fp16)))
    for note in *_compression(report), *report.notes:
        click.echo(printable(note))
    for name, count in report.rewrites.items() if verbose else ():
        click.echo(printable(f"{count:7,} {name}"))
    if verify:
        from graphferry.cli._verify import conclude

        known = {option.name for frontend in toolkit._registry.frontends for option in frontend.options}
        reading = {name: value for name, value in settings.items() if name in known}
        conclude(
            toolkit.verify(
                source,
                report.files[0],
                to=report.format,
                device=flags["device"],
                precision=precision,
                options=reading,
                **shaping,
            )
        )


def _destination(toolkit: Toolkit, given: str, to: str | None) -> str:
    """As with ovc, a new name without a suffix is that of a file."""
    if is_folder(given) or Path(given).suffix:
        return given
    return given + "".join(toolkit._registry.backend(to, ".xml").suffixes[:1])


def _summary(report: Report, compress: bool) -> str:
    first, *others = report.files
    files = (
        f"{first} and {others[0] if len(others) == 1 else f'{len(others)} side files'}" if others else first
    )
    text = f"Wrote {files}: {report.nodes} ops, {human_size(report.nbytes)}, {report.seconds:.2f} s"
    if compress:
        text += (
            f"; {report.compressed} constants compressed to float16, {report.kept_float32} kept as float32"
        )
    return text


def _compression(report: Report) -> Iterator[str]:
    """The sizes of the compressed weights, and those that rounding changed most."""
    if weights := report.weights:
        before, after = sum(w.nbytes_before for w in weights), sum(w.nbytes for w in weights)
        counts = ", ".join(f"{n} as {format}" for format, n in Counter(w.format for w in weights).items())
        yield f"Weights: {human_size(before)} -> {human_size(after)} ({counts})"
    if worst := sorted((w for w in weights if w.error), key=lambda w: -(w.error or 0))[:_WORST_SHOWN]:
        yield "Largest errors:"
        yield from (f"{w.error:8.2%}  {w.format}  {w.name} in {w.layer}" for w in worst)


@contextmanager
def _progress_bar() -> Iterator[ProgressCallback | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TaskProgressColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def show(at: Progress) -> None:
            bar.update(task, description=at.stage, completed=at.done, total=at.total or None)

        yield show
