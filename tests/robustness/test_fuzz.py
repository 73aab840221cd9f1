"""A quick run of the fuzzer. `python tests/fuzz.py` makes a long one."""

import warnings
from collections import Counter

import pytest

import fuzz
import graphferry


def test_mutated_files_are_converted_or_refused():
    cases = list(fuzz.run(range(600)))
    assert [case for case in cases if case[2] not in ("accepted", "refused")] == []
    tally = Counter(case[1:] for case in cases)
    assert len(tally) == 8, "each reader must both take and refuse some cases"


def crash(*_):
    raise KeyError


def leak(*_):
    warnings.warn("overflow", RuntimeWarning, stacklevel=1)
    raise graphferry.GraphferryError


@pytest.mark.parametrize(("fault", "finding"), [(crash, "KeyError at "), (leak, "RuntimeWarning at ")])
def test_the_fuzzer_notices_a_fault(monkeypatch, fault, finding):
    cases = fuzz.run(range(100))
    next(cases)
    monkeypatch.setattr(graphferry.graph.Graph, "insert", fault)
    assert any(ending.startswith(finding) for _, _, ending in cases)
