"""The project's own scripts."""

import json
import re
import shutil
import sys

import pytest
from support import ROOT, run


@pytest.mark.parametrize(
    ("file", "include", "allowed"),
    [
        ("inject/a.cc", '"collector/channel.h"', True),
        ("tools/a.cc", '"collector/settings.h"', True),
        ("viewer-export/input/a.cc", '"collector/format/framing.h"', True),
        ("viewer-export/join/a.cc", '"collector/format/framing.h"', False),
        ("viewer-export/job/a.cc", '"viewer-export/input/inputs.h"', True),
        ("viewer-export/job/a.cc", '"viewer-export/input/gprof/wire.h"', False),
        ("tools/a.cc", '"viewer-export/input/gprof/wire.h"', False),
        ("viewer-export/export/html/a.cc", '"viewer-export/derive/facts.h"', True),
        ("viewer-export/derive/a.cc", '"viewer-export/reports/summary.h"', False),
        ("viewer-export/in_no_layer/a.cc", '"viewer-export/base/name.h"', False),
        ("tools/a.cc", '"inject/detect/mpi_abi.h"', True),
        ("tools/a.cc", '"inject/hook.h"', False),
        ("inject/detect/a.cc", '"inject/hook.h"', False),
        ("inject/detect/a.cc", '"collector/channel.h"', False),
        ("collector/a.cc", '"inject/detect/mpi_abi.h"', False),
        ("collector/a.cc", '"inject/hook.h"', False),
        ("collector/a.cc", "<inject/hook.h>", False),
        ("collector/a.cc", "<cupti.h>", False),
        ("collector/format/a.cc", '"collector/format/../log.h"', False),
        ("inject/a.cc", '"collector/format/trace.pb.h"', False),
        ("viewer-export/a.cc", '"collector/channel.h"', False),
    ],
)
def test_include_direction_check(tmp_path, file, include, allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include <string>\n#include {include}\n")
    check = [sys.executable, ROOT / "tools/check_includes.py", file]
    result = run(check, cwd=tmp_path, status=0 if allowed else 1)
    assert allowed or result.stderr.startswith(f"{file}:2:")


def in_namespace(text):
    return f"namespace a {{\nnamespace {{\n{text}\n}}\n}}\n"


HEADER = "namespace a {\nint Limit(long);\nnamespace b {\nstruct Kind {};\n}\n}\n"


@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        ("int One() { return 1; }", "int Two() { return 2; }", True),
        ("int Count(int) { return 1; }", "int Count(long) { return 2; }", False),
        ("struct Row final : Base {};", "template <typename T = int>\nclass Row {};", False),
        ("std::function<void(int)> Make() { return {}; }", "const int Make[] = {1};", False),
        ("constexpr int kA = 1, kB = 2;", "enum { kC, kB };", False),
        ("enum class E { kA };", "enum class F { kA };", True),
        ("struct A { int Size(); };", "int Size() { return 1; }", True),
        ('auto kText = R"(}; int One();)";  // int One();', "int One();", True),
        ("using b::Kind;", "using b::Kind;", True),
        ("using b::Kind;", "using c::Kind;", False),
        ("int Limit(int) { return 1; }", "", False),  # The second would call it for the header's.
        ("struct Kind {};", "", True),
        ("using namespace std;", "", False),
        ("#define One 1", "", False),
    ],
)
def test_sources_are_compiled_together_only_if_each_name_keeps_its_meaning(
    tmp_path, first, second, together
):
    (tmp_path / "header.h").write_text(HEADER)
    (tmp_path / "1.cc").write_text(in_namespace(first))
    (tmp_path / "2.cc").write_text('#include "header.h"\n' + in_namespace(second))
    result = run([sys.executable, ROOT / "tools/unity.py", "1.cc", "2.cc"], cwd=tmp_path)
    *groups, inputs = result.stdout.splitlines()
    assert sorted(groups) == (["1.cc|2.cc"] if together else ["1.cc", "2.cc"])
    assert inputs == "1.cc|2.cc|header.h"


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("int* Null() { return 0; }", "modernize-use-nullptr"),
        ("using b::Kind;", "misc-unused-using-decls"),
        ("namespace c = b;", "misc-unused-alias-decls"),
        ('#include "header.h"', "readability-duplicate-include"),
    ],
)
def test_clang_tidy_finds_a_fault_among_clean_files_until_it_is_gone(tmp_path, fault, check):
    clean = "using b::Kind;\nnamespace c = b;\nKind Make{}(c::Kind kind) {{ return kind; }}"
    texts = {"1.cc": clean.format(1), "2.cc": fault, "3.cc": clean.format(3)}
    for name, text in texts.items():
        (tmp_path / name).write_text(f'#include "header.h"\nnamespace a {{\n{text}\n}}\n')
    (tmp_path / "header.h").write_text(f"#pragma once\n{HEADER}")
    shutil.copy(ROOT / ".clang-tidy", tmp_path)
    (tmp_path / "build").mkdir()
    commands = [{"file": name, "command": f"c++ -I. -o x.o -c {name}"} for name in texts]
    (tmp_path / "build/compile_commands.json").write_text(json.dumps(commands))

    def findings(status):
        tidy = [sys.executable, ROOT / "tools/tidy.py", *texts]
        result = run(tidy, cwd=tmp_path, status=status, GPUPROF_TIDY_CACHE=tmp_path / "cache")
        return re.findall(r"(\w+\.cc):(\d+):\d+: error: .*\[([\w-]+)", result.stdout)

    assert findings(1) == findings(1) == [("2.cc", "3", check)]
    (tmp_path / "2.cc").write_text("")
    assert findings(0) == []


@pytest.mark.parametrize(("layer", "allowed"), [("base", True), ("derive", False)])
def test_a_forward_declaration_counts_as_an_include(tmp_path, layer, allowed):
    sources = {
        "viewer-export/join/a.h": "struct Dwarf;\nclass Waits;\n",
        f"viewer-export/{layer}/b.h": "class Waits final : public Fact {\n};\n",
    }
    for file, text in sources.items():
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_text(text)
    check = [sys.executable, ROOT / "tools/check_includes.py", *sources]
    result = run(check, cwd=tmp_path, status=0 if allowed else 1)
    assert allowed or result.stderr.startswith("viewer-export/join/a.h:2: declares Waits")
