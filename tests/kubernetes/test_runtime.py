"""What is particular to a cluster: its ways of refusing, and pods that end themselves."""

import http.server
import json
import threading

import pexpect
import pytest

from tests.support import lab
from tests.support.cluster import IMAGE
from tests.support.engines import free_port
from tests.support.runs import inside, succeeded

pytestmark = [pytest.mark.wide, pytest.mark.xdist_group("kubernetes")]


def refusal(user, *flags, **env):
    project = user.project({})
    result = inside(user, project, "true", *flags, env=env)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result
    assert list(project.glob(".orca/runs/*")) == []
    return result.stderr


def test_no_cluster_and_a_missing_right_are_named(cluster, runner):
    gone = (runner.home / ".kube/config").read_text().replace(":6443", f":{free_port()}")
    runner.write(runner.home, {"gone": gone, "stranger": cluster.folder / "stranger.json"})
    assert "names no cluster" in refusal(runner, KUBECONFIG="missing")
    assert "Connection refused" in refusal(runner, KUBECONFIG=runner.home / "gone")
    assert "in the namespace orca you may not create jobs" in refusal(
        runner, KUBECONFIG=runner.home / "stranger"
    )


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--image", "absent:1"], {}, "cannot pull absent:1"),
        ([], {"ORCA_SIDECAR_IMAGE": "absent:2"}, "cannot pull absent:2"),
        ([], {"ORCA_KUBE_REGISTRY": None}, "set ORCA_KUBE_REGISTRY"),
        ([], {"ORCA_KUBE_CONTEXT": "other"}, "name other"),
        ([], {"ORCA_KUBE_NAMESPACE": "default"}, "in the namespace default you may not"),
        ([], {"ORCA_KUBE_RUNTIME_CLASS": "gvisor"}, 'RuntimeClass "gvisor" not found'),
        ([], {"ORCA_KUBE_MEMORY": "plenty"}, "quantities must match"),
        (
            [],
            {"ORCA_KUBE_CPU": "900", "ORCA_KUBE_MAX_CPU": "900", "ORCA_KUBE_PATIENCE_S": "3"},
            "cannot be scheduled: 0/1 nodes are available: 1 Insufficient cpu",
        ),
    ],
)
def test_a_pod_that_cannot_start_is_explained(runner, flags, env, cause):
    assert cause in refusal(runner, *flags, **env)


def test_a_stricter_pod_security_level_is_explained(cluster, runner):
    label = ("label", "--overwrite", "namespace", "orca")
    cluster.kubectl(*label, "pod-security.kubernetes.io/enforce=baseline")
    try:
        said = refusal(runner)
    finally:
        cluster.kubectl(*label, "pod-security.kubernetes.io/enforce=privileged")
    assert "NET_ADMIN" in said and "`privileged`" in said


def test_a_runtime_class_a_terminal_and_a_missing_program(cluster, runner):
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "own"}}
    cluster.kubectl("apply", "--filename=-", input=json.dumps(kind | {"handler": "runc"}))
    project, env = runner.project({}), runner.env | {"ORCA_KUBE_RUNTIME_CLASS": "own"}
    script = "stty size; read word; echo got-$word"
    command = runner.command([lab.VENV_BIN / "orca", "record", "exec", "--", "sh", "-c", script])
    with pexpect.spawn(
        command[0], command[1:], cwd=project, env=env, dimensions=(31, 97), timeout=120
    ) as orca:
        orca.expect("31 97")
        assert "own" in [pod["spec"].get("runtimeClassName") for pod in cluster.listed("pods")]
        orca.sendline("this")
        orca.expect("got-this")
        orca.expect(pexpect.EOF)
    missing = runner.orca("record", "--no-shell", "--no-agent-spans", "--", "no-such-program", cwd=project)
    assert missing.returncode == 1 and "is not in the image" in missing.stderr, missing


def test_a_job_whose_client_is_wholly_gone_removes_itself(cluster, runner):
    command = [lab.VENV_BIN / "orca", "record", "exec", "--", "sh", "-c", "echo started; sleep 900"]
    project = runner.project({})
    orca = runner.popen(command, project)
    assert orca.stdout.readline() == "started\n"
    # Nothing on this machine can reach the cluster any more.
    (runner.home / ".kube/config").rename(runner.home / "config")
    orca.kill()
    cluster.kubectl("wait", "--for=delete", "jobs", "--all", "--timeout=240s")
    (runner.home / "config").rename(runner.home / ".kube/config")
    succeeded(runner.orca("list", cwd=project))


@pytest.mark.parametrize(
    ("pod", "container", "said"),
    [
        ({"hostNetwork": True}, {}, "the node's namespaces"),
        ({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}, {}, "nothing of the node"),
        ({}, {"privileged": True}, "no capability but"),
        ({}, {"capabilities": {"add": ["SYS_ADMIN"]}}, "no capability but"),
        ({"securityContext": {"seccompProfile": {"type": "Unconfined"}}}, {}, "its confinement"),
    ],
)
def test_the_namespace_admits_no_pod_that_needs_more_than_ours(cluster, pod, container, said):
    spec = {"containers": [{"name": "c", "image": IMAGE, "securityContext": container}]} | pod
    document = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "asks-more"}, "spec": spec}
    with pytest.raises(AssertionError, match=said):
        cluster.kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(document))


def test_doctor_tries_the_cluster_and_a_setup_runs_on_it(runner):
    project = runner.project({".gitignore": "node_modules\n"})
    checks = runner.orca("doctor", "--json", cwd=project, timeout=240).json["checks"]
    assert [check["status"] for check in checks if check["name"] == "kubernetes"] == ["ok"], checks
    setup = ("--setup", "mkdir node_modules && echo installed >node_modules/file")
    assert (
        succeeded(inside(runner, project, "cat node_modules/file", *setup, timeout=240)).stdout
        == "installed\n"
    )


@pytest.mark.parametrize(("status", "cause"), [(404, "cannot pull"), (429, "does not start")])
def test_a_registry_that_lacks_the_image_is_final_and_a_busy_one_is_waited_for(runner, status, cause):
    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        image = f"127.0.0.1:{registry.server_port}/absent:1"
        env = {"ORCA_KUBE_PULL_POLICY": None, "ORCA_KUBE_PATIENCE_S": "3"}
        said = refusal(runner, ORCA_SIDECAR_IMAGE=image, **env)
        registry.shutdown()
    assert cause in said and image in said


@pytest.mark.wide
def test_the_quick_start_stays_on_the_cluster_that_was_named(runner):
    assert (
        succeeded(runner.orca("quickstart", "--json", timeout=280)).json["record"]["runtime"] == "kubernetes"
    )
