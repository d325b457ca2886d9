"""The checks of the source's structure notice what they are for."""

import shutil
import subprocess

import pytest

from harness import REPOSITORY


def check(tree, script, files):
    """Runs a copy of the script on a tree of its own, and gives its complaints."""
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    (tree / "scripts").mkdir(exist_ok=True)
    copy = shutil.copy(REPOSITORY / "scripts" / script, tree / "scripts")
    subprocess.run(["git", "init", "--quiet", tree], check=True)
    result = subprocess.run([copy], capture_output=True, text=True, cwd=tree)
    complaints = result.stdout + result.stderr
    assert bool(result.returncode) == bool(complaints), complaints
    return complaints


@pytest.mark.parametrize(
    ("includes", "complaint"),
    [
        ({"broker/a/x.h": "broker/b/y.h", "broker/b/y.h": "base/z.h"}, None),
        ({"base/fs/x.h": "protocol/y.h"}, "base/ may include only"),
        ({"broker/x.h": "tests/y.h"}, "broker/ may include only"),
        ({"broker/a/x.h": "broker/b/y.h", "broker/b/z.h": "broker/a/w.h"}, "in a circle"),
        ({"broker/a/b/x.h": "broker/a/y.h", "broker/a/z.h": "broker/a/b/w.h"}, "in a circle"),
        ({"broker/a/b/x.h": "broker/c/y.h", "broker/c/z.h": "broker/a/d/w.h"}, "in a circle"),
    ],
)
def test_layers(tmp_path, includes, complaint):
    files = {name: f'#include "{header}"\n' for name, header in includes.items()}
    complaints = check(tmp_path, "check-layers", files)
    assert complaint in complaints if complaint else not complaints


def test_a_file_sees_only_what_it_includes(tmp_path):
    complaints = check(
        tmp_path,
        "check-includes",
        {
            "build/compile_commands.json": '[{"command": "c++ -I."}]',
            "base/a.h": "#pragma once\n#include <bitset>\nstruct A {};\n",
            "base/b.h": "#pragma once\nstruct B {};\n",
            "base/whole.cc": '#include "base/a.h"\nA a;\nstd::bitset<1> bits;\n',
            "base/lacks_ours.cc": '#include "base/b.h"\nA a;\n',
            "base/lacks_standard.cc": '#include "base/b.h"\nstd::bitset<1> bits;\n',
        },
    )
    assert "lacks_ours.cc:2" in complaints
    assert "lacks_standard.cc:2" in complaints
    assert "whole.cc" not in complaints


@pytest.mark.parametrize(
    ("first", "second", "complaint"),
    [
        ("struct A {\n  struct B {};\n};", "class B;\nstruct A::C {};\nstruct B {};", None),
        ("using A = std::chrono::seconds;", "using A = std::chrono::seconds;", None),
        ("struct A {};", "class A final : public B {};", "A names a type in base/x.h and in"),
        ("enum class A : int {};", "using A = int;", "A names a type in base/x.h and in"),
    ],
)
def test_no_two_types_share_a_name(tmp_path, first, second, complaint):
    opening = "#pragma once\n\n// What it is for.\n\n"
    files = {"base/x.h": opening + first, "broker/y.h": opening + second}
    complaints = check(tmp_path, "check-names", files)
    assert complaint in complaints if complaint else not complaints


def test_a_header_opens_with_a_comment(tmp_path):
    bare = "#pragma once\n\n#include <string>\n\n// Too late.\n"
    complaints = check(tmp_path, "check-names", {"base/x.h": bare, "tests/y.h": bare})
    assert complaints == "base/x.h must open with a comment that says what it is for\n"


@pytest.mark.parametrize(
    ("statement", "is_refused"),
    [
        ('co_await Say(Format("{}?", name));  // Not {this}.', False),
        ("if (!co_await IsReady()) co_return Error{};", False),
        ("co_await loop.Offload([path] { Remove(path); });", True),
        ("BH_CO_TRY(co_await Send(\n    Frame{text}));", True),
        ("auto size = is_cached ? cached : co_await Measure();", True),
    ],
)
def test_awaits_hold_nothing_that_gcc_miscompiles(tmp_path, statement, is_refused):
    complaints = check(tmp_path, "check-awaits", {"broker/x.cc": f"\n{statement}\n"})
    assert complaints.startswith("broker/x.cc:2: ") if is_refused else not complaints
