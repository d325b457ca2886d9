"""What `sandbox: ssh` does beyond the contract, against real servers."""

import pytest

from harness import eventually
from harness.kinds import ssh
from harness.provider_driver import DOWN, GONE, ProviderDriver


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"hosts": ["-oProxyCommand=true"]}, "is not a host"),
        ({"hosts": ["one two"]}, "is not a host"),
        ({"hosts": ["one"], "folder": "$(true)"}, "may have only letters"),
    ],
)
def test_options_cannot_become_flags_or_commands(bulkhead, options, complaint):
    bulkhead.env["PATH"] = "/nowhere"
    assert complaint in ProviderDriver(bulkhead, "ssh", **options)("list", 1).err


@pytest.mark.root
def test_hosts_share_replicas_and_one_that_is_down_is_passed_over(bulkhead):
    with ssh.hosts("one", "two") as hosts:
        agent = {"sandbox": {"kind": "ssh", **hosts.options()}, "replicas": 2}
        team = bulkhead.up({"agents": {"coder": agent}})
        assert [len(hosts.boxes(host)) for host in ("one", "two")] == [1, 1]
        assert team.sh("coder.1", "python3 -c 'import agentlink'; whoami").out == "agent\n"
        team.run("rm")
        bulkhead.run("shutdown")

        driver = ProviderDriver(bulkhead, "ssh", **hosts.options() | {"hosts": ["down", "two"]})
        for number in range(2):
            driver.create(agent=f"coder.{number}", box=f"{driver.box}{number}")
        driver.create(box=f"{driver.box}0")
        assert len(hosts.boxes("two")) == 2
        driver("list", DOWN)


@pytest.mark.root
def test_a_box_removes_itself_and_a_bad_host_is_explained(bulkhead):
    with ssh.hosts("one") as hosts:
        driver = ProviderDriver(bulkhead, "ssh", **hosts.options())
        driver.create(None, lifetime_s=1)
        eventually(lambda: not hosts.boxes(), "the box to remove itself")
        assert list(hosts.folder.glob(f"one/{ssh.BOXES}/*/cache/agentlink-*"))
        driver("attach", GONE)

        (hosts.folder / "one/home/.bashrc").write_text("echo Welcome")
        assert "prints 'Welcome" in driver.create(1).err
        driver.options["hosts"] = ["root@one"]
        assert "never the host's root" in driver.create(1, box=f"{driver.box}b").err
        (hosts.folder / "known").write_text("")
        assert "must work without a prompt" in driver("list", 1).err
