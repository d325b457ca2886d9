"""Ready-made agents from npm, run for real in sandboxes whose one service is a scripted model.

BULKHEAD_TEST_AGENTS chooses the programs, as in "claude codex gemini".
"""

import contextlib
import os
import re

import pytest

from harness import REPOSITORY
from harness.downloads import DOWNLOAD_PATIENCE, npm_packages
from harness.models import Model, Shell, Use
from harness.pages import run_page

PACKAGES = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.3",
    "gemini": "@google/gemini-cli@0.72.0",
}
KEY_NAMES = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY", "gemini": "GEMINI_API_KEY"}
# Without one, Gemini CLI first asks a model which model to ask.
MODELS = {"claude": "", "codex": "", "gemini": "gemini-2.5-pro"}
KEY = "made-up-key-0123456789"
WEB_TOOLS = {"WebSearch", "WebFetch", "web_search", "google_web_search", "web_fetch"}
EXAMPLE = REPOSITORY / "topologies/examples/coding"
SLOW = 300  # Seconds for several starts of a large program.


def last(pattern, text):
    return re.findall(pattern, text)[-1]


def planner(text, moves):
    """Goes by the number of moves, so it needs the whole conversation in every turn."""
    match moves:
        case 0:
            return Use("ask", {"to": "coder", "body": "Write greeting.txt", "mail": True})
        case 2:
            bundle = last(r"Attached: (\S+/work.bundle)", text)
            pull = f"git pull --no-rebase --no-edit {bundle} HEAD"
            return Shell(f"{pull} && git bundle create /tmp/review.bundle HEAD")
        case 3:
            review = {"to": "reviewer", "body": "Review it", "attach": ["/tmp/review.bundle"]}
            return Use("ask", review | {"mail": True})
        case 1 | 4:
            return "I am waiting."
        case 5:
            return "The reviewer says: " + last(r"APPROVED, it reads \w+", text)
    return "You had asked: " + last(r"Greet the \w+", text)


def coder(text, moves):
    # Left uncommitted, and with a hook that must not come home.
    hook = "mkdir -p .git/hooks && echo 'exit 1' > .git/hooks/post-merge"
    return "It is written." if moves else Shell(f"echo hello > greeting.txt && {hook}")


def reviewer(text, moves):
    if moves:
        return "APPROVED, it reads " + last(r"found=(\w+)", text)
    bundle = last(r"Attached: (\S+/review.bundle)", text)
    return Shell(f"git fetch {bundle} HEAD && git show FETCH_HEAD:greeting.txt | sed s/^/found=/")


def team_script(text, moves):
    role = last(r"You are (planner|coder|reviewer)\b", text)
    return {"planner": planner, "coder": coder, "reviewer": reviewer}[role](text, moves)


def git(bulkhead, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return bulkhead.spawn("git", *identity, *args).wait().out


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
@pytest.mark.parametrize("program", os.environ.get("BULKHEAD_TEST_AGENTS", "claude").split())
def test_a_team_of_real_agents_brings_its_work_home(bulkhead, program):
    # Claude Code's script puts its native program in place.
    installed = npm_packages(PACKAGES[program], scripts=program == "claude")
    bulkhead.env["PATH"] += f":{installed}/node_modules/.bin"
    bulkhead.write("README", "A project\n")
    git(bulkhead, "init", "--quiet")
    git(bulkhead, "add", "README")
    git(bulkhead, "commit", "--quiet", "--message", "Begin")
    bulkhead.write("README", "A project, with an edit that is not committed\n")
    bulkhead.run("init", "--agent", program)

    with contextlib.closing(Model(team_script)) as model:
        written = (bulkhead.work / "team.yaml").read_text()
        topology, services = re.subn(r"https://[\w.]+", model.url, written)
        assert services == 1
        bulkhead.env[KEY_NAMES[program]] = KEY
        team = bulkhead.up(topology, "--param", f"model={MODELS[program]}")

        answer = team.run("ask", "planner", "Greet the world", "--into", "out", timeout=SLOW)
        assert answer.out.strip() == "The reviewer says: APPROVED, it reads hello"
        assert len(model.calls) == 10, "waiting for a colleague costs no call"
        trace = team.run("trace").out
        assert re.search(r"planner -> coder .*Write greeting.txt", trace)
        assert "denied" not in trace
        assert team.info()["usage"]["tokens"] == 2 * len(model.calls)
        assert not model.offered & WEB_TOOLS

        git(bulkhead, "fetch", "out/work.bundle", "HEAD:from-team")
        assert git(bulkhead, "diff", "--name-only", "from-team") == "greeting.txt\n"
        assert git(bulkhead, "rev-list", "--count", "HEAD..from-team") == "2\n"
        assert git(bulkhead, "log", "-1", "--format=%an", "from-team").startswith("coder.")
        assert not (bulkhead.work / ".git/hooks/post-merge").exists()

        assert all(KEY in str(headers) for headers in model.calls)
        everything = 'env; cat /proc/[0-9]*/environ; find "$HOME" /workspace -type f -exec cat {} +'
        assert KEY not in team.sh("planner", f"set +e; {everything}; true").out

        team.run("down")
        bulkhead.run("up", "--name", team.name)
        again = team.run("ask", "planner", "What did I ask?", timeout=SLOW)
        assert again.out.strip() == "You had asked: Greet the world"


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_the_guide_to_a_coding_team(bulkhead):
    def lone_planner(text, moves):
        file = "docs.txt" if "Now document that flag" in text else "quiet.txt"
        return "It is done." if moves % 2 else Shell(f"echo written > {file}")

    installed = npm_packages(PACKAGES["claude"], scripts=True)
    bulkhead.env["PATH"] += f":{installed}/node_modules/.bin"
    bulkhead.env["ANTHROPIC_API_KEY"] = KEY
    git(bulkhead, "init", "--quiet")
    git(bulkhead, "commit", "--quiet", "--allow-empty", "--message", "Begin")

    with contextlib.closing(Model(lone_planner)) as model:

        def use_the_stand_in():
            topology = bulkhead.work / "team.yaml"
            topology.write_text(re.sub(r"https://[\w.]+", model.url, topology.read_text()))

        run_page(bulkhead, "docs/guides/coding-team.md", timeout=SLOW, after_block=use_the_stand_in)
    assert git(bulkhead, "diff", "--name-only", "HEAD", "from-team") == "quiet.txt\n"
    assert git(bulkhead, "diff", "--name-only", "HEAD", "with-docs") == "docs.txt\nquiet.txt\n"


@pytest.mark.parametrize("program", PACKAGES)
def test_init_writes_the_example_and_replaces_nothing(bulkhead, program):
    bulkhead.write("team-roles.md", "Mine")
    assert "team-roles.md exists" in bulkhead.run("init", "--agent", program).err
    assert (bulkhead.work / "team-roles.md").read_text() == "Mine"
    for name, original in {"team.yaml": f"{program}.yaml", "team-turn.sh": "team-turn.sh"}.items():
        assert (bulkhead.work / name).read_text() == (EXAMPLE / original).read_text()
    bulkhead.run("init", "--agent", program, code=2)

    bulkhead.write(bulkhead.root / "bin" / program, "#!/bin/sh\n", 0o755)
    bulkhead.env["PATH"] += f":{bulkhead.root}/bin"
    assert KEY_NAMES[program] in bulkhead.run("check", "team.yaml").out


def test_init_names_the_agents_that_it_knows(bulkhead):
    assert "claude, codex, gemini" in bulkhead.run("init", "--agent", "cladue", code=2).err
    assert not list(bulkhead.work.iterdir())
