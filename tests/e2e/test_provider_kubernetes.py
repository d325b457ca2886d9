"""What `sandbox: kubernetes` does beyond the contract. The quick ones script kubectl."""

import json

import pytest

from harness import eventually
from harness.host_roots import make_small_root
from harness.kinds import kubernetes
from harness.kinds.kubernetes_node import PODS, POLICIES
from harness.provider_driver import DOWN, GONE, ProviderDriver

KUBECTL = """
    #!/bin/sh
    cd "$HOME"
    if [ -e refusal ]; then cat refusal >&2; exit 1; fi
    case "$1 $2" in
      create*) cat >>created; echo >>created ;;
      "get networkpolicies") cat policies ;;
    esac
"""
ALLOW = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}


@pytest.fixture
def driver(bulkhead):
    bulkhead.env["PATH"] = f"{bulkhead.write('bin/kubectl', KUBECTL, 0o755).parent}:/usr/bin:/bin"
    bulkhead.env["HOME"] = str(bulkhead.work)
    bulkhead.write("policies", '{"items": []}')
    return ProviderDriver(bulkhead, "kubernetes", runtime="gvisor", nodes=["pool=agents"])


def created(bulkhead):
    return [json.loads(line) for line in (bulkhead.work / "created").read_text().splitlines()]


def test_a_pod_follows_its_policy_and_has_no_token(bulkhead, driver):
    driver.create(GONE, image="gcc:12", limits={"memory": 1 << 28, "cpus": 0.5, "disk": 4096})
    policy, pod = created(bulkhead)
    assert policy["spec"] == {
        "podSelector": {"matchLabels": pod["metadata"]["labels"]},
        "policyTypes": ["Ingress", "Egress"],
    }
    spec = pod["spec"]
    assert spec["automountServiceAccountToken"] is False
    assert (spec["runtimeClassName"], spec["nodeSelector"]) == ("gvisor", {"pool": "agents"})
    limits = {"memory": "268435456", "cpu": "500m", "ephemeral-storage": "4096"}
    assert spec["containers"][0]["resources"] == {"limits": limits}


def test_no_pod_is_made_under_a_policy_that_would_open_it(bulkhead, driver):
    def create(operator, code):
        selector = {"matchExpressions": [{"key": "app", "operator": operator, "values": ["web"]}]}
        policy = {"metadata": {"name": "out"}, "spec": ALLOW | {"podSelector": selector}}
        bulkhead.write("policies", json.dumps({"items": [policy]}))
        return driver.create(code, image="gcc:12")

    assert "policy out would open" in create("NotIn", 1).err
    assert [made["kind"] for made in created(bulkhead)] == ["NetworkPolicy"]
    create("In", GONE)
    assert created(bulkhead)[-1]["kind"] == "Pod"


def test_a_cluster_that_is_down_is_told_from_one_that_refuses(bulkhead, driver):
    bulkhead.write("refusal", "Unable to connect to the server: EOF")
    driver("list", DOWN)
    bulkhead.write("refusal", "Error from server (Forbidden): pods is forbidden")
    assert "Forbidden" in driver("list", 1).err


@pytest.mark.slow
@pytest.mark.root
@pytest.mark.timeout(1200)
def test_a_lost_pod_is_replaced_and_a_cluster_that_cannot_serve_says_why(bulkhead):
    with kubernetes.cluster(bulkhead) as cluster:
        image = cluster.node.add_image(make_small_root(bulkhead.work / "root"))
        agent = {"template": f"docker://{image}", "restart": "on-failure"}
        agent["sandbox"] = {"kind": "kubernetes", "nodes": ["pool=agents"], **cluster.options}
        team = bulkhead.up({"agents": {"a": agent | {"run": "agentlink serve -- sh"}}})
        (first,) = cluster.boxes()
        cluster.api("DELETE", f"{PODS}/{first}")
        eventually(lambda: team.agent("a")["lives"] == 2, "another life")
        assert team.run("ask", "a", "echo $FROM_IMAGE").out == "yes\n"
        eventually(lambda: first not in cluster.boxes(), "the first pod's policy to go")
        team.run("rm")
        bulkhead.run("shutdown")

        def refusal(code, image=image, **options):
            driver = ProviderDriver(bulkhead, "kubernetes", **cluster.options, **options)
            said = driver.create(code, image=image).err
            driver("destroy")
            assert not cluster.boxes()
            return said

        assert "ImagePullBackOff" in refusal(1, image="registry.invalid/none")
        assert 'RuntimeClass "kata" not found' in refusal(1, runtime="kata")
        assert "no node took the pod" in refusal(DOWN, nodes=["pool=none"], schedule_timeout=1)
        cluster.node.enforces_policies = False
        assert "the network is open" in refusal(1)
        cluster.api("POST", POLICIES, {"metadata": {"name": "out"}, "spec": ALLOW})
        driver = ProviderDriver(bulkhead, "kubernetes", **cluster.options)
        assert "policy out would open" in driver.create(1, image=image).err
