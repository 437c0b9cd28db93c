"""Each of these would be a tenth of the time until an agent starts."""

from tests.support.runs import succeeded


def test_a_plain_record_loads_no_heavy_library_in_orca_itself(any_user):
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    result = succeeded(any_user.orca("record", "--", "true", cwd=any_user.project({"file": ""}), env=env))
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "orca_runner.runs.execute" in loaded
    heavy = {"pydantic", "aiohttp", "asyncio", "pygit2", "docker", "ssl", "orca_runner.dialects.conversation"}
    assert not loaded & heavy
