"""What the kinds with a kernel of their own do beyond the contract. Only the slow ones boot."""

import os
import platform
import shutil

import pytest

from harness import Session, eventually
from harness.host_roots import make_small_root
from harness.kinds import firecracker, machines
from harness.provider_driver import DOWN, GONE, ProviderDriver
from test_hosted_sessions import abandon


@pytest.fixture
def driver(bulkhead):
    with firecracker.stand_in(bulkhead, boots=False):
        driver = ProviderDriver(bulkhead, "firecracker")
        yield driver
        driver("destroy")


def test_firecracker_takes_our_calls_and_is_down_without_kvm(bulkhead, driver):
    layers = [bulkhead.write("layer/root/boot/vmlinux", b"\x7fELF").parents[1]]
    if platform.machine() != "x86_64":
        assert "only on x86-64" in driver.create(DOWN, layers=layers).err
        return
    assert "needs a /dev/kvm" in driver.create(DOWN, layers=layers).err
    assert driver.boxes() == [driver.box]
    assert ProviderDriver(bulkhead, "firecracker").boxes() == []
    assert "from 1 to 32" in driver.create(1, layers=layers, limits={"cpus": 33}).err
    driver("destroy")
    assert driver.box not in machines.monitors("--id")
    driver("renew", GONE)

    assert "whole CPUs" in driver.create(1, layers=layers, limits={"cpus": 0.5}).err
    assert "least 128MiB" in driver.create(1, layers=layers, limits={"memory": 1 << 20}).err
    empty = [bulkhead.write("empty/root/file", "").parent]
    assert "has no /boot/vmlinuz" in driver.create(1, layers=empty).err
    driver.options["kernel"] = str(empty[0] / "file")
    assert "neither a vmlinux nor a bzImage" in driver.create(1, layers=empty).err


def test_agentlink_boots_nothing_but_a_guest(bulkhead):
    words = ["guest", "boot", "serial", "a", "1", "0"]
    assert "for sandbox providers" in bulkhead.spawn(bulkhead.bin / "agentlink", *words).wait(2).err


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_templates_own_kernel_boots_and_ends_without_a_broker(bulkhead):
    root = make_small_root(bulkhead.work / "layer/root")
    shutil.copytree(machines.kernel_files() / "boot", root / "boot")
    (version,) = os.listdir(machines.kernel_files() / "lib/modules")
    for name in ("virtio*", "squashfs", "overlay"):
        for module in machines.kernel_files().glob(f"lib/modules/**/{name}.ko*"):
            (root / "lib/modules" / version).mkdir(parents=True, exist_ok=True)
            shutil.copy(module, root / "lib/modules" / version)
    sandbox = {"kind": "microvm", "accelerator": "tcg", "lifetime": "20s"}
    topology = {"agents": {"a": {"sandbox": sandbox, "template": str(root)}}}
    bulkhead.run("up", bulkhead.topology(topology), timeout=600)
    team = Session(bulkhead, "team")
    box = team.agent("a")["box"]
    # Without this a guest hangs, but only if the host is busy while it boots.
    assert box in machines.monitors(r"-name(?=.* tsc_early_khz=[1-9])")
    for _ in range(3):
        assert team.sh("a", "uname -r").out == f"{version}\n"
        assert team.agent("a")["box"] == box
        bulkhead.kill_broker()

    bulkhead.run("status")
    abandon(bulkhead)
    eventually(lambda: box not in machines.monitors("-name"), "the machine to end", 300)

    driver = ProviderDriver(bulkhead, "microvm", accelerator="tcg")
    driver.owner, driver.box = box.split("-")[1], box
    driver("attach", GONE)
    team.run("rm")
