"""Limits, the default protection, the unit, logouts and reboots, under a real systemd with cgroups
v2. The guest has 1 GiB of memory and a disk of its own, which bound every hog."""

import json
import re

import pytest

from harness.guest import Guest

pytestmark = [pytest.mark.slow, pytest.mark.root, pytest.mark.timeout(1800)]

ECHO = {"run": ["agentlink", "serve", "--", "cat"]}
SHELL = {"run": ["agentlink", "serve", "--", "sh"], "attempts": 1}
# It holds its first message until the file `go` is there, and one lost attempt would be its last.
HOLDER = {
    "run": "exec agentlink serve -- sh -c 'test -e go || { touch go; sync; sleep 9999; }; cat'",
    "attempts": 1,
}
HOLDERS = {"free": HOLDER, "limited": HOLDER | {"limits": {"memory": "128MiB"}}}
SCOPE = r"/bulkhead-\w+\.scope/"


@pytest.fixture
def guest(tmp_path):
    guest = Guest(tmp_path)
    try:
        guest.boot()
        yield guest
    finally:
        guest.cut_power()
        (tmp_path / "root.img").unlink()


def up(shell, name, agents, wrapper="", code=0):
    topology = json.dumps({"agents": agents})
    return shell.run(f"{wrapper} bulkhead up - --name {name} <<'END'\n{topology}\nEND", code)


def ps(shell, name):
    session = json.loads(shell.run(f"bulkhead ps {name} --json"))
    return session | {"agents": {agent["name"]: agent for agent in session["agents"]}}


def until_ps(shell, name, pattern):
    shell.run(f"until bulkhead ps {name} | grep -Eq '{pattern}'; do sleep 0.5; done")


def status(shell):
    return json.loads(shell.run("bulkhead status --json"))


def cgroup_of(shell, pid):
    return shell.run(f"cut -c4- /proc/{pid}/cgroup").strip()


def hold_messages(shell, name):
    """Gives each holder a request that it holds, and one that waits. Returns their ids."""
    up(shell, name, HOLDERS)
    asks = [f"bulkhead ask {name} {agent} job --detach" for agent in HOLDERS for _ in range(2)]
    requests = shell.run("\n".join(asks)).split()
    for agent in HOLDERS:
        shell.run(
            f"bulkhead exec {name} {agent} -- sh -c 'until [ -e go ]; do sleep 0.2; done; sync'"
        )
    return requests


def assert_all_answered(shell, name, requests):
    assert ps(shell, name)["dead_letters"] == 0
    for request in requests:
        assert shell.run(f"bulkhead wait {name} {request} --timeout 120") == "job"


def assert_still_held(shell, name):
    session = ps(shell, name)
    assert session["dead_letters"] == 0
    for agent in session["agents"].values():
        assert (agent["state"], agent["lives"], agent["held"]) == ("running", 1, 1)


def test_every_limit_holds_for_an_ordinary_user(guest):
    user = guest.log_in()
    checks = {
        check["name"]: check for check in json.loads(user.run("bulkhead doctor --json"))["checks"]
    }
    # The check of `cpus` is a timing, which emulation spoils. The kernel's count is read below.
    failed = {name for name, check in checks.items() if check["status"] != "ok"}
    assert failed - {"cpus"} == {"git", "skopeo"}
    assert checks["protection"]["detail"].count("by cgroups v2") == 3

    up(user, "t", {"a": {"run": "while :; do :; done", "limits": {"cpus": 0.25}}})
    life = "/sys/fs/cgroup" + cgroup_of(user, ps(user, "t")["agents"]["a"]["pid"])
    assert user.run(f"cat {life}/cpu.max") == "25000 100000\n"
    guest.until(f"grep 'nr_throttled [1-9]' {life}/cpu.stat")


def test_the_default_protection_holds_for_an_ordinary_user(guest):
    user = guest.log_in()
    large = {"run": "dd if=/dev/zero bs=40M count=1 | agentlink serve -- cat"}
    up(user, "t", {"neighbour": large, "tmp": SHELL, "storm": SHELL, "filler": SHELL})
    broker = status(user)["pid"]
    life = "/sys/fs/cgroup" + cgroup_of(user, ps(user, "t")["agents"]["storm"]["pid"])
    assert re.search(SCOPE + r"bulkhead-sandboxes-\w+/bulkhead-\w+$", life)
    assert user.run(f"cat {life}/cpu.weight") == "100\n"

    user.run("bulkhead pause t storm")
    assert "frozen 1" in user.run(f"cat {life}/bulkhead-*/cgroup.events")
    user.run("bulkhead resume t storm")

    # Threads count as processes, and are quicker to make under emulation.
    storm = """python3 -c '
import _thread, time
_thread.stack_size(65536)
try:
    for count in range(3000): _thread.start_new_thread(time.sleep, (600,))
except RuntimeError: print(count)'"""
    made = int(user.run(f"bulkhead ask t storm - <<'END'\n{storm}\nEND"))
    assert int(user.run(f"cat {life}/pids.max")) - 10 < made < 3000

    fill = "head -c 1000M /dev/zero > /tmp/all; sleep 600"
    reply = json.loads(user.run(f"bulkhead ask t tmp '{fill}' --json 2> /dev/null", code=1))
    assert reply["ended"] == "memory"

    guest.root.run("fallocate -l $(($(df --output=avail -k / | tail -1) - 400000))K /ballast")
    user.run("bulkhead send t filler 'head -c 500M /dev/zero > big'")
    until_ps(user, "t", "filler +paused .*filling the disk")

    assert user.run("bulkhead ask t neighbour hello; pgrep -cx dd") == "hello1\n"
    assert status(user)["pid"] == broker
    user.run("bulkhead rm t; bulkhead shutdown")
    guest.until("! find /sys/fs/cgroup -name 'bulkhead-*' | grep .")


def test_the_broker_keeps_the_limits_and_the_unit_that_it_was_started_in(guest):
    user = guest.log_in()

    def start_in(options):
        user.run(f"bulkhead shutdown; systemd-run --user --quiet --collect {options}")
        user.run("until [ -S ~/.local/state/bulkhead/control.sock ]; do sleep 0.2; done")

    def cgroup_of_agent(name, agent):
        up(user, name, {"a": agent})
        return cgroup_of(user, ps(user, name)["agents"]["a"]["pid"])

    start_in("--unit mine -p Delegate=yes -p MemoryMax=600M bulkhead serve")
    assert "/mine.service/bulkhead-sandboxes-" in cgroup_of_agent("delegated", ECHO)
    assert "344 MiB of memory for all" in status(user)["protection"]

    start_in("--unit plain --slice work -p MemoryMax=600M bulkhead serve")
    assert cgroup_of_agent("plain", ECHO).endswith("/plain.service")
    assert "stays in plain.service" in status(user)["protection_gap"]
    limited = cgroup_of_agent("limited", ECHO | {"limits": {"processes": 50}})
    assert re.search(r"/work\.slice" + SCOPE, limited)
    assert int(user.run(f"cat /sys/fs/cgroup{limited}/../../memory.max")) == 600 << 20
    user.run("bulkhead shutdown")

    # The user's systemd starts without `cpu`, and gains it while it runs.
    guest.log_out()
    guest.root.run("""
        mkdir /etc/systemd/system/user@.service.d; cd $_
        printf '[Service]\\nDelegate=\\nDelegate=memory pids\\n' > delegate.conf
        systemctl daemon-reload; systemctl stop user@1000""")
    user = guest.log_in()
    guest.root.run("rm -r /etc/systemd/system/user@.service.d; systemctl daemon-reload")
    assert re.search(SCOPE, cgroup_of_agent("memory", ECHO | {"limits": {"memory": "64MiB"}}))
    assert "reboot" in up(user, "cpus", {"a": ECHO | {"limits": {"cpus": 1}}}, code=2)


def test_a_logout_loses_nothing(guest):
    user = guest.log_in()
    requests = hold_messages(user, "t")
    guest.log_out()
    # The login lasts as long as the keeper does, and the user's systemd with it.
    guest.until("loginctl show-user user -p State | grep closing")
    user = guest.log_in()
    assert_still_held(user, "t")

    guest.root.run("loginctl terminate-user user")
    guest.until("! pgrep -u user")
    guest.login.expect(b"guest login: ")
    user = guest.log_in()
    assert ps(user, "t")["state"] == "stopped"
    user.run("bulkhead up --name t")
    assert_all_answered(user, "t", requests)


def test_with_linger_a_logout_that_kills_its_processes_stops_nothing(guest):
    guest.root.run("echo KillUserProcesses=yes >> /etc/systemd/logind.conf")
    guest.root.run("systemctl restart systemd-logind")
    guest.root.run("loginctl enable-linger user")
    user = guest.log_in()
    hold_messages(user, "lingering")
    broker = status(user)["pid"]
    login = cgroup_of(user, "self")
    guest.log_out()
    guest.until(f"[ ! -e /sys/fs/cgroup{login} ]")
    user = guest.log_in()
    assert status(user)["pid"] == broker
    assert_still_held(user, "lingering")


def test_a_power_off_or_cut_while_logged_in_is_like_down(guest):
    for name, stop in (("off", guest.power_off), ("cut", guest.cut_power)):
        requests = hold_messages(guest.log_in(), name)
        stop()
        guest.boot()
        user = guest.log_in()
        user.run(f"bulkhead up --name {name}")
        assert_all_answered(user, name, requests)
        user.run("bulkhead shutdown")
        guest.log_out()


def test_the_unit_keeps_sessions_through_a_restart_and_a_reboot(guest):
    guest.root.run("loginctl enable-linger user")
    user = guest.log_in()
    requests = hold_messages(user, "t")
    scope = cgroup_of(user, status(user)["pid"])
    for action in ("enable --now", "restart"):
        user.run(f"systemctl --user {action} bulkhead")
        main = int(user.run("systemctl --user show bulkhead -P MainPID"))
        user.run(f"until grep -q bulkhead-broker /proc/{main}/cgroup; do sleep 0.2; done")
        assert status(user)["pid"] == main
        assert cgroup_of(user, main) == scope
        assert_still_held(user, "t")

    guest.power_off()
    guest.boot()
    guest.until("[ $(pgrep -cfu user '^agentlink serve') = 2 ]")
    assert_all_answered(guest.log_in(), "t", requests)


def test_roots_sandboxes_outlast_its_login_and_its_unit(guest):
    root = guest.log_in("root")
    root.run("""
        systemctl --user start bulkhead
        until [ -S ~/.local/state/bulkhead/control.sock ]; do sleep 0.2; done""")
    hold_messages(root, "t")
    guest.log_out()
    guest.until("[ ! -e /sys/fs/cgroup/user.slice/user-0.slice/user@0.service ]")
    assert_still_held(guest.log_in("root"), "t")
