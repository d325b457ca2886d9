"""The objects that make a box in a cluster."""

import math
from typing import Any

from . import box_files
from .box_files import OURS
from .messages import Box, BoxSpec, Limits
from .options import Options
from .trees import AGENT_ID

OWNER_LABEL = "bulkhead-owner"
BOX_LABEL = "bulkhead-box"

# A pod can be given no file of this size, so its shell waits, for a lifetime at most, to be sent
# the program that then takes its place as the first process.
AWAIT = """
tries=$(($1 * 10)); shift
until [ -x "$1" ]; do [ $((tries -= 1)) -gt 0 ] || exit 1; sleep 0.1 || exit 1; done
exec "$@"
"""

# Not every kubectl can pass on the end of its input, so the size is given. Prints the variables.
RECEIVE = f"""
set -e; cd {OURS}; mkdir -p bin; printf %s "$2" >gitconfig
head -c "$1" >"draft$$"; [ "$(wc -c <"draft$$")" -eq "$1" ]; chmod 755 "draft$$"
if [ -x bin/agentlink ]; then rm "draft$$"; else mv "draft$$" bin/agentlink; fi
cat /proc/$$/environ
"""


def labels_of(box: Box, owner: str) -> dict[str, str]:
    return {OWNER_LABEL: owner, BOX_LABEL: box.name}


def policy_of(box: Box, owner: str) -> dict[str, Any]:
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": box.name, "labels": labels_of(box, owner)},
        "spec": {
            "podSelector": {"matchLabels": labels_of(box, owner)},
            "policyTypes": ["Ingress", "Egress"],
        },
    }


def pod_of(box: Box, spec: BoxSpec, owner: str, options: Options) -> dict[str, Any]:
    layout = box_files.layout_of(spec)
    folders = {"ours": OURS, "workspace": layout.workspace, "home": layout.home, "tmp": "/tmp"}
    command = ["sh", "-c", AWAIT, "sh", str(spec.lifetime_s), *layout.supervisor(spec.lifetime_s)]
    container = {
        "name": "agent",
        "image": spec.image,
        "command": [word.replace("$", "$$") for word in command],  # The node expands $(NAME).
        "workingDir": "/",
        "resources": {"limits": _quantities(spec.limits)},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in folders.items()],
    }
    pod_spec = {
        "containers": [container],
        "volumes": [{"name": name, "emptyDir": {}} for name in folders],
        "hostname": box_files.hostname_of(spec).lower(),
        "restartPolicy": "Never",  # A new life is the broker's to start.
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": AGENT_ID,
            "runAsGroup": AGENT_ID,
            "fsGroup": AGENT_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "nodeSelector": box_files.variables(options.texts("nodes")),
        "imagePullSecrets": [{"name": name} for name in options.texts("pull_secrets")],
    }
    if runtime := options.text("runtime"):
        pod_spec["runtimeClassName"] = runtime
    metadata = {
        "name": box.name,
        "labels": labels_of(box, owner),
        "annotations": {"bulkhead-agent": f"{spec.session}/{spec.agent}"},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}


def opens(policy: dict[str, Any], labels: dict[str, str]) -> bool:
    """Whether a policy lets any traffic to or from a pod with these labels."""
    spec = policy["spec"]
    selector = spec.get("podSelector", {})
    return (
        any(spec.get(direction.lower()) for direction in spec["policyTypes"])
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(_holds(term, labels) for term in selector.get("matchExpressions", []))
    )


def _holds(term: dict[str, Any], labels: dict[str, str]) -> bool:
    value = labels.get(term["key"])
    found = value in term["values"] if term["operator"] in ("In", "NotIn") else value is not None
    return found == (term["operator"] in ("In", "Exists"))


def _quantities(limits: Limits) -> dict[str, str]:
    """Requests default to these, so the scheduler reserves as much."""
    cpu = limits.cpus and f"{math.ceil(limits.cpus * 1000)}m"
    values = {"memory": limits.memory, "cpu": cpu, "ephemeral-storage": limits.disk}
    return {name: str(value) for name, value in values.items() if value}
