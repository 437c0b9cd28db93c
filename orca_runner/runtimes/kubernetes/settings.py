"""What the user can set for runs on a cluster."""

import math
from dataclasses import dataclass, fields
from typing import Any

from orca_runner.errors import UsageError
from orca_runner.host import Host


@dataclass(frozen=True)
class Settings:
    """Each is read from `ORCA_KUBE_` and its name in capitals."""

    context: str = ""
    namespace: str = ""
    # Where orca's own images have been pushed.
    registry: str = ""
    # By default as Kubernetes has it: always for the tag `latest`, and otherwise if the node lacks the image.
    pull_policy: str = ""
    runtime_class: str = ""
    # What the agent asks for. It is held to `max_cpu`, `max_memory` and `max_disk`.
    cpu: str = "250m"
    memory: str = "512Mi"
    max_cpu: str = "2"
    max_memory: str = "4Gi"
    max_disk: str = "20Gi"
    # The longest that a Job may live.
    deadline_s: float = 6 * 3600
    # How long a pod may go without a place, while nothing suggests that it will get one.
    patience_s: float = 20

    @classmethod
    def read(cls, host: Host) -> Settings:
        given: dict[str, Any] = {}
        for field in fields(cls):
            name = f"ORCA_KUBE_{field.name.upper()}"
            if text := host.env.get(name, "").strip():
                given[field.name] = _seconds(name, text) if field.type is float else text
        return cls(**given)


def _seconds(name: str, text: str) -> float:
    try:
        if 1 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"{name} is {text!r}", "give a number of seconds, 1 or more")
