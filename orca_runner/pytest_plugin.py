"""The `orca_test` fixture. Pytest loads this wherever orca is installed, so it imports nothing until used."""

import os
from typing import TYPE_CHECKING, Any, Protocol

import pytest

if TYPE_CHECKING:
    from orca_runner.runs.verdicts import Suite


class OrcaTest(Protocol):
    def __call__(self, *paths: str | os.PathLike[str], **flags: Any) -> Suite: ...


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("orca")
    group.addoption("--orca-update", action="store_true", help="Record the bundles that fail again.")
    group.addoption("--orca-trust", action="store_true", help="Allow what --orca-update has to ask about.")


@pytest.fixture
def orca_test(request: pytest.FixtureRequest) -> OrcaTest:
    """Replay bundles as `orca test` does, and fail the test unless all pass.

    Paths start from the folder of the test's file. The keywords are those of `Orca.test`.
    """
    from orca_runner import Orca, OrcaError

    def run(*paths: str | os.PathLike[str], **flags: Any) -> Suite:
        __tracebackhide__ = True
        if request.config.getoption("orca_update"):
            flags |= {"update": True, "workspace": "current", "trust": request.config.getoption("orca_trust")}
        try:
            suite = Orca(request.path.parent).test(paths, **flags)
        except OrcaError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if not suite.ok:
            from orca_runner.cli.render_sharing import suite_lines
            from orca_runner.text import printable

            pytest.fail("\n".join(map(printable, suite_lines(suite))), pytrace=False)
        return suite

    return run
