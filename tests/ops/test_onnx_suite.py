"""ONNX's own operator cases, from the installed package, on OpenVINO's CPU device."""

import fnmatch
import tomllib
from pathlib import Path

from support import onnx_suite


def expected_failures(names):
    """The verdict of each case that is known to fail."""
    groups = tomllib.loads(Path(__file__).with_name("onnx_suite_failures.toml").read_text())["failure"]
    expected = {}
    for group in groups:
        assert group["reason"]
        for pattern in group["cases"]:
            matches = fnmatch.filter(names, pattern)
            assert matches, f"{pattern} names no case"
            expected |= dict.fromkeys(matches, group["verdict"])
    return expected


def test_each_case_is_right_or_fails_as_listed():
    cases = onnx_suite.cases()
    expected = expected_failures(cases)
    surprises = [
        f"{name} is {verdict}, not {expected.get(name, 'right')}: {details[-300:]}"
        for name, verdict, details in onnx_suite.verdicts(cases)
        if verdict != expected.get(name, "right")
    ]
    assert not surprises, "\n".join(surprises)
