"""graphferry inspect"""

import json
from pathlib import Path

import click

from graphferry import Toolkit
from graphferry.cli._common import with_toolkit
from graphferry.cli._shaping import with_shaping
from graphferry.passes._shaping import Shaping


@click.command("inspect")
@click.argument("model", type=click.Path(path_type=Path, readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
@with_toolkit
@with_shaping
def command(toolkit: Toolkit, model: Path, as_json: bool, shaping: Shaping) -> None:
    """Show what MODEL takes, gives, holds and costs, and what each backend would refuse."""
    inspection = toolkit.inspect(model, **shaping)
    if as_json:
        click.echo(json.dumps(inspection.as_dict(), indent=2))
    else:
        from graphferry.cli._inspect_tables import show

        show(inspection)
