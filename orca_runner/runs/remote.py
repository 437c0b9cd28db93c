"""Runs in plain v0: as a folder, and to and from a gateway."""

import json
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from http.client import HTTPResponse
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode, urlsplit

from orca_runner.config.consent import public_url
from orca_runner.config.user import find_gateway, load_user
from orca_runner.errors import UsageError
from orca_runner.files import private_dir
from orca_runner.host import Host
from orca_runner.routing.catalogue import called
from orca_runner.runs.bundling import Arrived, refusing, require_whole, scan_for, take_in, unpack, vetted
from orca_runner.runs.caller import Caller
from orca_runner.runs.finding import opened_bundles
from orca_runner.runs.reach import Reach
from orca_runner.sharing import limits
from orca_runner.sharing.contents import fill
from orca_runner.sharing.scan import Finding
from orca_runner.sharing.staging import staging
from orca_runner.sharing.v0 import plain_entries, read_zip, snapshots_only, write_zip
from orca_runner.trace.reader import Trace

_RUNS = "/api/replay/runs"
_TIMEOUT_S = 120
_MAX_ANSWER_BYTES = 32 << 20
_CHUNK_BYTES = 1 << 20
_NULLABLE = {"nullable": True}
# From 2001 to 2096, in seconds.
_BELIEVABLE = (1e9, 4e9)


@dataclass(frozen=True)
class Plain:
    run_id: str
    path: Path
    secrets: tuple[Finding, ...]


@dataclass(frozen=True)
class Pushed:
    run_id: str
    gateway: str
    bytes: int
    replaced: bool
    secrets: tuple[Finding, ...]


@dataclass(frozen=True)
class RemoteRun:
    run_key: str
    source: str
    started_at: str | None = field(metadata=_NULLABLE)
    turns: int | None = field(metadata=_NULLABLE)
    tool_calls: int | None = field(metadata=_NULLABLE)
    models: tuple[str, ...]
    layers: tuple[str, ...]
    outcome: str
    client_app: str


def export_plain(caller: Caller, trace: Trace, folder: Path, *, force: bool, fs: bool = True) -> Plain:
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{folder} is not an empty folder", "name a new one")
    require_whole(trace)
    contents, scan = snapshots_only(trace), scan_for(caller, trace)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with staging(folder.resolve().parent) as stage:
        run_dir = private_dir(stage / trace.run_id)
        fill(run_dir, vetted(caller, scan, contents, plain_entries(contents, fs=fs), force=force))
        run_dir.rename(folder.resolve())
    return Plain(trace.run_id, folder, scan.findings())


def push(caller: Caller, trace: Trace, url: str | None, *, fs: bool, force: bool) -> Pushed:
    gateway, boundary = _Gateway(caller, url), os.urandom(16).hex()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as archive:
        plain = export_plain(caller, trace, Path(folder, trace.run_id), force=force, fs=fs)
        try:
            write_zip(plain.path, archive)
        except zipfile.LargeZipFile:
            raise UsageError(f"{trace.run_id} is too large for a gateway", "share it as a bundle") from None
        size = archive.tell()
        head = (
            f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="{trace.run_id}.orca.zip"'
            "\r\nContent-Type: application/zip\r\n\r\n"
        ).encode()
        end = f"\r\n--{boundary}--\r\n".encode()

        def body() -> Iterator[bytes]:
            archive.seek(0)
            yield head
            while chunk := archive.read(_CHUNK_BYTES):
                caller.reporter.progress("Sending", archive.tell(), size)
                yield chunk
            yield end

        headers = {
            "content-type": f"multipart/form-data; boundary={boundary}",
            "content-length": str(len(head) + size + len(end)),
        }
        with gateway.ask(_RUNS, {"force": 1} if force else {}, body(), headers) as response:
            replaced = bool(gateway.data(response).get("replaced"))
    return Pushed(trace.run_id, gateway.shown, size, replaced, plain.secrets)


def pull(caller: Caller, key: str, url: str | None, *, force: bool) -> Arrived:
    if not re.fullmatch(r"\w[\w.-]{0,127}", key, re.ASCII) or key == "last":
        raise UsageError(f"{key!r} is not the key of a run", "see the keys with `orca list --remote`")
    gateway = _Gateway(caller, url)
    with (
        staging(opened_bundles(caller.host)) as stage,
        tempfile.TemporaryFile(dir=stage) as archive,
        refusing(f"{key} from {gateway.shown}"),
    ):
        with gateway.ask(f"{_RUNS}/{key}/export") as response:
            _download(caller, response, archive)
            if response.headers.get("x-orca-run-truncated") == "true":
                caller.reporter.log("warn", "pull.truncated", hint="the gateway kept only part of this run")
        run_dir = unpack(stage, read_zip(archive, private_dir(stage / "git")))
        for problem in Trace.open(run_dir).verify():
            caller.reporter.log("warn", "trace.problem", run=run_dir.name, problem=problem)
        return take_in(caller, run_dir, force=force)


def list_remote(caller: Caller, url: str | None, source: str | None, limit: int) -> list[RemoteRun]:
    if source not in (None, "gateway", "upload"):
        raise UsageError(f"there is no source {source!r}", "use gateway or upload")
    gateway = _Gateway(caller, url)
    with gateway.ask(_RUNS, {"limit": limit} | ({"source": source} if source else {})) as response:
        items = gateway.data(response).get("items") or []
    if not isinstance(items, list):
        raise gateway.foreign()
    return [_remote_run(item) for item in items if isinstance(item, dict) and item.get("run_key")]


class _Gateway:
    """One that the user has named, with the key that is its own."""

    def __init__(self, caller: Caller, url: str | None) -> None:
        env, stored = dict(caller.host.env), load_user(caller.host).gateway
        if url:
            if "ORCA_GATEWAY_URL" in env and _origin(env["ORCA_GATEWAY_URL"]) != _origin(url):
                env.pop("ORCA_GATEWAY_KEY", None)
            env["ORCA_GATEWAY_URL"] = url
        named = "ORCA_GATEWAY_URL" in env or (stored and stored.url_source == "named")
        if not named or not (found := find_gateway(Host(env))):
            raise UsageError("no gateway is named", "pass --gateway URL, or store one with `orca setup`")
        self.shown = public_url(found.url)
        if not (key := found.required_key()):
            raise UsageError(
                f"there is no key for {self.shown}, and nothing is sent without one",
                "set ORCA_GATEWAY_URL and ORCA_GATEWAY_KEY, or run `orca setup`",
            )
        way = Reach(caller).resolver().at_gateway(found, "the gateway", "")
        headers = {"authorization": f"Bearer {key}", "x-api-key": key}
        self._destination, self._key = replace(way, api_root=found.url, headers=headers), key

    @contextmanager
    def ask(
        self,
        path: str,
        query: Mapping[str, object] = {},
        body: Iterator[bytes] | None = None,
        headers: Mapping[str, str] = {},
    ) -> Iterator[HTTPResponse]:
        with called(self._destination, path, urlencode(query), body, headers, _TIMEOUT_S) as response:
            if 300 <= response.status < 400:
                raise UsageError(
                    f"{self.shown} redirects, and a key follows no redirect", "name its own address"
                )
            if response.status >= 400:
                raise self._refusal(response.status, _json(response))
            yield response

    def data(self, response: HTTPResponse) -> dict[str, Any]:
        answer = _json(response)
        if answer.get("success") is False:
            raise self._refusal(response.status, answer)
        if answer.get("success") is not True:
            raise self.foreign()
        return data if isinstance(data := answer.get("data"), dict) else {}

    def foreign(self) -> UsageError:
        return UsageError(f"{self.shown} does not answer as a gateway for runs does", "check its address")

    def _refusal(self, status: int, answer: Mapping[str, Any]) -> UsageError:
        said = " ".join(str(answer.get("message", "no reason given")).replace(self._key, "(the key)").split())
        hint = "check its key" if status in (401, 403) else "check the address and the run, or try later"
        return UsageError(f"{self.shown} refused ({status}): {said[:500]}", hint)


def _origin(url: str) -> tuple[str, str]:
    with suppress(ValueError):
        parts = urlsplit(url.strip().lower())
        return parts.scheme, parts.netloc
    raise UsageError("the gateway's address is no URL", "write it as https://HOST")


def _json(response: HTTPResponse) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(answer := json.loads(response.read(_MAX_ANSWER_BYTES)), dict):
            return answer
    return {}


def _download(caller: Caller, response: HTTPResponse, file: IO[bytes]) -> None:
    while chunk := response.read(_CHUNK_BYTES):
        if file.tell() + len(chunk) + (response.length or 0) > limits.MAX_TOTAL_BYTES:
            raise ValueError(f"it is over the limit of {limits.MAX_TOTAL_BYTES >> 30} GiB")
        file.write(chunk)
        caller.reporter.progress("Fetching", file.tell())
    caller.reporter.progress("Fetching", file.tell(), file.tell())


def _remote_run(item: Mapping[str, Any]) -> RemoteRun:
    def words(key: str) -> tuple[str, ...]:
        return tuple(map(str, item[key])) if isinstance(item.get(key), list) else ()

    def count(key: str) -> int | None:
        return item[key] if type(item.get(key)) is int else None

    stamps = (item.get(key) for key in ("started_at", "first_ts", "created_at"))
    seconds = (
        stamp / unit
        for stamp in stamps
        if isinstance(stamp, int | float) and stamp < 1e18
        for unit in (1, 1e3, 1e6)
    )
    began = next((value for value in seconds if _BELIEVABLE[0] <= value < _BELIEVABLE[1]), None)
    return RemoteRun(
        run_key=str(item["run_key"]),
        source=str(item.get("source") or ""),
        started_at=datetime.fromtimestamp(began, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if began else None,
        turns=count("turns"),
        tool_calls=count("tool_calls"),
        models=words("models"),
        layers=words("layers"),
        outcome=str(item.get("outcome") or ""),
        client_app=str(item.get("client_app") or ""),
    )
