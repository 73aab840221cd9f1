"""The work-arounds on another release, processor or device. docs/targets.md says how to run these."""

import functools
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from graphferry.errors import UnsupportedModelError
from graphferry_ir._workarounds._workaround import workarounds
from support import TOOLKIT, assert_same, run_onnx, target_runner
from support.reproducers import reproducers

PYTHON, DEVICE = shlex.split(os.environ.get("TARGET_PYTHON", "")), os.environ.get("TARGET_DEVICE", "CPU")
WORKAROUNDS, REPRODUCERS = workarounds(), reproducers()
pytestmark = pytest.mark.skipif(not PYTHON, reason="TARGET_PYTHON names no other OpenVINO")


def call(*arguments):
    command = [*PYTHON, target_runner.__file__, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


@functools.cache
def target():
    """Its release, and the values of `only_on` that it answers to."""
    release, processor = call().stdout.split()[-2:]
    kinds = {"GPU"} if DEVICE == "GPU" else {"ARM"} if processor in ("aarch64", "arm64") else set()
    return release, (kinds | {"float16"}) if kinds else kinds


def check_on_target(name, folder: Path, **options):
    model, feed, expected = REPRODUCERS[name]()
    try:
        TOOLKIT.convert(model, folder / "m.xml", options={"openvino": target()[0], **options})
    except UnsupportedModelError as error:
        pytest.skip(error.refusals[0].reason)
    np.savez(folder / "inputs.npz", **feed)
    run = call(folder, DEVICE, "f16" if WORKAROUNDS[name].only_on in target()[1] & {"float16"} else "f32")
    assert run.returncode == 0, run.stderr[-400:]
    got = list(np.load(folder / "outputs.npz").values())
    assert_same(got, expected or run_onnx(model, feed), rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("name", WORKAROUNDS)
def test_it_gives_the_right_numbers(name, tmp_path):
    check_on_target(name, tmp_path)


@pytest.mark.parametrize("name", [name for name, w in WORKAROUNDS.items() if w.only_on])
def test_it_is_needed(name, tmp_path):
    (release, kinds), workaround = target(), WORKAROUNDS[name]
    if workaround.only_on not in kinds and release not in workaround.only_on:
        pytest.skip(f"the fault shows only on {workaround.only_on}")
    with pytest.raises(AssertionError):
        check_on_target(name, tmp_path, skip_workarounds=name)
