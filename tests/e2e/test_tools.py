"""`tools`: installs of the host's in a sandbox.

The venvs are real. pyenv, uv, nvm and rustup are stand-ins: their layouts, with scripts in them.
"""

from pathlib import Path

import pytest

TOOLCHAIN = ".rustup/toolchains/stable-x86_64-unknown-linux-gnu"
NODE = ".nvm/versions/node/v22.1.0"
PYTHON = ".pyenv/versions/3.12.4"
UV_PYTHON = ".local/share/uv/python/cpython-3.13.1-linux-x86_64-gnu"
UV_TOOL = ".local/share/uv/tools/linter"
CREDENTIALS = (
    ".cargo/credentials.toml",
    ".npmrc",
    ".pypirc",
    ".local/share/uv/credentials/credentials.toml",
    f"{NODE}/etc/npmrc",
    f"{PYTHON}/pip.conf",
    f"{UV_TOOL}/uv-receipt.toml",
)


@pytest.fixture
def home(bulkhead):
    """The user's home, with an install by each manager on PATH, and credentials beside them."""
    home = Path(bulkhead.env["HOME"])
    for program, says in {
        ".cargo/bin/rustup": "proxy",
        f"{TOOLCHAIN}/bin/cargo": "cargo",
        f"{TOOLCHAIN}/bin/rustc": "rustc",
        f"{NODE}/bin/node": "node 22",
        ".pyenv/shims/python": "pyenv shim",
        ".pyenv/versions/3.11.9/bin/python": "python 3.11",
        f"{PYTHON}/bin/python": "python 3.12",
        f"{UV_PYTHON}/bin/python3": "python 3.13",
        ".local/bin/unrelated": "unrelated",
    }.items():
        bulkhead.write(home / program, f"#!/bin/sh\necho {says}\n", 0o755)
    bulkhead.write(home / UV_TOOL / "bin/linter", f"#!{home / UV_TOOL}/bin/python\n", 0o755)
    bulkhead.write(home / UV_TOOL / "pyvenv.cfg", f"home = {home / UV_PYTHON}/bin\n")
    (home / UV_TOOL / "bin/python").symlink_to(home / UV_PYTHON / "bin/python3")
    (home / ".local/bin/linter").symlink_to(home / UV_TOOL / "bin/linter")
    (home / ".cargo/bin/cargo").symlink_to("rustup")
    bulkhead.write(home / ".rustup/settings.toml", 'default_toolchain = "stable"\n')
    bulkhead.write(home / ".pyenv/version", "3.11.9\n")
    bulkhead.write(".python-version", "3.12\n")
    for name in CREDENTIALS:
        bulkhead.write(home / name, "marked-credential\n")
    home.chmod(0o700)
    folders = (".pyenv/shims", f"{NODE}/bin", ".cargo/bin", ".local/bin")
    bulkhead.env["PATH"] = "".join(f"{home / f}:" for f in folders) + bulkhead.env["PATH"]
    return home


EVERY_KIND = "agents: {a: {tools: [python, node, cargo, linter]}, b: {}}"


@pytest.mark.each_user
def test_installs_run_and_their_credentials_stay_behind(bulkhead, home):
    team = bulkhead.up(EVERY_KIND)
    ran = team.sh("a", "python; node; cargo; rustc; linter; ! command -v unrelated")
    assert ran.out == "python 3.12\nnode 22\ncargo\nrustc\npython 3.13\n"
    assert team.sh("a", f"grep -R marked- {home}", code=1).out == ""
    assert "Read-only" in team.exec("a", "touch", home / NODE / "x", code=1).err
    team.sh("b", f"test ! -e {home}")


def test_check_lists_exactly_what_is_exposed(bulkhead, home):
    bulkhead.topology(EVERY_KIND)
    found = bulkhead.run("check", "team.yaml", "--json").json()["tools"]["a"]
    assert {each["kind"]: each["exposes"] for each in found["installs"]} == {
        "pyenv": [f"{home}/{PYTHON}"],
        "nvm": [f"{home}/{NODE}"],
        "rustup": [f"{home}/{TOOLCHAIN}"],
        "uv": [f"{home}/{UV_PYTHON}", f"{home}/{UV_TOOL}"],
    }
    assert set(found["masked"]) == {f"{home}/{name}" for name in CREDENTIALS[-3:]}
    listed = bulkhead.run("check", "team.yaml").out
    assert f"{home}/{NODE} read-only, for the tool node (nvm)" in listed
    assert f"{home}/{NODE}/etc/ has npmrc emptied" in listed


def test_the_starter_chooses_the_version_and_a_resumed_session_keeps_it(bulkhead, home):
    bulkhead.broker_pid()
    bulkhead.topology("agents: {a: {tools: python}}")
    bulkhead.run("up", "team.yaml", env={"PYENV_VERSION": "3.11.9"})
    bulkhead.run("shutdown")
    bulkhead.run("up", "--name", "team")
    assert bulkhead.run("exec", "team", "a", "--", "python").out == "python 3.11\n"


@pytest.mark.each_user
def test_a_venv_imports_its_editable_project_from_the_agents_copy(bulkhead):
    bulkhead.spawn("python3", "-m", "venv", "--without-pip", ".venv").wait()
    (packages,) = bulkhead.work.glob(".venv/lib/*/site-packages")
    bulkhead.write(packages / "library.py", "")
    bulkhead.write(packages / "__editable__.app-1.pth", f"{bulkhead.work}/src\n")
    mapping = f"MAPPING: dict[str, str] = {{'flat': '{bulkhead.work}/other/flat'}}\n"
    bulkhead.write(packages / "__editable___flat_1_finder.py", mapping)
    bulkhead.write("src/app.py", "print('original')\n")
    bulkhead.write("other/flat/__init__.py", "")
    bulkhead.write(".gitignore", ".venv\n")
    team = bulkhead.up("agents: {a: {workspace: ., tools: [./.venv]}}")
    script = "sed -i s/original/copy/ src/app.py; cd /; python -c 'import library, flat, app'"
    assert team.sh("a", script).out == "copy\n"


def test_a_missing_program_suggests_tools(bulkhead, home):
    bulkhead.write("script", "#!/bin/sh\ncargo\n", 0o755)
    team = bulkhead.up("agents: {a: {}}")
    assert "`tools: [cargo]`" in team.exec("a", "cargo", code=127).err
    for run, hint in {
        "[cargo]": "`tools: [cargo]`",
        "cd / && cargo build": f"the host has {home}/.cargo/bin/cargo, which `tools: [cargo]`",
        "[agentlink, serve, --, cargo]": "`tools: [cargo]`",
        "./script": "`files` can bring in a script, and `tools` an install",
    }.items():
        bulkhead.topology(f"lead: a\nagents:\n  a:\n    files: [script]\n    run: {run}")
        assert hint in bulkhead.run("run", "team.yaml", code=1).err


@pytest.mark.parametrize("command", ["check", "up"])
def test_a_tool_that_cannot_be_given_is_refused(bulkhead, home, command):
    for tool, why in {"absent": "not on PATH", "'~'": "would expose all of your home"}.items():
        bulkhead.topology(f"agents: {{a: {{tools: [{tool}]}}}}")
        assert why in bulkhead.run(command, "team.yaml", code=2).err
