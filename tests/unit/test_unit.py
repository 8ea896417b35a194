"""Runs the GoogleTest suites: optimised, and under the sanitizers."""

import re

import pytest
from support import BUILD, run

OPTIMISED = ["bin/collector_tests", "bin/inject_tests", "bin/viewer_tests"]
SANITIZED = ["asan/bin/collector_tests", "asan/bin/viewer_tests", "tsan/bin/collector_tests"]
SUITES = [pytest.param(suite, marks=pytest.mark.quick) for suite in OPTIMISED]
SUITES += [pytest.param(suite, marks=pytest.mark.variants) for suite in SANITIZED]


@pytest.mark.parametrize("suite", SUITES)
def test_suite(suite):
    if not (BUILD / suite).exists():
        pytest.skip(f"build/{suite} is not built; tools/test builds it")
    result = run([BUILD / suite, "--gtest_brief=1"], timeout=280)
    assert re.search(r"PASSED +\] [1-9]\d* tests", result.stdout)
