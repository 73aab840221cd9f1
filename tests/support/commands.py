"""Runs the command in this process."""

from click.testing import CliRunner

from graphferry.cli import main


def run(line, status=0):
    """What a command line prints. It must end with `status`."""
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output
