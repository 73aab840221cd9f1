"""Convert models of awkward shapes at a usual size and at ten times that, and print how the cost grows.

A growth of about 10 is linear. Times are of the processor, less that of a one-node model. The three take
turns, and the least time of each counts.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

COMMAND = Path(sys.executable).with_name("graphferry")
ROUNDS = 7
# For each family: its usual size, and the suffix that it is converted to.
FAMILIES = {
    "transposed_int4": (4096, ".xml"),
    "int4": (4096, ".air"),
    "listed_integers": (1_000_000, ".xml"),
    "reduced_weight": (2048, ".xml"),
    "loop_states": (1000, ".xml"),
    "insertions": (2000, ".xml"),
    "many_outputs": (1000, ".xml"),
    "edited_list": (600, ".xml"),
    "shifting_states": (300, ".xml"),
    "split_product": (500, ".xml"),
    "many_tables": (100, ".xml"),
    "many_thresholds": (600, ".xml"),
}


def make(family: str, size: int, folder: str) -> Path:
    """Have a child write a model, so that this process stays small."""
    path = Path(folder, f"{family}{size}.onnx")
    subprocess.run(
        [sys.executable, Path(__file__).with_name("families.py"), family, str(size), path], check=True
    )
    return path


def cost(model: Path, suffix: str) -> tuple[float, float]:
    """Convert a model, and return the seconds and the peak MB."""
    with subprocess.Popen(
        [COMMAND, "convert", model, model.with_suffix(suffix)], stdout=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{model.stem} did not convert")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(*names: str) -> None:
    print("| family | large size | seconds | growth | peak MB |\n| --- | --: | --: | --: | --: |")
    for name in names or FAMILIES:
        size, suffix = FAMILIES[name]
        with tempfile.TemporaryDirectory() as folder:
            models = make("many_outputs", 1, folder), make(name, size, folder), make(name, 10 * size, folder)
            rounds = [[cost(model, suffix) for model in models] for _ in range(ROUNDS)]
        (start, _), (small, _), (large, peak) = map(min, zip(*rounds, strict=True))
        growth = f"{(large - start) / (small - start):.1f}" if small - start > 0.03 else "-"
        print(f"| {name} | {10 * size:,} | {large:.2f} | {growth} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
