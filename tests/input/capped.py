"""`orca` under a cap on the memory and the CPU time of each of its processes."""

from tests.support.lab import VENV_BIN

MIB = 1 << 20


def capped(user, memory_mib=512, cpu_s=20):
    """Like `user.orca`."""

    def orca(*args, **options):
        caps = (f"--data={memory_mib * MIB}", f"--cpu={cpu_s}")
        result = user.run(["prlimit", *caps, VENV_BIN / "orca", *args], **options)
        assert "Traceback" not in result.stderr and result.returncode >= 0, result
        return result

    return orca


def refusal(result):
    """The message of an error that also says what to try."""
    assert result.returncode != 0 and result.json["error"]["hint"], result
    return result.json["error"]["message"]


def hollow(path, size):
    """Make a file this long, with a hole that takes no disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.truncate(size)
