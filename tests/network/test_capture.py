"""Clients with a hard-coded origin, and tools' own traffic: recorded, replayed and forked."""

import base64
import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from orca_runner.scripted.server import Response
from tests.support import lab
from tests.support.forks import asked, before_request, events, live
from tests.support.lab import wide
from tests.support.origin import Origin
from tests.support.runs import (
    AGENT_FILES,
    inside,
    record,
    replays_exactly,
    sh,
    stored_bytes,
    succeeded,
    tool_results,
)
from tests.support.web import git_site, on_both_runtimes, widely

XAI = "https://api.x.ai/v1/chat/completions"
CLIENTS = {
    "ask.py": f"""
import json, os, sys, urllib.request as u
body = {{"model": "grok", "messages": [{{"role": "user", "content": sys.argv[1]}}]}}
headers = {{"content-type": "application/json", "authorization": "Bearer " + os.environ["XAI_API_KEY"]}}
opener = u.build_opener(u.ProxyHandler({{}}))
reply = json.load(opener.open(u.Request("{XAI}", json.dumps(body).encode(), headers)))
print(reply["choices"][0]["message"]["content"])
""",
    "ask.mjs": f"""
import http2 from "node:http2";
const body = (content) => JSON.stringify({{ model: "grok", messages: [{{ role: "user", content }}] }});
const headers = {{ "content-type": "application/json", authorization: "Bearer " + process.env.XAI_API_KEY }};
const reply = await fetch("{XAI}", {{ method: "POST", headers, body: body("fetch") }});
console.log((await reply.json()).choices[0].message.content);

const session = http2.connect("https://api.x.ai");
const stream = session.request({{ ":method": "POST", ":path": "/v1/chat/completions", ...headers }});
// More than one flow-control window.
stream.end(body("http2 " + "and so on ".repeat(20000)));
let text = "";
for await (const piece of stream) text += piece;
console.log(session.alpnProtocol, JSON.parse(text).choices[0].message.content);
session.close();
""",
    "ask.sh": f"""
curl -sSf {XAI} -H "authorization: Bearer $XAI_API_KEY" -H content-type:application/json \
    -d '{{"model":"grok","messages":[{{"role":"user","content":"curl"}}]}}' | grep -o 'Heard [a-z]*'
""",
}


def heard(request):
    return f"Heard {request.json['messages'][0]['content'].split()[0]}"


@on_both_runtimes
def test_clients_with_a_hard_coded_origin_record_and_replay_exactly(user, internet):
    project = user.project(CLIENTS)
    script = "(python3 ask.py python && node ask.mjs && sh ask.sh) | tee answers; echo $XAI_API_KEY >key"
    with Origin([heard]) as model:
        internet.serve({"api.x.ai": model.respond})
        env = internet.env | {"XAI_API_KEY": model.key}
        recorded = succeeded(inside(user, project, script, "--json", *internet.flags, env=env))
    answers = "Heard python\nHeard fetch\nh2 Heard http2\nHeard curl\n"
    assert answers in recorded.stderr and model.refusals == [], recorded
    assert (recorded.json["modelExchanges"], recorded.json["refused"]) == (4, {})
    assert {event["attrs"]["upstream"] for event in events(user, project, "last", "model.response")} == {
        "https://api.x.ai"
    }
    for where, data in stored_bytes(recorded.json["runDir"]):
        assert model.key.encode() not in data and b"PRIVATE KEY" not in data, where

    internet.close()
    assert answers in replays_exactly(user, project, 4).stderr


@pytest.mark.wide
def test_a_hard_coded_origin_is_forked_onto_another_vendor_and_onto_itself(any_user, internet):
    project = any_user.project(CLIENTS)
    with Origin([heard]) as model:
        internet.serve({"api.x.ai": model.respond})
        env = internet.env | {"XAI_API_KEY": model.key}
        run = succeeded(inside(any_user, project, "python3 ask.py it", "--json", *internet.flags, env=env))
        parent = run.json["runId"]
        scripts = {"other": ["Another vendor"]}
        forked, origin = live(
            any_user, project, scripts, "fork", parent, "--model", "anthropic/other", env=env
        )
        assert "Another vendor" in succeeded(forked).stderr
        assert ([request.route for request in asked(origin)], len(model.requests)) == (["/v1/messages"], 1)

        again = succeeded(any_user.orca("fork", parent, "--json", cwd=project, env=env))
        assert (again.json["liveCalls"], len(model.requests), model.refusals) == (1, 2, [])


def wheel():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        files.writestr("tiny.py", "ANSWER = 42\n")
        files.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        files.writestr(
            "tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        files.writestr("tiny-1.0.dist-info/RECORD", "")
    return archive.getvalue()


@widely
def test_pip_install_and_git_clone_replay_with_their_servers_stopped(user, internet, tmp_path):
    package, name = wheel(), "tiny-1.0-py3-none-any.whl"
    link = f"https://files.pythonhosted.org/{name}#sha256={hashlib.sha256(package).hexdigest()}"
    page = Response(
        gzip.compress(f'<a href="{link}">{name}</a>'.encode()),
        headers={"content-type": "text/html", "content-encoding": "gzip"},
    )
    library = user.project({"library.txt": "borrowed\n"})
    subprocess.run(["cp", "-r", library / ".git", tmp_path / "library.git"], check=True)
    sites = {"pypi.org": lambda _: page, "files.pythonhosted.org": lambda _: package}
    internet.serve(sites | {"git.example.test": git_site(tmp_path)})

    project = user.project(AGENT_FILES)
    install = "python3 -m pip install -q --disable-pip-version-check --no-compile --target vendor tiny"
    script = [sh(install), sh("git clone -q https://git.example.test/library.git && ls library"), "Done."]
    flags = ("--allow", "pypi", "--allow", "*.example.test", *internet.flags)
    recorded, origin = record(user, project, script, *flags, env=internet.env)
    assert tool_results(origin) == ["exit 0", "library.txt\nexit 0"], recorded
    changed = [event["attrs"]["path"] for event in events(user, project, "last", "fs.change")]
    assert {"vendor/tiny.py", "library/library.txt"} <= set(changed)

    internet.close()
    report = replays_exactly(user, project, 3).json
    assert report["httpServed"] == report["httpTotal"] == len(internet.requests) >= 4


@lab.users("bubblewrap-root", wide=["docker-root"])
def test_a_200_mb_download_adds_under_50_mb_to_the_sidecar(user, internet):
    piece = os.urandom(1 << 20)
    peaks = []

    def note_peak(_):
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                command = (folder / "cmdline").read_bytes().split(b"\0")
                if (
                    command[1:5] == [b"-S", b"-P", b"-m", b"orca_runner.sidecar"]
                    and bytes(user.home) in command[5]
                ):
                    peaks.append(int((folder / "status").read_text().split("VmHWM:")[1].split()[0]) >> 10)
        return b"noted"

    internet.serve(
        {"big.example.test": lambda _: Response(piece for _ in range(200)), "peak.example.test": note_peak}
    )
    project = user.project({})
    peak = "curl -sS https://peak.example.test/"
    script = f"{peak}; curl -sS https://big.example.test/ | cksum | tee sum; {peak}"
    flags = ("--allow", "*.example.test", *internet.flags)
    recorded = succeeded(inside(user, project, script, "--json", *flags, env=internet.env))
    assert f" {200 << 20}\n" in recorded.stderr
    before, after = peaks
    print(f"the sidecar's peak went from {before} to {after} MiB")
    assert after - before < 50

    internet.close()
    assert f" {200 << 20}\n" in replays_exactly(user, project, 0).stderr


@pytest.mark.parametrize(
    ("user", "forks"),
    [(("bubblewrap", "root"), 2), wide(("bubblewrap", "plain"), 8), wide(("docker", "root"), 8)],
    indirect=["user"],
)
def test_a_post_in_the_prefix_never_happens_again(user, forks, internet):
    internet.serve({"hooks.example.test": lambda _: b"\xff posted", "new.example.test": lambda _: b"new"})
    project = user.project(AGENT_FILES)
    prefix = [
        sh("curl -sS -d deploy https://hooks.example.test/once; curl -sS https://new.example.test/early")
    ]
    flags = ("--allow", "hooks.example.test", *internet.flags)
    parent = record(user, project, [*prefix, "Recorded."], *flags, env=internet.env)[0].json
    assert internet.asked() == ["hooks.example.test/once"]

    other = [*prefix, sh("curl -sS https://hooks.example.test/later https://new.example.test/late"), "Other."]
    flags = ("--from", before_request(user, project, "last", 2), "--allow", "new.example.test")
    flags += ("--models", "anthropic/other", "--samples", str(forks), "--jobs", "2")
    result, origin = live(user, project, {"other": other}, "compare", *flags, env=internet.env)
    rows = succeeded(result).json[1:]
    assert [(row["verdict"], row["divergences"]) for row in rows] == [("pass", 0)] * forks, result
    assert internet.asked("POST") == ["hooks.example.test/once"]
    assert (
        sorted(internet.asked("GET"))
        == ["hooks.example.test/later"] * forks + ["new.example.test/late"] * forks
    )
    assert tool_results(origin)[-1].endswith(" postednewexit 0")

    # The fork is whole, and is refused before its cursor what it was allowed after.
    shutil.rmtree(parent["runDir"])
    internet.close()
    report = succeeded(user.orca("replay", rows[0]["forkRunId"], "--strict", "--json", cwd=project)).json
    assert (report["matchedExact"], report["httpServed"]) == (3, 3)


@pytest.mark.wide
def test_java_wget_and_a_cleared_environment_trust_the_sandbox(any_user, internet):
    lab.need(shutil.which("javac") and shutil.which("wget"), "a JDK and wget")
    java = """class Get { public static void main(String[] args) throws Exception {
        new java.net.URL(args[0]).openStream().transferTo(System.out); } }"""
    project = any_user.project({"Get.java": java})
    internet.serve({"example.test": lambda request: request.path.encode() + b"\n"})
    site = "https://example.test"
    script = f"java Get.java {site}/java; wget -qO- {site}/wget; env -i curl -sS {site}/bare"
    result = inside(any_user, project, script, "--allow", "example.test", *internet.flags, env=internet.env)
    assert succeeded(result).stdout == "/java\n/wget\n/bare\n", result


@pytest.mark.wide
def test_npm_install_and_a_download_over_http2_replay_from_a_bundle_elsewhere(any_user, internet):
    archive, about = io.BytesIO(), b'{"name": "tiny", "version": "1.0.0"}'
    with tarfile.open(fileobj=archive, mode="w:gz") as files:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(about)
        files.addfile(entry, io.BytesIO(about))
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()
    dist = {"tarball": "https://registry.example.test/tiny.tgz", "integrity": integrity}
    listing = {"name": "tiny", "versions": {"1.0.0": json.loads(about) | {"dist": dist}}}
    pages = {
        "/tiny": json.dumps(listing).encode(),
        "/tiny.tgz": archive.getvalue(),
        "/big": os.urandom(5 << 20),
    }
    internet.serve({"registry.example.test": lambda request: pages[request.path]})
    fetch = """const session = require("http2").connect("https://registry.example.test");
        session.request({":path": "/big"}).on("end", () => session.close()).pipe(process.stdout)"""
    project = any_user.project({"package.json": '{"name": "mine"}', "fetch.js": fetch})
    options = "--registry https://registry.example.test --no-audit --no-update-notifier --silent"
    script = f"npm install {options} tiny && node fetch.js | sha256sum >sum && cat sum"
    flags = ("--allow", "registry.example.test", *internet.flags)
    recorded = succeeded(inside(any_user, project, script, *flags, env=internet.env))
    assert hashlib.sha256(pages["/big"]).hexdigest() in recorded.stdout
    succeeded(any_user.orca("export", "last", "--out", "run.orca", cwd=project))

    internet.close()
    shutil.rmtree(any_user.home / ".config/orca")
    elsewhere = any_user.project({})
    succeeded(any_user.orca("import", project / "run.orca", cwd=elsewhere))
    assert replays_exactly(any_user, elsewhere, 0).json["httpServed"] == 3


@pytest.mark.wide
def test_claude_code_with_no_base_url_is_recorded_by_its_own_origin(any_user, claude):
    project = any_user.project({})
    command = ("exec", "--", "claude", "-p", "Say hello.")
    recorded, _ = record(any_user, project, ["Hello."], command=command)
    assert "Hello." in recorded.stderr and recorded.json["modelExchanges"] >= 1, recorded
    assert "Hello." in succeeded(any_user.orca("replay", cwd=project)).stdout


@pytest.mark.wide
def test_go_and_cargo_trust_the_sandbox(any_user, internet):
    lab.need(all(shutil.which(name) for name in ("go", "cargo")), "Go and Cargo")
    go = """package main
        import ("io"; "net/http"; "os")
        func main() {
            reply, err := (&http.Client{Transport: &http.Transport{}}).Get("https://example.test/go")
            if err != nil { panic(err) }
            io.Copy(os.Stdout, reply.Body)
        }"""
    settings = '[registries.own]\nindex = "https://example.test/index.git"\n'
    project = any_user.project({"get.go": go, ".cargo/config.toml": settings})
    internet.serve({"example.test": lambda request: request.path.encode() + b"\n"})
    script = "CGO_ENABLED=0 go run get.go; CARGO_NET_RETRY=0 cargo search --registry own tiny"
    flags = ("--allow", "example.test", *internet.flags)
    result = inside(any_user, project, script, *flags, env=internet.env)
    assert result.stdout == "/go\n" and "tls.rejected" not in result.stderr, result
    assert internet.asked()[1].startswith("example.test/index.git/info/refs")
