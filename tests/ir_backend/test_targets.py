"""The work-arounds on another release, processor or device. docs/targets.md says how to run these."""

import pytest

from graphferry.errors import UnsupportedModelError
from graphferry_ir._workarounds._workaround import workarounds
from support import assert_same, run_onnx
from support.reproducers import reproducers
from support.target import DEVICE, PYTHON, Runtime

WORKAROUNDS, REPRODUCERS = workarounds(), reproducers()
pytestmark = pytest.mark.skipif(not PYTHON, reason="TARGET_PYTHON names no other OpenVINO")


@pytest.fixture(scope="module")
def runtime():
    started = Runtime()
    yield started
    started.close()


def kinds(runtime):
    """The values of `only_on` that it answers to, beside its release."""
    if DEVICE == "GPU":
        return {"GPU", "float16"}
    return {"ARM", "float16"} if runtime.processor in ("aarch64", "arm64") else set()


def check(runtime, name, **options):
    model, feed, expected = REPRODUCERS[name]()
    precision = "f16" if WORKAROUNDS[name].only_on in kinds(runtime) - {"GPU"} else "f32"
    try:
        got = runtime.run(model, feed.values(), precision, **options)
    except UnsupportedModelError as error:
        pytest.skip(error.refusals[0].reason)
    assert_same(got, expected or run_onnx(model, feed), rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("name", WORKAROUNDS)
def test_it_gives_the_right_numbers(name, runtime):
    if (name, runtime.release) == ("uint32-shifted-as-int32", "2024.6"):
        pytest.xfail("the release clamps a uint32 input to int32")
    check(runtime, name)


@pytest.mark.parametrize("name", [name for name, w in WORKAROUNDS.items() if w.only_on])
def test_it_is_needed(name, runtime):
    only_on = WORKAROUNDS[name].only_on
    if only_on not in kinds(runtime) and runtime.release not in only_on:
        pytest.skip(f"the fault shows only on {only_on}")
    with pytest.raises((AssertionError, RuntimeError)):
        check(runtime, name, skip_workarounds=name)
