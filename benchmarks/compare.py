"""Time graphferry beside ovc and a plain copy, and print the ratios as a Markdown table.

With no MODEL it makes its own models, one at a time, which takes 9 GB of temporary space and, for ovc,
9 GB of memory. The copy takes every file in a MODEL's folder. Needs a POSIX system and ovc.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

OWN_MODELS = ["embedded", "external", "transposed", "table", "deep"]
VARIANTS = {"plain": ("m.xml", False), "--fp16": ("m.xml", True), ".air": ("m.air", False)}
TOOLS = Path(sys.executable).parent


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(command: list[str | Path]) -> Cost:
    """Run a command in an empty folder. This process stays small, since a child's peak includes it."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{command[0]} failed")
        unit = 1 if sys.platform == "darwin" else 1024
        return Cost(time.perf_counter() - started, usage.ru_maxrss * unit / 2**20)


def row(name: str, model: Path, variant: str, rounds: int) -> str:
    """The three commands take turns, so that all meet the same machine. The first round only warms up."""
    output, fp16 = VARIANTS[variant]
    commands: list[list[str | Path]] = [
        [TOOLS / "graphferry", "convert", model, output, f"--compress_to_fp16={fp16}"],
        [TOOLS / "ovc", model, "--output_model", "m.xml", f"--compress_to_fp16={fp16}"],
        ["cp", *filter(Path.is_file, model.parent.iterdir()), "."],
    ]
    samples = [[run(command) for command in commands] for _ in range(rounds + 1)][1:]
    ours, ovc, copy = (
        Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*samples, strict=True)
    )
    to_copy = f"{ours.seconds / copy.seconds:.1f}" if copy.seconds > 0.1 else "-"
    return (
        f"| {name} | {variant} | {ours.seconds:.2f} | {ours.seconds / ovc.seconds:.2f} | {to_copy} "
        f"| {ours.megabytes:.0f} | {ovc.megabytes:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL", help="an .onnx file of your own")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each command; the median counts")
    parser.add_argument("--scale", default="1", help="the size of the benchmark's own models, such as 0.1")
    arguments = parser.parse_args()
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    print("| model | variant | seconds | time / ovc | time / copy | peak MB | ovc's peak MB |")
    print("| --- | --- | --: | --: | --: | --: | --: |")
    for model in map(Path.absolute, arguments.models):
        print(row(model.parent.name, model, "plain", arguments.rounds), flush=True)
    for name in [] if arguments.models else OWN_MODELS:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [sys.executable, Path(__file__).with_name("models.py"), name, folder, arguments.scale],
                check=True,
            )
            for variant in VARIANTS if name in ("embedded", "external") else ["plain"]:
                print(row(name, Path(folder, "model.onnx"), variant, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
