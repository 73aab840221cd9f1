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
# Whether this machine is of the kind that a fault's `only_on` names.
MACHINES = {"": True, "AVX-512": FEATURES.get("AVX512_SKX", False)}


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
    assert name in TOOLKIT.convert(REPRODUCERS[name]()[0], tmp_path / "m.xml").rewrites
    assert agrees(name)


@pytest.mark.parametrize("name", WORKAROUNDS)
def test_it_is_still_needed(name, agrees):
    if not MACHINES[WORKAROUNDS[name].only_on]:
        pytest.skip(f"the fault shows only on {WORKAROUNDS[name].only_on}")
    assert not agrees(name, skip_workarounds=name)


def test_every_reproducer_has_its_workaround():
    assert REPRODUCERS.keys() == WORKAROUNDS.keys()


def test_names_to_skip_are_checked_and_may_be_typed_loosely(tmp_path):
    model, path = REPRODUCERS["abs-moved-into-concat"]()[0], tmp_path / "m.xml"
    loose = {"skip_workarounds": " tile-unwritten; ABS_moved_into_concat,"}
    assert TOOLKIT.convert(model, path, options=loose).rewrites == {}
    with pytest.raises(UsageError, match="no work-around is named 'abs'"):
        TOOLKIT.convert(model, path, options={"skip_workarounds": "abs"})
