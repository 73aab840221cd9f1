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
    "input_type": ("--input-type", "[NAME=]TYPE", "The element type that will be fed: uint8."),
    "layout": ("--layout", "[NAME=]LAYOUT", "The layout that will be fed: NHWC."),
    "resize": ("--resize", "[NAME]", "Take images of any size, and stretch them to the model's."),
    "reverse_channels": ("--reverse-channels", "[NAME]", "Swap BGR and RGB, before --mean and --scale."),
    "mean": ("--mean --mean_values", "[NAME=]A,B,C", "Subtract this, in the model's order of channels."),
    "scale": ("--scale --scale_values", "[NAME=]A,B,C", "Then divide by this."),
}


def with_shaping(function: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, which gets them as the keyword argument `shaping`."""

    @functools.wraps(function)
    def run(*positional: Any, **arguments: Any) -> None:
        shaping = {key: texts for key in _FLAGS if (texts := arguments.pop(key))}
        if arguments.pop("reverse_input_channels"):
            shaping["reverse_channels"] = "*"
        if labels := arguments.pop("labels"):
            shaping["labels"] = labels
        function(*positional, shaping=shaping, **arguments)

    command: Callable[..., None] = run
    command = click.option("--labels", metavar="FILE", help="The names of the classes, one on each line.")(
        command
    )
    help = "--reverse-channels for every input of three channels, as mo spells it."
    command = click.option("--reverse_input_channels", is_flag=True, help=help)(command)
    for key, (flags, metavar, help) in reversed(_FLAGS.items()):
        bare: dict[str, Any] = {"is_flag": False, "flag_value": ""} if metavar == "[NAME]" else {}
        command = click.option(*flags.split(), key, metavar=metavar, multiple=True, help=help, **bare)(
            command
        )
    return command
