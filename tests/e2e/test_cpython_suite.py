"""CPython's own tests of signals, processes, threads and files, with and without the preload."""

import importlib.util
import os
import sys
from xml.etree import ElementTree

import pytest
from support import record, run


def failures(results):
    cases = list(ElementTree.parse(results).iter("testcase"))
    assert len(cases) > 30
    bad = ("failure", "error")
    return {case.get("name") for case in cases if any(case.find(tag) is not None for tag in bad)}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("module", ["signal", "subprocess", "threading", "os"])
def test_cpython_fails_nothing_more_under_the_preload(out, tmp_path, module):
    if not os.environ.get("CPYTHON_SUITE"):
        pytest.skip("takes minutes; set CPYTHON_SUITE=1 to run it")
    if importlib.util.find_spec(f"test.test_{module}") is None:
        pytest.skip("this Python was installed without its test suite")
    suite = [sys.executable, "-m", "test", f"test_{module}", "--junit-xml"]
    options = {"status": None, "cwd": tmp_path, "timeout": 400}
    record(out, [*suite, tmp_path / "profiled.xml"], **options)
    if profiled := failures(tmp_path / "profiled.xml"):
        run([*suite, tmp_path / "plain.xml"], **options)
        assert profiled <= failures(tmp_path / "plain.xml")
    assert list(out.glob("*.gprof"))
