"""A short, seeded run of each fuzzer under ASan and UBSan. tools/fuzz makes long ones."""

import sys

import pytest
from support import BUILD, ROOT, run

pytestmark = pytest.mark.variants

RUNS = {
    "nvtx_payload": 10_000,
    "settings": 2_000,
    "spool_reader": 5_000,
    "trace_reader": 60,
    "unwind_table": 50_000,
}


@pytest.mark.parametrize("source", sorted(ROOT.glob("tests/fuzz/*.cc")), ids=lambda file: file.stem)
def test_fuzzer_finds_nothing(source, tmp_path):
    target = source.stem.removesuffix("_fuzzer")
    fuzzer = BUILD / "asan/bin" / source.stem
    if not fuzzer.exists():
        pytest.skip(f"{fuzzer} is not built; tools/test builds it")
    run([sys.executable, source.with_name("seed.py"), target, tmp_path / "corpus"])
    # Without the libraries' coverage, libFuzzer would drop most seeds as no different.
    options = ["-seed=1", "-keep_seed=1", "-reload=0", f"-runs={RUNS[target]}"]
    result = run([fuzzer, *options, "corpus"], cwd=tmp_path, timeout=280)
    assert f"Done {RUNS[target]} runs" in result.stderr
