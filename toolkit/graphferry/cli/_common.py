"""What all subcommands share: the toolkit, and the way that errors end the process."""

import functools
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from graphferry import GraphferryError, Toolkit
from graphferry._io.atomic_output import ENDING_SIGNALS
from graphferry.errors import UsageError

with_precision = click.option(
    "--precision", metavar="f32|default", help="Verify in float32, or in the device's default precision."
)


def with_toolkit(function: Callable[..., None]) -> Callable[..., None]:
    """Add the plugin options and --debug to a command, which gets a Toolkit as its first argument."""

    @click.option(
        "--plugin", "plugins", metavar="FILE.py", multiple=True, help="Load a plugin from one file."
    )
    @click.option(
        "--disable-plugin",
        "disable",
        metavar="NAME",
        multiple=True,
        envvar="GRAPHFERRY_DISABLE_PLUGINS",
        show_envvar=True,
        help="Switch a plugin off.",
    )
    @click.option("--debug", is_flag=True, help="Show a traceback with an error.")
    @functools.wraps(function)
    def run(*, plugins: tuple[str, ...], disable: tuple[str, ...], debug: bool, **arguments: Any) -> None:
        try:
            with _warning_of_failures(Toolkit(plugins, disable=disable)) as toolkit:
                # Exiting unwinds, and so cleans up. Set any earlier, it would pass for a plugin's failure.
                for number in ENDING_SIGNALS:
                    if signal.getsignal(number) is not signal.SIG_IGN:  # As nohup leaves SIGHUP.
                        signal.signal(number, lambda number, _: sys.exit(128 + number))
                function(toolkit, **arguments)
        except (GraphferryError, MemoryError) as error:
            if debug:
                raise
            say("error: out of memory" if isinstance(error, MemoryError) else f"error: {error}")
            sys.exit(2 if isinstance(error, UsageError) else 1)

    return run


@contextmanager
def _warning_of_failures(toolkit: Toolkit) -> Iterator[Toolkit]:
    """Most plugins that fail do so as they load, but a hook is called only when the command needs it."""
    early = list(toolkit._registry.warnings)
    for warning in early:
        say(f"warning: {warning}")
    try:
        yield toolkit
    finally:
        for warning in toolkit._registry.warnings[len(early) :]:
            say(f"warning: {warning}")


def printable(text: str) -> str:
    """Text from a model, with what could steer a terminal escaped."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    """Write a line to standard error."""
    click.echo(printable(text), err=True)


def human_size(count: float) -> str:
    for unit, size in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return "1 byte" if count == 1 else f"{count:.0f} bytes"
