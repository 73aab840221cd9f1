"""ONNX's own operator cases, from the installed package, on OpenVINO's CPU device: as IR and via .air."""

import fnmatch
import itertools
import tomllib
from pathlib import Path

from support import onnx_suite


def expected_failures(names):
    """The verdict of each case and route that is known to fail."""
    groups = tomllib.loads(Path(__file__).with_name("onnx_suite_failures.toml").read_text())["failure"]
    expected = {}
    for group in groups:
        assert group["reason"]
        routes = [group["route"]] if "route" in group else onnx_suite.ROUTES
        for pattern in group["cases"]:
            matches = fnmatch.filter(names, pattern)
            assert matches, f"{pattern} names no case"
            expected |= dict.fromkeys(itertools.product(matches, routes), group["verdict"])
    return expected


def test_each_case_is_right_or_fails_as_listed():
    cases = onnx_suite.cases()
    expected = expected_failures(cases)
    surprises = [
        f"{name} as {route} is {verdict}, not {wanted}: {details[-300:]}"
        for name, route, verdict, details in onnx_suite.verdicts(cases)
        if verdict != (wanted := expected.get((name, route), "right"))
    ]
    assert not surprises, "\n".join(surprises)
