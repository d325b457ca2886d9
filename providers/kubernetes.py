"""`sandbox: kubernetes`: a pod and a policy that closes its network, through the user's kubectl."""

import json
import re
import time
from typing import Any, ClassVar

from . import box_files, programs
from .errors import DownError, GoneError, ProviderError
from .kubernetes_objects import OWNER_LABEL, RECEIVE, labels_of, opens, pod_of, policy_of
from .messages import Abilities, Box, BoxSpec, Layout
from .options import Option, Options
from .provider import Provider

UNREACHABLE = (
    "unable to connect to the server|connection to the server .* was refused|connection refused"
    "|ServiceUnavailable|currently unable to handle|TooManyRequests|context deadline exceeded"
    "|i/o timeout|Client.Timeout"
)
# Why a container waits, where waiting longer would not help.
FATAL_REASONS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainer")
# What the cluster and the shell add to the image's variables.
NOT_THE_IMAGES = r"KUBERNETES_(SERVICE|PORT).*|HOSTNAME|PWD|OLDPWD|SHLVL|_"

Object = dict[str, Any]


class Kubernetes(Provider):
    OPTIONS: ClassVar = {
        "kubeconfig": Option("path", "a kubeconfig file, in place of kubectl's own"),
        "context": Option("string", "a context in it, in place of the current one"),
        "namespace": Option("string", "where pods go, in place of the context's namespace"),
        "runtime": Option("string", "the pod's runtimeClassName, such as gvisor"),
        "nodes": Option("list", "labels that the node must have, each as KEY=VALUE"),
        "pull_secrets": Option("list", "the pod's imagePullSecrets"),
        "schedule_timeout": Option("duration", "how long a pod may wait for a node", default=300),
        "check_network": Option(
            "boolean", "refuse a pod that can reach the cluster's name server", default=True
        ),
    }
    ENV = (
        "KUBECONFIG",
        "KUBERNETES_SERVICE_HOST",
        "KUBERNETES_SERVICE_PORT",
        # For the programs through which kubectl logs in to the large clouds.
        "AWS_PROFILE",
        "AWS_REGION",
        "AZURE_CONFIG_DIR",
        "CLOUDSDK_CONFIG",
    )
    CAN = Abilities(limits=("memory", "cpus", "disk"), images=True)

    def __init__(self, kind: str, owner: str, options: Options) -> None:
        super().__init__(kind, owner, options)
        for label in options.texts("nodes"):
            if not re.match("[^=]+=", label):
                raise ProviderError(f"a label in `nodes` is written KEY=VALUE, not {label!r}")

    def create(self, box: Box, spec: BoxSpec) -> Layout:
        if not spec.image:
            raise ProviderError("kubernetes needs an image, such as `template: docker://gcc:12`")
        pod = pod_of(box, spec, self.owner, self.options)
        # The policy comes first and goes last, so the pod never exists without it.
        self._add(policy_of(box, self.owner))
        self._refuse_open_policies(box)
        self._add(pod)
        self._await_running(box)

        layout = box_files.layout_of(spec)
        program = spec.agentlink.read_bytes()
        received = self._exec(
            box, "sh", "-c", RECEIVE, "sh", str(len(program)), box_files.gitconfig_of(spec),
            feed=program,
        ).check("copy agentlink into the pod, whose image needs sh and coreutils")  # fmt: skip
        if self.options.flag("check_network"):
            self._exec(box, f"{layout.programs}/agentlink", "guest", "closed").check(
                "show that the cluster enforces network policies (if you know that it does, set "
                "`check_network: false`)"
            )
        env = box_files.variables(received.text.split("\0"))
        return box_files.layout_of(
            spec, {name: env[name] for name in env if not re.fullmatch(NOT_THE_IMAGES, name)}
        )

    def attach(self, box: Box, command: list[str]) -> None:
        code = programs.join([*self._kubectl(), *_exec_words(box), *command])
        if code == GoneError.exit_code:
            raise GoneError(f"the supervisor of {box.name} has ended")
        if code != 0:
            self._require(box)
            raise ProviderError(f"kubectl exec ended with code {code}")

    def renew(self, box: Box, lifetime_s: int) -> None:
        """The supervisor keeps the time. When it exits, the pod gives back all that it held."""
        self._require(box)

    def destroy(self, box: Box) -> None:
        # By label, so that nothing of the same name that is not ours is touched.
        labels = ",".join(f"{key}={value}" for key, value in labels_of(box, self.owner).items())
        delete = ("delete", f"--selector={labels}", "--ignore-not-found", "--wait=false")
        self._call(*delete, "pods").check("delete the pod")
        deadline = time.monotonic() + 60
        while self._pod(box) is not None:
            if time.monotonic() > deadline:
                raise DownError(f"the node of {box.name} has not confirmed that the pod is gone")
            time.sleep(0.2)
        self._call(*delete, "networkpolicies").check("delete the network policy")

    def boxes(self) -> list[str]:
        selector = f"--selector={OWNER_LABEL}={self.owner}"
        listed = self._call("get", "pods,networkpolicies", selector, "--output=name")
        return [name.partition("/")[2] for name in listed.check("list pods").text.split()]

    def _kubectl(self) -> list[str]:
        flags = {name: self.options.text(name) for name in ("kubeconfig", "context", "namespace")}
        kubectl = programs.find("kubectl", "it, or choose another kind of sandbox")
        return [kubectl, *(f"--{name}={value}" for name, value in flags.items() if value)]

    def _call(self, *words: str, feed: programs.Feed = b"") -> programs.Outcome:
        outcome = programs.run([*self._kubectl(), *words], feed)
        if outcome.code != 0 and re.search(UNREACHABLE, outcome.stderr_tail, re.IGNORECASE):
            raise DownError(
                f"the cluster cannot be reached: {outcome.stderr_tail.splitlines()[-1]}"
            )
        return outcome

    def _exec(self, box: Box, *command: str, feed: bytes = b"") -> programs.Outcome:
        return self._call(*_exec_words(box), *command, feed=feed)

    def _add(self, wanted: Object) -> None:
        # The server validates anyway, and kubectl would first fetch every schema.
        words = ("create", "--validate=false", "--filename=-")
        outcome = self._call(*words, feed=json.dumps(wanted).encode())
        if "exceeded quota" in outcome.stderr_tail:
            raise DownError(f"the namespace is full: {outcome.stderr_tail}")
        if "(AlreadyExists)" not in outcome.stderr_tail:
            outcome.check(f"create the {wanted['kind']}")

    def _refuse_open_policies(self, box: Box) -> None:
        """Policies add up, so any other that lets traffic through undoes ours."""
        listed = self._call("get", "networkpolicies", "--output=json").check("list policies")
        for policy in json.loads(listed.stdout)["items"]:
            if opens(policy, labels_of(box, self.owner)):
                raise ProviderError(
                    f"the network policy {policy['metadata']['name']} would open the pod's "
                    "network; give agents a namespace of their own, with the option `namespace`"
                )

    def _pod(self, box: Box) -> Object | None:
        outcome = self._call("get", "pod", box.name, "--ignore-not-found", "--output=json")
        if not outcome.check("look the pod up").stdout.strip():
            return None
        pod: Object = json.loads(outcome.stdout)
        return pod if pod["metadata"].get("labels", {}).get(OWNER_LABEL) == self.owner else None

    def _require(self, box: Box) -> Object:
        pod = self._pod(box)
        if pod is None or "deletionTimestamp" in pod["metadata"]:
            raise GoneError(f"the pod {box.name} was deleted")
        if pod["status"].get("phase") in ("Succeeded", "Failed"):
            raise GoneError(f"the pod {box.name} has ended: {_why_not_running(pod)}")
        return pod

    def _await_running(self, box: Box) -> None:
        deadline = time.monotonic() + self.options.number("schedule_timeout")
        pause = 0.1
        while (pod := self._require(box))["status"].get("phase") != "Running":
            if _why_not_running(pod).startswith(FATAL_REASONS):
                raise ProviderError(f"the pod cannot start: {_why_not_running(pod)}")
            if not pod["spec"].get("nodeName") and time.monotonic() > deadline:
                raise DownError(f"no node took the pod: {_why_not_running(pod)}")
            time.sleep(pause)
            pause = min(pause * 1.5, 2)


def _exec_words(box: Box) -> list[str]:
    return ["exec", "--stdin", "--container=agent", box.name, "--"]


def _why_not_running(pod: Object) -> str:
    """The cluster's own words for why a pod does not run."""
    status = pod["status"]
    states = [s for each in status.get("containerStatuses", []) for s in each["state"].values()]
    for source in (status, *states, *status.get("conditions", [])):
        if "reason" in source:
            return ": ".join(filter(None, (source["reason"], source.get("message"))))
    return "the cluster gives no reason"
