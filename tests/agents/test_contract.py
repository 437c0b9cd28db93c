"""What every installed adapter promises, ours or another package's."""

import sys
from pathlib import PurePath

import pytest

from orca_runner.agents import documents
from orca_runner.agents.registry import agent_for, find_adapter, installed
from orca_runner.agents.route import PROXY_URL
from orca_runner.agents.variables import BASE_URLS, KEYS, PLACEHOLDER
from orca_runner.errors import UsageError
from tests.agents.machine import token, visible, write
from tests.support.runs import fingerprint

ARGS = ("first", "--second", "a third")

every_adapter = pytest.mark.parametrize("adapter", list(installed()), ids=lambda adapter: adapter.id)


def key_variables(adapter):
    own = (name for server in adapter.servers for name in server.key_variables)
    return {*own, *(name for name, provider in KEYS.items() if provider in adapter.providers)}


@every_adapter
def test_each_name_leads_to_it(adapter):
    assert {find_adapter(name).id for name in (adapter.id, *adapter.aliases)} == {adapter.id}
    if adapter.program:
        assert agent_for([adapter.program, "go"]) == (adapter.id, ["go"])
        by_path = find_adapter(agent_for([f"bin/{adapter.program}"])[0])
        assert (by_path.id, by_path.program) == (adapter.id, f"bin/{adapter.program}")
        with pytest.raises(UsageError, match="behind npx"):
            agent_for(["npx", "-y", f"{adapter.package or adapter.program}@latest"])


@every_adapter
def test_it_passes_the_arguments_on_and_invents_no_key(machine, adapter):
    setup = machine.prepare(adapter, *ARGS)
    assert (setup.argv[0], setup.argv[-3:]) == (adapter.program or ARGS[0], ARGS)
    assert PLACEHOLDER not in visible(setup)
    assert [route.swaps for route in setup.routes if route.swaps] == []


@every_adapter
def test_each_key_stays_outside_and_works_on_one_origin(machine, adapter):
    env = {name: token(name) for name in {*KEYS, *key_variables(adapter)}}
    setup = machine.prepare(adapter, *ARGS, env=env)
    assert [name for name, real in env.items() if real in visible(setup)] == []
    for name in key_variables(adapter):
        assert env[name] in setup.secrets
        assert [
            route.swaps.get(setup.env[name]) for route in setup.routes if env[name] in route.swaps.values()
        ] == [env[name]]


@every_adapter
def test_each_address_that_it_reads_moves_to_the_proxy(machine, adapter):
    names = [name for server in adapter.servers for name in server.url_variables]
    names += adapter.base_url_variables
    if adapter.sets_base_urls:
        names += [name for name, provider in BASE_URLS.items() if provider in adapter.providers]
    for name in names:
        setup = machine.prepare(adapter, *ARGS, env={name: "http://gateway.test/v1"})
        assert setup.env[name].startswith(PROXY_URL)
        assert "gateway.test" not in visible(setup)
        assert [route for route in setup.routes if route.api_root.startswith("http://gateway.test")] != []


@every_adapter
def test_its_files_go_in_without_their_secrets_and_the_host_is_not_written(machine, adapter):
    secret = {"other": {"token": token("file"), "colour": "teal"}}
    for file in adapter.files:
        path = PurePath(file.path.removeprefix("~/"))
        dotenv = f"OTHER_TOKEN={token('file')}\nCOLOUR=teal\n"
        content = dotenv if path.name.endswith(".env") else documents.dump(secret, path)
        write(machine.home if file.path.startswith("~/") else machine.root, {path: content})
    write(machine.home, dict.fromkeys(adapter.home, "Be brief."))
    before = fingerprint(machine.home.parent)
    setup = machine.prepare(adapter, *ARGS)
    assert token("file") not in visible(setup)
    shown = {f"~/{name}": content for name, (content, _) in setup.home_files.items()} | setup.overrides
    assert [file.path for file in adapter.files if b"teal" not in shown[file.path]] == []
    assert [name for name in adapter.home if shown[f"~/{name}"] != b"Be brief."] == []
    assert fingerprint(machine.home.parent) == before


def test_another_package_adds_an_agent_and_a_broken_one_harms_no_other(machine, tmp_path, monkeypatch):
    points = "[orca_runner.agents]\nmine = my_agent:MINE\ncodex = my_agent:MINE\nzany = my_agent:GONE\n"
    module = 'from orca_runner.agents.adapter import Adapter\nMINE = Adapter("mine", ("own",), "my-agent")\n'
    write(tmp_path / "site", {"mine-1.dist-info/entry_points.txt": points, "my_agent.py": module})
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), *sys.path])
    assert machine.prepare("own", "go").argv == ("my-agent", "go")
    assert find_adapter("codex").program == "codex"
    assert agent_for(["python", "a.py"]) == ("generic-openai", ["python", "a.py"])
    with pytest.raises(UsageError, match="zany cannot be loaded"):
        find_adapter("zany")
