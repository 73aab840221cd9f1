"""graphferry plugins"""

import dataclasses
import json
from collections.abc import Iterator, Sequence

import click

from graphferry import Toolkit
from graphferry._plugins.listing import FormatInfo, PluginInfo
from graphferry.cli._common import printable, with_toolkit
from graphferry.plugin import API_VERSION, Option

_OPS_NAMED = 6


@click.command("plugins")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, which names every op.")
@with_toolkit
def command(toolkit: Toolkit, as_json: bool) -> None:
    """List the plugins, what each offers, and why it failed if it did."""
    plugins = toolkit.plugins()
    if as_json:
        listing = {"api_version": API_VERSION, "plugins": list(map(dataclasses.asdict, plugins))}
        click.echo(json.dumps(listing, indent=2))
        return
    for plugin in plugins:
        source = f"{plugin.distribution} {plugin.version}" if plugin.distribution else plugin.origin
        click.echo(f"{click.style(printable(plugin.name), bold=True)} ({printable(source)})")
        for line in _details(plugin):
            click.echo(f"  {printable(line)}")


def _details(plugin: PluginInfo) -> Iterator[str]:
    if plugin.status != "loaded":
        yield plugin.failure or "switched off"
    for frontend in plugin.frontends:
        yield from _format("reads", frontend)
    for backend in plugin.backends:
        yield from _format("writes", backend)
    if plugin.ops:
        yield f"defines {_some(plugin.ops)}"
    for target, ops in plugin.lowerings.items():
        yield f"lowers {_some(ops)} for {target}"
    if plugin.passes:
        yield f"adds the passes {', '.join(plugin.passes)}"
        yield from _options(plugin.pass_options)
    if plugin.runners:
        yield f"runs {', '.join(plugin.runners)}"
    if plugin.resolves_constants:
        yield "resolves constants"


def _format(verb: str, format: FormatInfo) -> Iterator[str]:
    yield f"{verb} {format.name} ({' '.join(format.suffixes)})"
    yield from _options(format.options)


def _options(options: Sequence[Option]) -> Iterator[str]:
    for option in options:
        default = str(option.default).lower() if isinstance(option.default, bool) else option.default
        yield f"  -O {option.name}={default}  {option.help}"


def _some(ops: Sequence[str]) -> str:
    return ", ".join(ops) if len(ops) <= _OPS_NAMED else f"{len(ops)} ops"
