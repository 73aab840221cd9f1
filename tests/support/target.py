"""Another release, processor or device, as TARGET_PYTHON and TARGET_DEVICE name it. See docs/targets.md.

python -m support.target STEP [PRECISION]     from the tests folder, runs every STEPth of ONNX's cases there
"""

import json
import os
import select
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from graphferry.errors import UnsupportedModelError
from support import TOOLKIT, assert_same, onnx_suite

PYTHON, DEVICE = shlex.split(os.environ.get("TARGET_PYTHON", "")), os.environ.get("TARGET_DEVICE", "CPU")
_SECONDS = 300


class Runtime:
    """One process that runs many files, since starting takes long under emulation. A crash restarts it."""

    def __init__(self):
        self._start()

    def _start(self):
        command = [*PYTHON, Path(__file__).with_name("target_runner.py")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.release, self.processor = json.loads(self._process.stdout.readline())

    def close(self):
        self._process.kill()
        self._process.communicate()

    def run(self, model, inputs, precision="f32", **options):
        """Convert a model for this release, and give its outputs. A failure to run is a RuntimeError."""
        with tempfile.TemporaryDirectory() as folder:
            TOOLKIT.convert(model, Path(folder, "m.xml"), options={"openvino": self.release, **options})
            np.savez(Path(folder, "inputs.npz"), *(x.astype(str) if x.dtype == object else x for x in inputs))
            print(json.dumps([folder, DEVICE, precision]), file=self._process.stdin, flush=True)
            answers = select.select([self._process.stdout], [], [], _SECONDS)[0]
            if not answers or not (line := answers[0].readline()):
                self.close()
                self._start()
                raise RuntimeError("the process died or hung")
            if error := json.loads(line):
                raise RuntimeError(error)
            return list(np.load(Path(folder, "outputs.npz")).values())

    def verdict(self, model, inputs, expected, precision):
        """right, refused, wrong or unloadable, and the details."""
        scale = max(
            (np.abs(y[np.isfinite(y)]).max(initial=0) for y in expected if y.dtype.kind == "f"), default=0
        )
        is_half = precision == "f16" or any(y.dtype == np.float16 for y in expected)
        try:
            got = self.run(model, inputs, precision)
            assert_same(got, expected, rtol=1e-3, atol=max(float(scale), 0.1) * (3e-2 if is_half else 1e-4))
        except (UnsupportedModelError, AssertionError, RuntimeError) as error:
            kinds = {UnsupportedModelError: "refused", AssertionError: "wrong"}
            return kinds.get(type(error), "unloadable"), " ".join(
                str(error).split()
            ) or "another shape or type"
        return "right", ""


def report(cases, precision="f32"):
    """Print the failures and the counts. Cases with types that NumPy lacks are left out."""
    runtime, counts = Runtime(), Counter()
    for name, model, inputs, expected in cases:
        if all(x.dtype.isbuiltin == 1 for x in (*inputs, *expected)):
            verdict, details = runtime.verdict(model, inputs, expected, precision)
            counts[verdict] += 1
            if details:
                print(name, verdict, details[-250:], sep="\t", flush=True)
    runtime.close()
    print(dict(counts))


if __name__ == "__main__":
    chosen = sorted(onnx_suite.cases().items())[:: int(sys.argv[1])]
    report(
        (
            (name, c.model, *([*map(onnx_suite._array, side)] for side in c.data_sets[0]))
            for name, c in chosen
        ),
        *sys.argv[2:],
    )
