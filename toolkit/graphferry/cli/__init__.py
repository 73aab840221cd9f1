"""The `graphferry` command. Each subcommand is a module of this package that has a `command`."""

import importlib

import click

__all__ = ["main"]

_COMMANDS = ("convert", "inspect", "plugins", "verify")


class _Commands(click.Group):
    """Imports only the subcommand that is run."""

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
    """Convert ONNX models to OpenVINO IR and Ascend GraphEngine, with no vendor SDK.

    Exit status: 0 done, 1 the model was refused or differs, 2 a wrong call.
    """
