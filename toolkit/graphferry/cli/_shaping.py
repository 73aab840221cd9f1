"""The flags that shape a model, shared by `convert`, `inspect` and `verify`."""

import functools
from collections.abc import Callable
from typing import Any

import click

_FLAGS = {
    "dims": ("--dim", "NAME=SIZE", "Set a named dim everywhere: batch=1, sequence=1..512, total=2*past."),
    "inputs": ("--input", "NAME[SHAPE]", "An input, or an inner tensor to start from: 'x[1,3,?,1..8],y'."),
    "input_shape": ("--input_shape", "NAME:SHAPE", "Input shapes, as atc spells them: 'x:1,3,8,8;y:1,8'."),
    "outputs": ("--output", "NAME", "An output, or an inner tensor to end at."),
    "freeze": ("--freeze", "NAME=VALUE", "Make an input a constant: sr=16000."),
}


def with_shaping(function: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, which gets them as the keyword argument `shaping`."""

    @functools.wraps(function)
    def run(*positional: Any, **arguments: Any) -> None:
        shaping = {key: texts for key in _FLAGS if (texts := arguments.pop(key))}
        function(*positional, shaping=shaping, **arguments)

    command: Callable[..., None] = run
    for key, (flag, metavar, help) in reversed(_FLAGS.items()):
        command = click.option(flag, key, metavar=metavar, multiple=True, help=help)(command)
    return command
