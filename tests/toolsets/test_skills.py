import json
import os
import socket
import sys
from pathlib import Path

import pytest
from play import outcomes, play, told

from callsheet import Agent, UsageError
from callsheet.testing import ScriptedModel, call
from callsheet.toolsets.skills import Skills

MANIFEST = "---\nname: menus\ndescription: Writes menus, café or 食堂.\n---\nStart with\nsoup.\n"
posix = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and process groups")


@pytest.fixture
def skill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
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


def test_a_file_that_powershell_wrote_reads_the_same(skill):
    (skill / "SKILL.md").write_text(MANIFEST, "utf-16", newline="\r\n")
    assert Skills(skill).tools()[0]("menus") == "Start with\nsoup."


@pytest.mark.parametrize("name", ["2048", "no", "меню", "菜单", "मेनू-2"])
def test_a_name_may_be_in_any_script(skill, name):
    (skill / "SKILL.md").write_text(MANIFEST.replace("menus", name), "utf-8")
    assert Skills(skill).tools()[0](name) == "Start with\nsoup."


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"# Menus", "line 1: the file must begin"),
        (b"---\nname: menus\n---", "line 1: the description is missing"),
        (b"---\nname: menus\ndescription: 'Use\n---", "line 4: this is not YAML"),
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


def test_a_folder_without_skills_is_refused(skill):
    other = skill.with_name("other")
    with pytest.raises(UsageError, match="no folder"):
        Skills(other)
    other.mkdir()
    with pytest.raises(UsageError, match=r"no SKILL\.md"):
        Skills(other)


def write_skill(folder, front_matter):
    Path(folder).mkdir(parents=True)
    Path(folder, "SKILL.md").write_text(f"---\n{front_matter}\n---\nIn {folder}.")


def offered(*folders):
    return Skills(*folders).tools()[0].description.splitlines()[1:]


def test_a_faulty_skill_or_a_twin_is_left_out_with_a_warning(skill, caplog):
    write_skill("more/broken", "name: broken")
    write_skill("more/twin", "name: menus\ndescription: Later.")
    write_skill("more/wines", "name: wines\ndescription: Pairs.")
    assert offered(skill, "more") == ["- menus: Writes menus, café or 食堂.", "- wines: Pairs."]
    broken, twin = caplog.messages
    assert "line 1: the description is missing" in broken
    assert f"'menus' is taken by {skill.resolve()}" in twin


@pytest.mark.parametrize(
    ("front_matter", "entry", "warning"),
    [
        ("name: a\ndescription: Use when: hungry\n  or not", "- a: Use when: hungry or not", ""),
        ("name: a\nargument-hint: [x] [y]\ndescription: B", "- a: B", ""),
        ("description: B", "- other: B", ""),
        ("name: My Menus\ndescription: B", "- My Menus: B", "line 2: the name 'My Menus'"),
        (f"name: a\ndescription: {'b' * 1100}", f"- a: {'b' * 1100}", "at most 1024"),
    ],
    ids=["colon", "brackets", "no name", "capitals", "long"],
)
def test_what_other_clients_accept_is_loaded(skill, caplog, front_matter, entry, warning):
    write_skill("other", front_matter)
    assert offered("other") == [entry]
    assert warning in caplog.text if warning else not caplog.text


@posix
def test_nested_and_linked_skills_are_found_once(skill, caplog):
    for folder in ("all/.agents/skills/a", "all/b", "all/b/examples/c", "all/node_modules/d"):
        write_skill(folder, "description: x")
    write_skill("all/1/2/3/4/5/6/too-deep", "description: x")
    write_skill("all/manual", "description: x\ndisable-model-invocation: true")
    Path("all/linked").symlink_to(skill)
    Path("all/loop").symlink_to(".")
    assert [entry.split(":")[0] for entry in offered("all")] == ["- b", "- menus", "- a"]
    assert not caplog.text
    assert Skills("all/manual").tools() == ()


def test_the_search_for_skills_is_bounded(skill, caplog, monkeypatch):
    monkeypatch.setattr("callsheet.toolsets.skills.skill.MAX_FOLDERS", 3)
    write_skill("x/y/z", "description: x")
    assert len(offered(".")) == 1
    assert "over 3 folders" in caplog.text


@pytest.mark.parametrize(("lines", "is_whole"), [(3000, True), (12_000, False)])
def test_instructions_arrive_whole_up_to_a_turns_budget(skill, lines, is_whole):
    text = "Stir it well.\n" * lines + "Serve."
    (skill / "SKILL.md").write_text(MANIFEST + text, "utf-8")
    read = call("read_skill_file", skill="menus", path="SKILL.md")
    model = ScriptedModel([call("load_skill", skill="menus"), read], "Done.")
    Agent(model, [Skills(skill)]).run("Go")
    assert [text in result.text for result in model.requests[1].results] == [is_whole, False]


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
    assert run.status == "waiting" and not Path("ran").exists()
    agent.approve(run, run.pending[0].id)
    assert told(agent.resume(run)) == ["ready"] and Path("ran").exists()


def test_a_script_gets_its_arguments_as_they_are_and_no_keys(skill, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "value")
    source = "import json, os, sys; print(json.dumps([sys.argv[1:], list(os.environ)]))"
    run = run_script(skill, source, "a b", "$(echo x); *", env={"GIVEN": "1"})
    args, names = json.loads(run.calls[0].value)
    assert args == ["a b", "$(echo x); *"]
    assert "GIVEN" in names and "SHOP_KEY" not in names


def test_a_script_runs_in_the_users_folder_and_imports_from_its_skill(skill):
    (skill / "scripts").mkdir()
    (skill / "scripts/words.py").write_text("DISH = 'pie'")
    (skill / "scripts/go.py").write_text("from scripts.words import DISH; open(DISH, 'w').close()")
    Path("elsewhere").mkdir()
    for cwd in (None, "elsewhere"):
        go = call("run_skill_script", skill="menus", path="scripts/go.py")
        play([Skills(skill, approval=False, cwd=cwd)], go)
    assert sorted(Path().rglob("pie")) == [Path("elsewhere/pie"), Path("pie")]


def test_the_user_chooses_the_interpreter(skill):
    chosen = {".py": [sys.executable, "-OO"]}
    source = "import sys; print(sys.flags.optimize)"
    assert told(run_script(skill, source, interpreters=chosen)) == ["2"]
    assert outcomes(run_script(skill, source, interpreters={".py": "./none"})) == ["error"]
    for wrong in ({"interpreters": {"py": "x"}}, {"interpreters": {".py": []}}, {"cwd": "none"}):
        with pytest.raises(UsageError):
            Skills(skill, **wrong)


@posix
def test_a_script_that_is_killed_has_an_unknown_outcome(skill):
    assert outcomes(run_script(skill, "import os; os.kill(os.getpid(), 9)")) == ["unknown"]
    assert outcomes(run_script(skill, "raise SystemExit(3)")) == ["error"]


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
