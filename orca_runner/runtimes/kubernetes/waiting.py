"""Waiting for a pod, and saying why one will not start or is no more."""

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from orca_runner.errors import SandboxError, SandboxLost
from orca_runner.reporter import Reporter
from orca_runner.runtimes.kubernetes.manifest import SIDECAR

if TYPE_CHECKING:
    from orca_runner.runtimes.kubernetes.cluster import Cluster

Pod = dict[str, Any]
# For a node to be added, or a large image to be pulled.
_SLOW_START_S = 900
# From the cluster autoscaler, and from Karpenter.
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
# Any other failure to pull may pass, as a registry's or the node's own rate limit does.
_FOR_GOOD = re.compile(
    "not found|denied|unauthorized|forbidden|no such host|refused|no match for platform|Invalid|Never", re.I
)
_HELD_UP = ("FailedCreate", "FailedCreatePodSandBox", "FailedMount")
_NO_CONTAINER = (
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "CrashLoopBackOff",
)
# The exit codes of a container that was told to go, or whose node was restarted.
_STOPPED = (0, 137, 143, 255)
_AGAIN = "run it again"


class Waiting:
    """For one Job's pod."""

    def __init__(
        self, cluster: Cluster, job: str, patience_s: float, reporter: Reporter, stopped: Callable[[], bool]
    ) -> None:
        self._cluster, self._job, self._patience_s = cluster, job, patience_s
        self._reporter, self._stopped = reporter, stopped
        self._placed = self._warned = False
        self.restart()

    def restart(self) -> None:
        self._since = self._looked_at = time.monotonic()

    def for_sidecar(self, busy_at: Callable[[], float]) -> Pod:
        """`busy_at` gives when a pod of ours last held room, which this one may then get."""
        pod: Pod | None = None
        while True:
            seen = False
            for pod in self._cluster.watch_pod(self._job, self._interval_s()):
                seen = True
                check(pod)
                if "running" in _status(pod, SIDECAR).get("state", {}):
                    return pod
            if pod and not seen:
                check(self._cluster.pod(self._job))
            self._weigh(pod, busy_at())

    def for_box(self) -> None:
        """Call now and then, while a box has not come."""
        if time.monotonic() - self._looked_at >= self._interval_s():
            self._looked_at = time.monotonic()
            check(pod := self._cluster.pod(self._job))
            self._weigh(pod, 0)

    def _interval_s(self) -> int:
        """It grows, so that many pods in a queue do not flood the API server."""
        return min(2 + int(time.monotonic() - self._since) // 5, 15)

    def _weigh(self, pod: Pod | None, busy_at: float) -> None:
        if self._stopped():
            raise SandboxError("interrupted")
        if pod and pod["spec"].get("nodeName") and not self._placed:
            self._placed = True
            self.restart()
        events = self._cluster.events(pod["metadata"]["name"] if pod else self._job)
        cause = _obstacle(pod, events)
        if cause and not pod and "exceeded quota" not in cause:
            raise SandboxError(f"the cluster refuses the run's pod: {cause}", _refusal_hint(cause))
        if cause and not self._warned:
            self._warned = True
            self._reporter.log("warn", "kubernetes.waiting", reason=cause.replace(self._job, "orca-run"))
        if self._placed:
            # The node tries again by itself, at growing intervals.
            since, patience_s = self._since, self._patience_s * 3 if cause else _SLOW_START_S
            failure, hint = "does not start", "check the node and the images"
        else:
            hopeful = not cause or any(event.get("reason") in _NODE_IS_COMING for event in events)
            since, patience_s = max(self._since, busy_at), _SLOW_START_S if hopeful else self._patience_s
            failure = "cannot be scheduled"
            hint = "lower ORCA_KUBE_CPU or ORCA_KUBE_MEMORY, or raise ORCA_KUBE_PATIENCE_S"
        if time.monotonic() - since > patience_s:
            raise SandboxError(f"the run's pod {failure}: {cause or 'the cluster gives no reason'}", hint)


def _obstacle(pod: Pod | None, events: list[dict[str, Any]]) -> str:
    """What holds the pod up now, if the cluster has said."""
    if pod and not pod["spec"].get("nodeName"):
        return str(_condition(pod, "PodScheduled").get("message", ""))
    states = (status.get("state", {}).get("waiting", {}) for status in _statuses(pod))
    if pulls := [state for state in states if state.get("reason") in _NO_IMAGE]:
        failures = [event for event in events if "Failed to pull" in event.get("message", "")]
        return str([*pulls, *failures][-1].get("message", ""))
    # An earlier warning is past.
    return "".join(event.get("message", "") for event in events[-1:] if event.get("reason") in _HELD_UP)


def check(pod: Pod | None) -> None:
    """Raises if the pod can no longer run its boxes."""
    if problem := cause_of_death(pod):
        raise problem
    living(pod)


def cause_of_death(pod: Pod | None) -> SandboxError | None:
    """As far as the cluster knows it yet."""
    if gone := _loss(pod):
        return gone
    for status in _statuses(pod):
        waiting = status.get("state", {}).get("waiting", {})
        ended = status.get("state", {}).get("terminated") or status.get("lastState", {}).get("terminated", {})
        if waiting.get("reason") in _NO_IMAGE and _FOR_GOOD.search(str(waiting)):
            return SandboxError(
                f"the cluster cannot pull {status['image']}: {waiting.get('message') or waiting['reason']}",
                "push it where the cluster can reach it, and name it with --image, ORCA_SIDECAR_IMAGE "
                "or ORCA_KUBE_REGISTRY",
            )
        if ended.get("reason") == "OOMKilled":
            return SandboxError("the run was killed for want of memory", "raise ORCA_KUBE_MAX_MEMORY")
        if waiting.get("reason") in _NO_CONTAINER or ended.get("exitCode", 0) not in _STOPPED:
            said = str((last := ended or waiting).get("message") or last.get("reason")).strip()
            return SandboxError(
                f"the container {status['name']} failed: {said}",
                "check that the image suits the node, and that the sidecar's is this orca's",
            )
    return None


def _loss(pod: Pod | None) -> SandboxLost | None:
    """What the cluster did to the pod, if it took it away."""
    disruption = _condition(pod, "DisruptionTarget")
    if disruption.get("status") == "True":
        return SandboxLost(
            f"the pod was evicted: {disruption.get('message') or disruption['reason']}", _AGAIN
        )
    if pod is None or pod["metadata"].get("deletionTimestamp"):
        return SandboxLost("the pod was deleted, or outlived ORCA_KUBE_DEADLINE_S", _AGAIN)
    if pod["status"].get("phase") == "Failed" and (reason := pod["status"].get("reason")):
        return SandboxLost(f"the pod was ended: {pod['status'].get('message') or reason}", _AGAIN)
    return None


def living(pod: Pod | None) -> Pod:
    if gone := _loss(pod):
        raise gone
    assert pod
    if pod["status"].get("phase") in ("Failed", "Succeeded"):
        raise SandboxLost("the pod has ended", _AGAIN)
    return pod


def _refusal_hint(cause: str) -> str:
    if "PodSecurity" in cause:
        return "use a namespace at the Pod Security level `privileged`, as in sandbox/kubernetes/rbac.yaml"
    return "check the namespace's rules against the ORCA_KUBE_ variables"


def _statuses(pod: Pod | None) -> list[dict[str, Any]]:
    status = pod["status"] if pod else {}
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _status(pod: Pod, container: str) -> dict[str, Any]:
    return next((status for status in _statuses(pod) if status["name"] == container), {})


def _condition(pod: Pod | None, kind: str) -> dict[str, Any]:
    conditions = pod["status"].get("conditions", ()) if pod else ()
    return next((condition for condition in conditions if condition["type"] == kind), {})
