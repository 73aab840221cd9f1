"""A quick run of the fuzzer. `python tests/fuzz.py` makes a long one."""

from collections import Counter

import fuzz
import graphferry


def test_mutated_files_are_converted_or_refused():
    cases = list(fuzz.run(range(600)))
    assert [case for case in cases if case[2] not in ("converted", "refused")] == []
    tally = Counter(case[1:] for case in cases)
    assert len(tally) == 6, "each reader must both take and refuse some cases"


def test_the_fuzzer_notices_a_crash(monkeypatch):
    def crash(*_):
        raise KeyError

    cases = fuzz.run(range(100))
    next(cases)
    monkeypatch.setattr(graphferry.graph.Graph, "insert", crash)
    assert any(ending.startswith("KeyError at ") for _, _, ending in cases)
