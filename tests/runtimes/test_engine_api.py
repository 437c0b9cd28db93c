"""What the Engine API's documents allow, and the engine of these tests does not do."""

import io
from types import SimpleNamespace

import pytest

from orca_runner.errors import SandboxError
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.runtimes.engine import Engine
from orca_runner.runtimes.images import Images


@pytest.mark.parametrize("news", [{"errorDetail": {"message": "no base"}}, {"error": "no base"}])
def test_a_failed_build_is_noticed_in_either_field(news):
    engine = Engine(SimpleNamespace(build=lambda **_: [{"stream": "Step 1/2"}, news]), {}, False)
    with pytest.raises(SandboxError, match="cannot build orca-base: no base"):
        Images(engine, Host({}), Reporter()).build_context("base", "orca-base", io.BytesIO(), {})
