"""The calls that set a machine up, or check it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from orca_runner.api.project import Project

if TYPE_CHECKING:
    from orca_runner.routing.settings import Model, Saved
    from orca_runner.runs.doctor import Diagnosis
    from orca_runner.runtimes.images import Image


class SettingUp(Project):
    def setup(
        self,
        gateway: str | None = None,
        *,
        key: str | None = None,
        key_env: str | None = None,
        models: Sequence[str] | None = None,
        trust: bool = False,
    ) -> Saved:
        """Check and store a gateway, the models that `compare` takes by default, or both."""
        from orca_runner.routing.settings import save_setup
        from orca_runner.runs.reach import Reach

        return save_setup(Reach(self._caller(None), trust=trust).resolver(), gateway, key, key_env, models)

    def models(self, *, trust: bool = False) -> list[Model]:
        """What a fork can go to, as the gateway or each vendor with a key lists it."""
        from orca_runner.routing.settings import list_models
        from orca_runner.runs.reach import Reach

        return list_models(Reach(self._caller(None), trust=trust).resolver())

    def images(self) -> list[Image]:
        """The images that orca has built on the engine."""
        from orca_runner.runs.imaging import list_images

        return list_images(self._caller(None))

    def build_images(
        self,
        names: Sequence[str] = ("sidecar", "base"),
        *,
        base: str | None = None,
        agent_version: str | None = None,
        network: str | None = None,
        cache: bool = True,
        trust: bool = False,
    ) -> list[Image]:
        """The keywords are the flags of `orca image build`."""
        from orca_runner.runs.imaging import build_images
        from orca_runner.runtimes.images import BuildOptions

        return build_images(
            self._caller(None), names, BuildOptions(base, agent_version, network, not cache), trust
        )

    def doctor(self) -> Diagnosis:
        from orca_runner.runs.doctor import diagnose

        return diagnose(self._caller(None))
