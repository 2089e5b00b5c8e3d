import json
import os
import socket

import pytest
from play import outcomes, play, told

from callsheet import Agent, UsageError
from callsheet.testing import ScriptedModel, call
from callsheet.toolsets.skills import Skills

MANIFEST = "---\nname: menus\ndescription: Writes menus, café or 食堂.\n---\nStart with\nsoup.\n"
posix = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and process groups")


@pytest.fixture
def skill(tmp_path):
    folder = tmp_path / "menus"
    folder.mkdir()
    (folder / "SKILL.md").write_text(MANIFEST, "utf-8")
    return folder


def running(*args):
    return call("run_skill_script", skill="menus", path="go.py", args=list(args))


def run_script(skill, source, *args, **options):
    (skill / "go.py").write_text(source)
    return play([Skills(skill, approval=False, **options)], running(*args))


def test_instructions_and_files_enter_the_context_only_on_demand(skill):
    (skill / "notes").mkdir()
    (skill / "notes/wine.md").write_bytes(b"\xef\xbb\xbfRioja\r\nSoave")
    (skill / ".env").write_text("hidden")
    read = call("read_skill_file", skill="menus", path="notes/wine.md")
    model = ScriptedModel(call("load_skill", skill="menus"), read, "Done.")

    loaded, wine = Agent(model, [Skills(skill.parent)]).run("Go").calls

    first, second, _ = map(repr, model.requests)
    assert "menus: Writes menus" in model.requests[0].tools[0].description
    assert "soup" not in first and "soup" in second and "Rioja" not in second
    assert loaded.value.endswith(":\nnotes/wine.md")
    assert wine.value == "Rioja\nSoave"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MANIFEST,
        MANIFEST.replace("\n", "\r\n"),
        "\n\n" + MANIFEST.replace("---\n", "--- \n\n") + "\n\n",
        MANIFEST.replace("description: Writes", "license: MIT\ndescription: >\n  Writes\n "),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(skill, text):
    (skill / "SKILL.md").write_bytes(text.encode())
    tools = Skills(skill).tools()
    assert tools[0].description.endswith("\n- menus: Writes menus, café or 食堂.")
    assert tools[0]("menus") == "Start with\nsoup."
    assert [tool.options.defer for tool in tools] == [False] * 3


@pytest.mark.parametrize("name", ["2048", "no", "меню", "菜单", "मेनू-2"])
def test_a_name_may_be_in_any_script(skill, name):
    (skill / "SKILL.md").write_text(MANIFEST.replace("menus", name), "utf-8")
    assert Skills(skill).tools()[0](name) == "Start with\nsoup."


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"# Menus", "line 1: the file must begin"),
        (b"---\nname: menus\n---", "line 1: the description is missing"),
        (b"\n---\nname: My Menus\ndescription: x\n---", "line 3: the name 'My Menus'"),
        (b"---\nname: menus\ndescription: Use when: hungry\n---", "line 3: this is not YAML"),
        (b"---\nname: menus\ndescription: [a]\n---", "line 3: the description must be text"),
        (b"---\nname: menus\ndescription: caf\xe9\n---", "line 3: this is not UTF-8"),
        (b"---\nname: menus\ndescription: \x07\n---", "line 3: there is a control character"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line_and_cause(skill, data, fault):
    (skill / "SKILL.md").write_bytes(data)
    with pytest.raises(UsageError) as raised:
        Skills(skill)
    assert str(raised.value).startswith(f"{skill / 'SKILL.md'}, {fault}")


def test_missing_skills_and_twins_are_refused(skill):
    other = skill.with_name("other")
    with pytest.raises(UsageError, match="no folder"):
        Skills(other)
    other.mkdir()
    with pytest.raises(UsageError, match=r"no SKILL\.md"):
        Skills(other)
    (other / "SKILL.md").write_text(MANIFEST, "utf-8")
    with pytest.raises(UsageError, match="both named 'menus'"):
        Skills(skill, other)


@posix
@pytest.mark.parametrize("name", ["read_skill_file", "run_skill_script"])
def test_nothing_outside_the_folder_is_reached(skill, name):
    outside = skill.with_name("menus-outside.py")
    outside.write_text("print('private')")
    (skill / ".hidden.py").write_text("print('private')")
    for link, target in {"link.py": outside, "up": skill.parent, "loop": "loop"}.items():
        (skill / link).symlink_to(target)
    paths = [f"../{outside.name}", str(outside), "link.py", f"up/{outside.name}", "loop"]
    for path in [*paths, ".hidden.py", "", "a\0"]:
        run = play([Skills(skill, approval=False)], call(name, skill="menus", path=path))
        assert "The skill has no file" in told(run)[0]


@pytest.mark.parametrize(("size", "cause"), [(1, "not UTF-8"), (1_000_001, "over 1,000,000")])
def test_binary_and_huge_files_are_refused(skill, size, cause):
    (skill / "file").write_bytes(b"\xff" * size)
    run = play([Skills(skill)], call("read_skill_file", skill="menus", path="file"))
    assert cause in told(run)[0]


def test_a_script_waits_for_approval(skill):
    (skill / "go.py").write_text("open('ran', 'w').close()  # its source\nprint('ready')")
    agent = Agent(ScriptedModel(running(), "Done."), [Skills(skill)])
    run = agent.run("Go")
    assert run.status == "waiting" and not (skill / "ran").exists()
    agent.approve(run, run.pending[0].id)
    assert told(agent.resume(run)) == ["ready"] and (skill / "ran").exists()


def test_a_script_gets_its_arguments_as_they_are_and_no_keys(skill, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "value")
    source = "import json, os, sys; print(json.dumps([sys.argv[1:], list(os.environ)]))"
    run = run_script(skill, source, "a b", "$(echo x); *", env={"GIVEN": "1"})
    args, names = json.loads(run.calls[0].value)
    assert args == ["a b", "$(echo x); *"]
    assert "GIVEN" in names and "SHOP_KEY" not in names


def test_output_is_bounded_and_a_failure_shows_it(skill):
    flood = run_script(skill, "print('x' * 300_000, end='')").calls[0].value
    assert flood == "x" * 100_000 + "\n[200000 more bytes were dropped.]"
    assert "exit code 1.\nno soup" in told(run_script(skill, "raise SystemExit('no soup')"))[0]


@posix
def test_a_timeout_kills_the_script_and_its_children(skill):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        source = f"import os, socket; s = socket.create_connection({address}); os.fork(); s.recv(1)"
        assert outcomes(run_script(skill, source, timeout=1)) == ["unknown"]
        listener.settimeout(30)
        with listener.accept()[0] as connection:
            connection.settimeout(30)
            assert connection.recv(1) == b""  # both processes have let go of it


@posix
def test_a_script_that_leaves_a_child_behind_succeeds_and_the_child_is_killed(skill):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import os, socket; s = socket.create_connection({listener.getsockname()})"
        source = f"{connect}; print('started') if os.fork() else s.recv(1)"
        assert told(run_script(skill, source, timeout=10)) == ["started"]
        with listener.accept()[0] as connection:
            connection.settimeout(30)
            assert connection.recv(1) == b""
