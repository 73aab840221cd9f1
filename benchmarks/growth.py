"""Convert models of awkward shapes at a usual size and at ten times that, and print how the cost grows.

A growth of about 10 is linear. Times are of the processor, less that of a one-node model.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

COMMAND = Path(sys.executable).with_name("graphferry")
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


def cost(family: str, size: int, suffix: str) -> tuple[float, float]:
    """The least seconds of three conversions, and the peak MB. A child makes the model, so we stay small."""
    with tempfile.TemporaryDirectory() as folder:
        maker = Path(__file__).with_name("families.py")
        subprocess.run([sys.executable, maker, family, str(size), Path(folder, "m.onnx")], check=True)
        costs = []
        for _ in range(3):
            command = [COMMAND, "convert", "m.onnx", f"out{suffix}"]
            with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as child:
                _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit(f"{family} did not convert")
            costs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
        return min(costs)


def main(*names: str) -> None:
    start = cost("many_outputs", 1, ".xml")[0]
    print("| family | large size | seconds | growth | peak MB |\n| --- | --: | --: | --: | --: |")
    for name in names or FAMILIES:
        size, suffix = FAMILIES[name]
        (small, _), (large, peak) = cost(name, size, suffix), cost(name, 10 * size, suffix)
        growth = f"{(large - start) / (small - start):.1f}" if small - start > 0.03 else "-"
        print(f"| {name} | {10 * size:,} | {large:.2f} | {growth} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
