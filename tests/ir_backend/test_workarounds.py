"""Each work-around gives the right numbers, and the device still gives wrong ones without it."""

import multiprocessing
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import pytest
from numpy._core._multiarray_umath import __cpu_features__ as FEATURES

from graphferry.errors import UsageError
from graphferry_ir._workarounds._workaround import workarounds
from support import TOOLKIT, check
from support.reproducers import reproducers

WORKAROUNDS, REPRODUCERS = workarounds(), reproducers()
# The kind on which the reproducers were found. The device chooses other kernels elsewhere.
IS_REFERENCE_PROCESSOR = FEATURES.get("AVX2") and not FEATURES.get("AVX512F")


@pytest.fixture(scope="module")
def agrees():
    """Runs a reproducer in another process, since some faults crash it."""
    pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))]

    def run(name, **options):
        model, feed, expected = REPRODUCERS[name]()
        try:
            pools[-1].submit(
                check, model, feed, expected=expected, atol=1e-4, rtol=0, options=options
            ).result()
        except BrokenProcessPool:
            pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            return False
        except (AssertionError, RuntimeError):
            return False
        return True

    yield run
    for pool in pools:
        pool.shutdown()


@pytest.mark.parametrize("name", WORKAROUNDS)
def test_it_is_applied_and_gives_the_right_numbers(name, agrees, tmp_path):
    options = {"openvino": WORKAROUNDS[name].only_on[:6]} if WORKAROUNDS[name].fixed_in else {}
    assert name in TOOLKIT.convert(REPRODUCERS[name]()[0], tmp_path / "m.xml", options=options).rewrites
    assert agrees(name, **options)


@pytest.mark.parametrize("name", WORKAROUNDS)
def test_it_is_still_needed(name, agrees):
    only_on = WORKAROUNDS[name].only_on
    if only_on:
        pytest.skip(f"the fault shows only on {only_on}")
    is_gone = agrees(name, skip_workarounds=name)
    if is_gone and not IS_REFERENCE_PROCESSOR:
        pytest.skip("this processor's kernels do not have the fault")
    assert not is_gone


def test_every_reproducer_has_its_workaround():
    assert REPRODUCERS.keys() == WORKAROUNDS.keys()


def test_names_to_skip_are_checked_and_may_be_typed_loosely(tmp_path):
    model, path = REPRODUCERS["abs-moved-into-concat"]()[0], tmp_path / "m.xml"
    loose = {"skip_workarounds": " tile-unwritten; ABS_moved_into_concat,"}
    assert TOOLKIT.convert(model, path, options=loose).rewrites == {}
    with pytest.raises(UsageError, match="no work-around is named 'abs'"):
        TOOLKIT.convert(model, path, options={"skip_workarounds": "abs"})
