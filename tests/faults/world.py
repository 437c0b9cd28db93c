"""A user with a project, two runs and a bundle, who can be put back as they were; and their commands."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from orca_runner import Orca
from tests.support.forks import before_request
from tests.support.origin import MODEL, Origin
from tests.support.runs import AGENT, AGENT_FILES, fingerprint, provider_env, record, sh, succeeded

SECRET = "Wilhelmina"
RUNNING = ("record", "replay", "fork")
_NOTES = "one\n2\n3\n4\n5\n6\n7\n"
_GIT = "git -c user.name=A -c user.email=a@example.invalid"
_DATES = "GIT_AUTHOR_DATE='2020-01-01T00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00Z'"


def _numbers(last):
    return "".join(f"{number}\n" for number in range(1, last + 1))


def job(folder):
    """Each command of the agent's, with the files as `apply` must leave them. None is no file."""
    return {
        f"cd {folder} && sed -i s/one/two/ notes.txt && echo {SECRET} > made.txt": {
            f"{folder}/notes.txt": _NOTES.replace("one", "two") + "the user's own\n",
            f"{folder}/made.txt": f"{SECRET}\n",
        },
        # `build` is ignored, so no snapshot has it.
        f"cd {folder} && rm -r old swap && mkdir build swap && seq 3000 > build/out && seq 9000 > swap/big": {
            f"{folder}/old/gone.txt": None,
            f"{folder}/swap": None,
            f"{folder}/build/out": _numbers(3000),
            f"{folder}/swap/big": _numbers(9000),
        },
        f"{_DATES} {_GIT} commit -q --allow-empty -m {folder}": {},
    }


def script(folder):
    return [*map(sh, job(folder)), "Done."]


class World:
    """The edits of `base`, in the folder `a`, wait. Those of `spare` do not. New runs work in `b`."""

    def __init__(self, user, saved):
        self.user, self.home, self._saved = user, user.home, saved
        user.env["TMPDIR"] = str(self.home / "tmp")
        (self.home / "tmp").mkdir()
        files = {"notes.txt": _NOTES, "old/gone.txt": "gone\n", "swap": "a file\n"}
        files = {f"{folder}/{name}": text for folder in "ab" for name, text in files.items()}
        files |= {".gitignore": "build/\nnode_modules/\n", "node_modules/dep/index.js": "1\n"}
        self.project = user.project(AGENT_FILES | files)
        self.runs = self.project / ".orca/runs"
        self.state, self.cache = self.home / ".local/state/orca", self.home / ".cache/orca"
        self.spare = record(user, self.project, script("b"))[0].json["runId"]
        self.orca.discard(self.spare)
        self.bundle = self.orca.bundle(self.spare, self.home / "spare.orca").path
        self.base = record(user, self.project, script("a"))[0].json["runId"]
        self.point = before_request(user, self.project, self.base, 2)
        succeeded(user.run(["cp", "-a", f"{self.home}/.", saved]))

    @property
    def orca(self):
        return Orca(self.project, env=self.user.env)

    def reset(self, command=None):
        """As it was made, and ready for `command`."""
        _empty(self.home)
        subprocess.run(["cp", "-a", f"{self._saved}/.", self.home], check=True)
        if command == "import":
            shutil.rmtree(self.runs / self.spare)
        if command != "record":
            self.edit_notes("b")
        self.edit_notes("a")
        self.before = fingerprint(self.project)

    def edit_notes(self, folder):
        """So that `apply` has to merge."""
        (self.project / folder / "notes.txt").write_text(_NOTES + "the user's own\n")

    def arguments(self, command):
        return {
            "record": ["record", "--json", "--", *AGENT],
            "replay": ["replay", self.base, "--strict", "--json"],
            "fork": ["fork", self.base, "--from", self.point, "--model", f"anthropic/{MODEL}", "--json"],
            "apply": ["apply", self.base, "--json"],
            "scrub": ["scrub", self.spare, "--match", SECRET, "--no-check", "--json"],
            "import": ["import", self.bundle, "--json"],
            "reimport": ["import", self.bundle, "--force", "--json"],
            "list": ["list", "--json"],
            "gc": ["gc", "--keep", "0", "--caches", "--json"],
        }[command]


class Model:
    """The scripted model of one command, and what the agent has told it."""

    def __init__(self, asked):
        self._asked = asked

    @contextmanager
    def serving(self):
        """Gives the variables that lead to it."""
        first, *rest = script("b")
        # A step that is not a function tells the origin that this script calls tools.
        with Origin([self._heard(step) for step in (first, *rest)] + [first]) as self._origin:
            yield provider_env(self._origin)

    def _heard(self, step):
        return lambda _: self._asked() or step

    @property
    def requests(self):
        return [request for request in self._origin.requests if request.route == "/v1/messages"]

    def finished_exchanges(self):
        """How many answers the agent is known to have had whole."""
        return len(self._messages()) // 2

    def finished_commands(self):
        """Those that the agent has said were a success."""
        messages = self._messages()
        return [
            call["content"][-1]["input"]["command"]
            for call, result in zip(messages[1::2], messages[2::2], strict=True)
            if 'exit 0"' in json.dumps(result["content"])
        ]

    def _messages(self):
        return self.requests[-1].json["messages"] if self.requests else []


def _empty(folder):
    """A test's own disk stays mounted."""
    for source, point in reversed(mounts()):
        if source != "small" and point.is_relative_to(folder):
            subprocess.run(["umount", "--lazy", point], check=True)
    subprocess.run(["find", folder, "-mindepth", "1", "-delete"], stderr=subprocess.DEVNULL)


def mounts():
    lines = Path("/proc/self/mounts").read_text().splitlines()
    return [(source, Path(point)) for source, point, *_ in map(str.split, lines)]
