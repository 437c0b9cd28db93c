"""Makes the run's certificate authority, and has the programs in the sandbox, and no others, trust it."""

import os
from dataclasses import replace
from pathlib import Path

from orca_runner.inside import TLS_FOLDER, TLS_VARIABLES
from orca_runner.runtimes import layout
from orca_runner.runtimes.base import Box, Mount
from orca_runner.sidecar.egress import EgressPlan

_INSIDE = Path(TLS_FOLDER)
# For programs that read no variable, or are started with none: Debian's stores, then Fedora's.
_SYSTEM_STORES = {
    "/etc/ssl/certs/ca-certificates.crt": "bundle.pem",
    "/etc/ssl/certs/java/cacerts": "java.p12",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem": "bundle.pem",
    "/etc/pki/ca-trust/extracted/java/cacerts": "java.p12",
}


class Certificates:
    """Two steps, so that the sandbox can be built during the slow one. Idle if nothing is decrypted."""

    def __init__(self, plan: EgressPlan, box: Box, folder: Path) -> None:
        self._plan, self._folder = plan, folder
        # With the certificate's files, which are empty until `finish`.
        self.box = box
        self._decrypts = any(egress.decrypts for egress in plan.grants)
        if not self._decrypts:
            return
        self._stores = {
            Path(path): name
            for path, name in _SYSTEM_STORES.items()
            if not box.image and os.path.isfile(path) and os.path.realpath(path) == path
        }
        layout.write_files(folder, dict.fromkeys(self._stores.values(), (b"", 0o644)))
        stores = [Mount(folder / name, path, "read") for path, name in self._stores.items()]
        mounts = (*box.mounts, Mount(folder, _INSIDE, "read"), *stores)
        self.box = replace(box, env={**TLS_VARIABLES, **box.env}, mounts=mounts)

    def finish(self) -> EgressPlan:
        """The plan with the authority's key."""
        if not self._decrypts:
            return self._plan
        from orca_runner.sidecar.authority import java_truststore, new_authority

        certificate, key = new_authority()
        live = self._plan.live
        # Only through a tunnel does a client see a real certificate, and each root slows its start.
        roots = (self._plan.ca_pem or "") if live.allow or live.tunnel or live.open else ""
        files = {"authority.pem": certificate.encode(), "bundle.pem": (certificate + roots).encode()}
        if "java.p12" in self._stores.values():
            files["java.p12"] = java_truststore(certificate + (roots if live.tunnel else ""))
        layout.write_files(self._folder, {name: (content, 0o644) for name, content in files.items()})
        return replace(self._plan, authority_pem=key)
