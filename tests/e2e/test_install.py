"""Each way of installing, used where neither the checkout nor any build folder can be seen.

The release is compiled once, by `pip install` of a git URL. tools/release is given the same URL,
and so finds that wheel in pip's cache.
"""

import json
import re
import shutil
import sys
import tarfile
import zipfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from e2e import foreign_files
from e2e.guides import follow_tutorial, record_python_example
from e2e.test_ranks import launcher
from support import BUILD, ROOT, STANDIN, by, report, require_namespaces, run

# Whichever test comes first waits for the compiler.
pytestmark = [pytest.mark.long, pytest.mark.timeout(3000)]

RELEASE_DEPS = BUILD / "deps/release"
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|util)\.so\.\d|ld-linux-.*")


def commit_working_tree(folder):
    """A git URL of the files as they are now, committed or not."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in run(listing, cwd=ROOT).stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run([*git, *words])
    return f"git+file://{folder}@{run([*git, 'rev-parse', 'HEAD']).stdout.strip()}#egg=gpuprof"


def pip_install(prefix, *arguments, **variables):
    """Installs into a virtual environment, which it makes if need be."""
    if not prefix.exists():
        run([sys.executable, "-m", "venv", prefix])
    # The compilers must not starve the tests that run meanwhile.
    run(["nice", "-n", 5, prefix / "bin/pip", "install", *arguments], timeout=2800, **variables)
    return prefix


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    work = tmp_path_factory.mktemp("release")
    url = commit_working_tree(work / "source")
    variables = {"PIP_CACHE_DIR": work / "cache", "GPUPROF_RELEASE_DEPS": RELEASE_DEPS}
    from_git = pip_install(work / "from-git", url, **variables)
    made = run([ROOT / "tools/release", work / "dist", url], timeout=2800, **variables)
    assert "Building wheel" not in made.stderr, "the release was compiled a second time"
    shutil.rmtree(work / "source")
    wheel, tarball = map(Path, made.stdout.splitlines())
    return SimpleNamespace(work=work, from_git=from_git, wheel=wheel, tarball=tarball)


@pytest.fixture(scope="module")
def from_git(release):
    return release.from_git


@pytest.fixture(scope="module")
def from_wheel(release):
    return pip_install(release.work / "from-wheel", "--no-index", release.wheel)


@pytest.fixture(scope="module")
def from_tarball(release):
    run(["tar", "-xf", release.tarball], cwd=release.work)
    unpacked = release.work / release.tarball.name.removesuffix(".tar.gz")
    return unpacked.rename(release.work / "moved")


@pytest.fixture(scope="module")
def from_cmake(tmp_path_factory):
    work = tmp_path_factory.mktemp("cmake")
    run(["cmake", "--install", BUILD, "--prefix", work / "installed"])
    return (work / "installed").rename(work / "moved")


@pytest.fixture(params=["cmake", "git", "wheel", "tarball"])
def prefix(request):
    return request.getfixturevalue(f"from_{request.param}")


@pytest.fixture
def elsewhere(tmp_path):
    """Runs a command in a folder of its own, with empty folders mounted over the project's."""
    require_namespaces()
    script = """
        for folder in "$1" "$2"; do mount -t tmpfs none "$folder" || exit; done
        shift 2; exec "$@"
    """
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    hidden = [(BUILD / "deps").resolve(), ROOT]
    return lambda *command, **options: run(
        [*unshare, *hidden, *command], **{"cwd": tmp_path} | options
    )


def shell_of(prefix, elsewhere):
    """A shell in which `prefix` is set up as the page on installing says."""
    python = Path(sys.executable).resolve().parent  # For a prefix that has none of its own.
    variables = {"PATH": f"{prefix}/bin:{python}:/usr/bin:/bin", "COLUMNS": 80}
    variables["PYTHONPATH"] = "" if (prefix / "pyvenv.cfg").exists() else prefix / "lib/python"
    return lambda command, folder: (
        elsewhere("bash", "-ec", f"exec 2>&1; {command}", cwd=folder, **variables).stdout
    )


def test_the_demo_and_the_tutorial_run_from_a_wheel(from_wheel, elsewhere, tmp_path):
    printed = follow_tutorial(shell_of(from_wheel, elsewhere), tmp_path, compares=False)
    assert "Predicted gain" in printed["gpuprof demo"]
    assert "main (train.py:43)" in printed["gpuprof summary slow"]


def test_python_records_imports_and_predicts(prefix, elsewhere, tmp_path):
    shell = shell_of(prefix, elsewhere)
    (tmp_path / "read.py").write_text(record_python_example(shell, tmp_path)[0])
    assert {"request 20", "tokenize 20"} <= set(shell("python3 read.py", tmp_path).splitlines())

    # The run ends with its kernel, which takes 1,000 µs.
    foreign_files.write(tmp_path / "torch.json", foreign_files.step(kernel=1000))
    shell("gpuprof import torch.json -o imported", tmp_path)
    (tmp_path / "predict.py").write_text(
        "import gpuprof, importlib.resources, os\n"
        "os.environ['PATH'] = ''\n"
        "print(gpuprof.whatif('imported', scale={'gemm': 0.5})['saving_ns'])\n"
        "print(importlib.resources.files(gpuprof).joinpath('py.typed').is_file())\n"
    )
    assert shell("python3 predict.py", tmp_path).splitlines()[-2:] == ["500000", "True"]
    assert (prefix / "share/gpuprof/demo/train.py").is_file()


def test_the_example_is_recorded_and_converted(prefix, elsewhere, tmp_path):
    elsewhere("test", "-e", ROOT / "CMakeLists.txt", status=1)
    shutil.copy(BUILD / "example/heat", tmp_path)
    gpuprof = prefix / "bin/gpuprof"
    variables = {
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
        "OMPI_MCA_pml": "ob1",
    }
    elsewhere("mpirun", "-n", 2, gpuprof, "record", "--", "./heat", **variables)
    elsewhere(gpuprof, "convert", "gprof-out", "-o", "exports")
    for rank in (0, 1):
        events = json.loads((tmp_path / f"exports/rank{rank}_trace.json").read_text())
        names = Counter(
            e.get("name") for e in events["traceEvents"] if e.get("cat") != "cpu_sample"
        )
        assert (names["step"], names["MPI_Sendrecv"]) == (1500, 3000)
        assert re.search(r";main;.*Step", (tmp_path / f"exports/rank{rank}_stacks.txt").read_text())
    elsewhere(gpuprof, "convert", "gprof-out", "--format", "sqlite", "-o", "tables")
    headers = [file.read_bytes()[:15] for file in (tmp_path / "tables").glob("*.sqlite")]
    assert headers == [b"SQLite format 3"] * 2
    elsewhere(gpuprof, "convert", "gprof-out", "--format", "html", "-o", "page")
    assert "Mike Bostock" in (tmp_path / "page/rank0_report.html").read_text()


def test_the_library_is_found_through_a_link_and_doctor_accepts_it(prefix, elsewhere, tmp_path):
    (tmp_path / "gpuprof").symlink_to(prefix / "bin/gpuprof")
    library = prefix / "lib/libgprof.so"
    assert elsewhere("./gpuprof", "--library-path").stdout == f"{library}\n"
    chart = elsewhere("./gpuprof", "doctor", "--python", Path(sys.executable).resolve()).stdout
    assert re.search(rf"^ok +library +{re.escape(str(library))},", chart, re.MULTILINE)
    for subject in ("output", "Python", "MPI"):
        assert re.search(rf"^ok +{subject} ", chart, re.MULTILINE), chart


def test_gpuprof_mpi_runs_with_the_machines_own_mpi(prefix, mpi):
    arguments = ["summary", ROOT / "tests/data/format-1", "--report", "nvtx"]
    alone = run([prefix / "bin/gpuprof", *arguments])
    shared = run([*launcher(mpi, 2), prefix / "bin/gpuprof-mpi", *arguments])
    assert shared.stdout == alone.stdout != ""


def binaries(prefix):
    files = (file for file in prefix.rglob("*") if file.is_file())
    return [file for file in files if file.read_bytes().startswith(b"\x7fELF")]


def versions_beyond_glibc_2_28(file):
    """The symbol versions that a file needs and that glibc 2.28 does not have."""
    listing = run(["readelf", "--version-info", "--wide", file]).stdout
    needs = re.findall(r"Name: (\S+) +Flags", listing.partition("Version needs")[2])
    assert any(name.startswith("GLIBC_2") for name in needs)

    def is_newer(name):
        family, _, number = name.partition("_")
        if family != "GLIBC":
            return not name.startswith(("ELFUTILS_", "ZLIB_", "XZ_"))  # We carry these.
        return not number.startswith("2.") or int(number.split(".")[1]) > 28

    return set(filter(is_newer, needs))


def test_a_release_needs_no_symbol_newer_than_glibc_2_28(from_tarball):
    files = binaries(from_tarball)
    assert {"gpuprof", "libgprof.so", "libdw.so.1"} <= {file.name for file in files}
    assert {f.name: newer for f in files if (newer := versions_beyond_glibc_2_28(f))} == {}


def test_the_check_of_versions_rejects_a_program_that_needs_glibc_2_30(tmp_path):
    (tmp_path / "new.c").write_text("int gettid(void); int main(void) { return gettid(); }")
    run(["cc", "new.c", "-o", "new"], cwd=tmp_path)
    assert "GLIBC_2.30" in versions_beyond_glibc_2_28(tmp_path / "new")


def test_a_release_carries_all_that_it_loads_besides_glibc(from_tarball, tmp_path):
    (tmp_path / "libdw.so.1").write_text("A cluster's own copy, which must not be chosen.")
    for file in binaries(from_tarball):
        listing = run(["ldd", file], LD_LIBRARY_PATH=tmp_path if file.name == "gpuprof" else "")
        for name, path in re.findall(r"(\S+) => (\S+)", listing.stdout):
            assert GLIBC.fullmatch(name) or Path(path).resolve().is_relative_to(from_tarball)
        folders = re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run(["readelf", "-d", file]).stdout)
        assert all(folder.startswith("$ORIGIN") and ":" not in folder for folder in folders)
    assert "lib/gpuprof" not in run(["ldd", from_tarball / "lib/libgprof.so"]).stdout


def test_a_release_records_and_reports_on_the_real_glibc_2_28(from_tarball, tmp_path, out):
    (glibc,) = RELEASE_DEPS.glob("conda/*/sysroot/lib64")
    (compiler,) = RELEASE_DEPS.glob("conda/bin/*-linux-gnu-g++")
    build = [compiler, "-std=c++20", "-O1", "-g", "-pthread", "-static-libstdc++", "-static-libgcc"]
    includes = [f"-I{ROOT}", f"-I{RELEASE_DEPS}/cuda/include"]
    program = tmp_path / "old"
    loader = glibc / "ld-2.28.so"
    old = [f"-Wl,--dynamic-linker={loader},--disable-new-dtags,-rpath={glibc}", "-ldl"]
    run([*build, *includes, ROOT / "tests/programs/cpu_scenarios.cc", "-o", program, *old])
    gpuprof = from_tarball / "bin/gpuprof"
    run([gpuprof, "record", "-o", out, "--", program, "threads"])

    on_old_glibc = [loader, "--library-path", glibc, gpuprof]
    summary = run([*on_old_glibc, "summary", out, "--report", "cpu", "--format", "json"])
    rows = by(json.loads(summary.stdout))
    for function in ("InPlainThread", "InMaskedThread", "InC11Thread"):
        (row,) = (row for name, row in rows.items() if name.startswith(function))
        assert row["total_ns"] == pytest.approx(300e6, rel=0.1)
    assert rows == by(report(out, "cpu"))


def test_the_licences_come_along(release):
    with tarfile.open(release.tarball) as tarball, zipfile.ZipFile(release.wheel) as wheel:
        listings = [tarball.getnames(), wheel.namelist()]
    projects = "bzip2 cli11 elfutils fmt gcc libboost liblzma nlohmann_json nvtx protozero xxhash"
    projects += " libunwind rapidjson zlib zstd"
    expected = ["LICENSE", "licenses/NOTICE", "licenses/web/d3.txt", "licenses/web/d3-flame-graph"]
    expected += [f"licenses/{name}/." for name in projects.split()]
    for names in listings:
        for pattern in expected:
            assert any(re.search(f"/share/doc/gpuprof/{pattern}", name) for name in names), pattern
    assert release.wheel.name.endswith("-py3-none-manylinux_2_28_x86_64.whl")


@pytest.mark.parametrize(("major", "standin"), [(12, BUILD / "standin12"), (13, STANDIN)])
def test_an_extra_brings_a_cupti_that_the_library_finds(release, tmp_path, major, standin):
    prefix = pip_install(tmp_path / "venv", f"{release.wheel}[cu{major}]")
    (cupti,) = prefix.glob(f"lib/**/libcupti.so.{major}")
    (tmp_path / "driver").mkdir()
    shutil.copy(STANDIN / "libcuda.so.1", tmp_path / "driver")
    doctor = [prefix / "bin/gpuprof", "doctor"]
    variables = {"LD_LIBRARY_PATH": tmp_path / "driver", "cwd": tmp_path}

    # NVIDIA's CUPTI is loaded ahead of any toolkit's, but cannot work with the stand-in's driver.
    log = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": tmp_path / "loader"}
    chart = run(doctor, status=1, **variables, **log).stdout
    assert re.search(rf"^problem +CUPTI .*(\n .*)*{re.escape(str(cupti))}", chart, re.MULTILINE)
    assert major == 13 or "too new" not in chart  # The driver is for CUDA 13.0.
    loads = (re.findall("init: (.*libcupti.*)", f.read_text()) for f in tmp_path.glob("loader.*"))
    assert {paths[0] for paths in loads if paths} == {str(cupti)}
    chart = run(doctor, status=1, GPROF_CUPTI=cupti, **variables).stdout
    assert re.search(rf"{re.escape(str(cupti))} (could not start|is (probably )?too new)", chart)

    shutil.copy(standin / cupti.name, cupti)
    chart = run(doctor, **variables).stdout
    assert re.search(rf"^ok +CUPTI +{re.escape(str(cupti))} recorded", chart, re.MULTILINE), chart
