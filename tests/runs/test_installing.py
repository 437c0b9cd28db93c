"""`--setup`: dependencies are installed once, under the egress policy, and serve every later sandbox."""

import io
import os
import shutil
import tarfile

import pytest

from orca_runner.errors import WorkspaceError
from orca_runner.runs.install_cache import unpack
from orca_runner.scripted.server import Response, Server
from tests.support import lab
from tests.support.origin import Origin
from tests.support.runs import (
    AGENT_FILES,
    fingerprint,
    inside,
    provider_env,
    record,
    replays_exactly,
    sh,
    succeeded,
    tool_results,
)

INSTALL = """import os, sys, urllib.request
os.environ["no_proxy"] = ""
package = urllib.request.urlopen(sys.argv[1] + "/" + open("deps.lock").read()).read()
for folder in ("node_modules/dep", os.path.expanduser("~/.local/lib")):
    os.makedirs(folder, exist_ok=True)
    open(folder + "/index.js", "wb").write(package)
os.symlink("dep/index.js", "node_modules/link")
open("stray.txt", "w").close()
"""
FILES = {"install.py": INSTALL, "deps.lock": "one", ".gitignore": "node_modules\n"} | AGENT_FILES
SCRIPT = [
    sh("cat node_modules/link ~/.local/lib/index.js; ls node_modules *.txt; echo x >>node_modules/link"),
    "Done.",
]


class Registry(Server):
    def __init__(self):
        super().__init__()
        self.asked, self.host = [], self.url.removeprefix("http://")

    def respond(self, request):
        self.asked.append(request.path)
        return Response(f"package{request.path}\n".encode())


def test_setup_runs_once_and_serves_record_replay_fork_and_verify(any_user):
    user, project = any_user, any_user.project(FILES)
    user.write(project, {"node_modules/of-the-host": ""})
    before = fingerprint(project)
    with Registry() as registry:
        setup = ["--setup", f"python3 install.py {registry.url}"]
        refused = inside(user, project, "true", *setup)
        assert refused.returncode == 1 and f"--setup-allow {registry.host}" in refused.stderr, refused
        assert registry.asked == [] and not list(project.glob(".orca/runs/run_*"))

        setup += ["--setup-allow", registry.host]
        recorded, origin = record(user, project, SCRIPT, *setup)
        assert tool_results(origin)[0].startswith("package/one\npackage/one\nls: ")
        assert tool_results(origin)[0].endswith("node_modules:\ndep\nlink\nexit 0")
        assert fingerprint(project) == before and not recorded.json["pending"]
        with Origin({"other": ["Nothing to do."]}) as other:
            flags = ["--models", "other", "--from", "1", "--verify", "grep -q package/one node_modules/link"]
            rows = succeeded(
                user.orca("compare", *flags, "--json", cwd=project, env=provider_env(other))
            ).json
        assert [row["verdict"] for row in rows] == ["pass", "pass"]
        succeeded(user.orca("replay", recorded.json["runId"], "--strict", cwd=project))
        assert registry.asked == ["/one"]

        user.write(project, {"deps.lock": "two"})
        reach = f"python3 install.py {registry.url} 2>/dev/null || cat node_modules/link"
        assert succeeded(inside(user, project, reach, *setup)).stdout.startswith("package/two\n")
        assert registry.asked == ["/one", "/two"]


@pytest.mark.wide
def test_a_bundle_installs_only_from_hosts_that_its_user_names(user):
    project = user.project(FILES)
    installs = user.home / ".cache/orca/installs"
    with Registry() as registry:
        settings = f'setup = "python3 install.py {registry.url}"\nsetup_allow = ["{registry.host}"]\n'
        user.write(project, {"orca.toml": settings})
        assert "--trust" in inside(user, project, "true").stderr
        record(user, project, SCRIPT, "--trust")
        shutil.rmtree(installs)
        replays_exactly(user, project, 2)
        assert registry.asked == ["/one"] * 2

        exported = succeeded(user.orca("export", "-o", "one.orca", "--json", cwd=project)).json
        assert exported["needsFlags"] == [f"--setup-allow {registry.host}"] and exported["expects"] == []
        shutil.rmtree(installs)
        refused = user.orca("test", cwd=project)
        assert refused.returncode == 1 and exported["needsFlags"][0] in refused.stdout, refused
        assert registry.asked == ["/one"] * 2
        succeeded(user.orca("test", "--setup-allow", registry.host, cwd=project))
        succeeded(user.orca("test", "--workspace", "current", cwd=project))
        assert registry.asked == ["/one"] * 3
        # What a stranger's files installed never serves the user's own recording.
        record(user, project, SCRIPT)
        assert registry.asked == ["/one"] * 4


@pytest.mark.wide
def test_a_real_install_travels_in_a_bundle(user, node_dependencies):
    packed = user.run(
        ["npm", "pack", "--silent", node_dependencies / "node_modules/is-number"]
    ).stdout.strip()
    manifest = '{"dependencies": {"is-number": "file:is-number.tgz"}}'
    project = user.project({"package.json": manifest, "is-number.tgz": user.home / packed} | AGENT_FILES)
    use = """node -p 'require("is-number")(5)'; .venv/bin/pip --version | grep -c .venv"""
    setup = "npm install --offline --no-audit && python3 -m venv .venv"
    _, origin = record(user, project, [sh(use), "Done."], "--setup", setup)
    assert tool_results(origin) == ["true\n1\nexit 0"]
    flags = ["-o", "one.orca", "--with-deps", "--force", "--json"]
    assert succeeded(user.orca("export", *flags, cwd=project)).json["carries"] == [".venv", "node_modules"]
    shutil.rmtree(user.home / ".cache/orca/installs")
    assert "setup.start" not in succeeded(user.orca("replay", "one.orca", "--strict", cwd=project)).stderr


@lab.users(wide=["docker-plain"])
def test_setup_works_in_an_image_with_no_python(user, busybox_image):
    project, image = user.project({}), ["--image", busybox_image]
    made = inside(user, project, "cat vendor/a", *image, "--setup", "mkdir vendor; echo a >vendor/a")
    assert succeeded(made).stdout.startswith("a\n")
    assert "installed nothing" in inside(user, project, "true", *image, "--setup", "true").stderr


@pytest.mark.parametrize(
    "entries",
    [
        [("../out", None)],
        [("/out", None)],
        [("0", "..")],
        [("0", "dir"), ("0/link", "../.."), ("0/link/out", None)],
        [("0", "dir"), ("0/link", "../../out"), ("0/link", None)],
        [("0.place", "/work/node_modules")],
    ],
)
def test_an_install_cannot_write_outside_its_folder(tmp_path, entries):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, link in entries:
            entry = tarfile.TarInfo(name)
            if link:
                entry.type, entry.linkname = (
                    (tarfile.DIRTYPE, "") if link == "dir" else (tarfile.SYMTYPE, link)
                )
            tar.addfile(entry)
    archive.seek(0)
    (tmp_path / "kept").mkdir()
    with pytest.raises(WorkspaceError):
        unpack(archive, tmp_path / "kept")
    assert os.listdir(tmp_path) == ["kept"]
