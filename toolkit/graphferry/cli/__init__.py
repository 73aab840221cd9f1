"""The `graphferry` command. Each subcommand is a module of this package that has a `command`."""

import errno
import gc
import importlib
import io
import itertools
import os
import sys
from typing import Any

import click

_COMMANDS = ("convert", "inspect", "plugins", "verify")


class _Commands(click.Group):
    """Imports only the subcommand that is run."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Run as a program. The process is then our own, and can be tuned as a library's never may."""
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin while the imports run.
        gc.set_threshold(1_000_000, 50, 100)  # A graph is many small objects, and nearly all stay alive.
        try:
            return self.main(*arguments, **keywords)
        finally:
            gc.freeze()  # So that exiting does not walk the graph.

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        """Run a command. What cannot be printed is escaped, and what cannot be written is an error."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().main(*arguments, **keywords)
        except OSError as error:
            if "--debug" in sys.argv:
                raise
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename
            sys.stdout = None  # Exiting would try to flush it again.
            sys.exit(
                f"error: cannot write the standard output: {error.strerror}" if is_full else f"error: {error}"
            )

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        """Keep a flag whose value may be left out from taking the model's file for that value."""
        name, command, rest = super().resolve_command(ctx, args)
        switches = {flag for p in getattr(command, "params", ()) if p.metavar == "[NAME]" for flag in p.opts}
        for k, (word, following) in enumerate(itertools.pairwise(rest[:])):
            if word in switches and following.lower().endswith((".air", ".onnx", ".xml")):
                rest[k] += "="
        return name, command, rest

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}._{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphferry")
def main() -> None:
    """Convert models between ONNX, OpenVINO IR and Ascend GraphEngine, with no vendor SDK.

    Exit status: 0 done, 1 the model was refused or differs, 2 a wrong call.
    """
