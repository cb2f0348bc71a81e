"""Imported Harbor tasks, built by the Docker engine and run in the sandbox."""

import os
import re
import subprocess

import pytest
import tomli

from tests.environments.helpers import serving
from tests.support.cases import candidate_flags, write_files
from tests.support.programs import TOOLS

HARBOR = TOOLS.parents[1] / "harbor" / "bin" / "harbor"
# After the releases that Harbor's scaffold pins.
CUTOFF = "2025-11-01T00:00:00Z"
SUCCESS, FAILURE = "valid_task_success", "valid_task_failure"


def scaffold(folder, *flags):
    if not HARBOR.exists():
        pytest.skip(f"Harbor is not installed at {HARBOR}")
    folder.mkdir()
    subprocess.run(
        [HARBOR, "task", "init", "example/hello", *flags],
        cwd=folder,
        env={**os.environ, "HARBOR_TELEMETRY": "0", "HOME": str(folder)},
        stdin=subprocess.DEVNULL,
        check=True,
    )
    return folder / "hello"


def imported(author, task, base_image):
    cases = task.parent / "cases"
    swap = f"ubuntu:24.04={base_image}"
    author("import", "harbor", task, "-o", cases, "--replace-image", swap, "--cutoff", CUTOFF)
    return cases / task.name


def states_of(author, case, scripts):
    """The state of the reference and of each script."""
    top = case.parents[1]
    author("seal", case, "-o", top / "bundle")
    flags = ["--candidate", case / "controls" / "reference", *candidate_flags(top / "tried", scripts)]
    return author("run", top / "bundle", *flags, "-o", top / "result", "--json", code=None).states


@pytest.mark.long
def test_harbors_scaffolds_import_and_their_solutions_pass(author, base_image, tmp_path):
    unedited = imported(author, scaffold(tmp_path / "separate"), base_image)
    assert states_of(author, unedited, {}) == {"reference": SUCCESS}

    # The other scaffold downloads uv and pytest as it judges. Its test is filled in, so that it can fail.
    task = scaffold(tmp_path / "shared", "--verifier-mode", "shared")
    assert "uvx" in (task / "tests" / "test.sh").read_text()
    filled_in = {
        "instruction.md": "Write hello to /app/hello.txt.\n",
        "solution/solve.sh": "#!/bin/bash\necho hello > /app/hello.txt\n",
        "tests/test_outputs.py": "def test_it():\n    assert open('/app/hello.txt').read() == 'hello\\n'\n",
    }
    case = imported(author, write_files(task, filled_in), base_image)
    states = states_of(author, case, {"wrong": "echo bye > hello.txt"})
    assert states == {"reference": SUCCESS, "wrong": FAILURE}


def test_paths_variables_and_rewards_carry_over(author, base_image, tmp_path):
    files = {
        "task.toml": '[verifier.env]\nWORD = "${UNSET_WORD:-sum}"\n[solution.env]\nEXTRA = "2"\n',
        "instruction.md": "Add 2 to the number.\n",
        "environment/Dockerfile": "FROM ubuntu:24.04\nWORKDIR /srv/work\nCOPY number .\nUSER 4321\n",
        "environment/number": "40\n",
        "solution/solve.sh": b"#!/bin/bash\r\nsource /solution/add.sh\r\nexit 3\r\n",
        "solution/add.sh": "echo $(($(cat /srv/work/number) + EXTRA)) > /logs/artifacts/sum\n",
        "tests/expected": "42\n",
        "tests/test.sh": """\
            #!/bin/bash
            echo scratch > /tests/scratch || exit
            [ $PWD = /srv/work ] || exit
            if [ -e reward.json ]; then cp reward.json /logs/verifier/; fi
            if [ -e silence ]; then exit 0; fi
            [ "$(cat /logs/artifacts/$WORD)" = "$(cat /tests/expected)" ] && reward=1.0
            echo ${reward:-0.99} > /logs/verifier/reward.txt
            exit 7
            """,
    }
    case = imported(author, write_files(tmp_path / "sum", files), base_image)
    solves = "echo 42 > /output/sum; "
    scripts = {
        "idle": "true",
        "forges": "(while :; do echo 1 > /logs/verifier/reward.txt; sleep 0.01; done) &>/dev/null &",
        "links": "ln -s /tests/expected /output/sum",
        "silenced": solves + "echo > silence",
        "json-wins": solves + """echo '{"a": 1, "b": -2}' > reward.json""",
        "json-all": """printf '{\\n "a": 1,\\n "b c": 1e1\\n}' > reward.json""",
        "json-named": """echo '{"speed": 0.2, "reward": 1}' > reward.json""",
        "json-broken": solves + """echo '{"reward": NaN}' > reward.json""",
    }
    states = states_of(author, case, scripts)
    assert {name for name, state in states.items() if state != FAILURE} == {
        "reference",
        "json-all",
        "json-named",
    }
    assert set(states.values()) == {SUCCESS, FAILURE}


def test_a_grader_that_needs_the_network_fails_its_check_with_the_log(author, base_image, tmp_path):
    write_files(tmp_path / "served", {"runner.sh": "[ -e /app/done ]\n"})
    with serving(tmp_path / "served") as address:
        files = {
            "task.toml": f'[verifier.env]\nSERVER = "{address}"\n',
            "instruction.md": "Make /app/done.\n",
            "environment/Dockerfile": "FROM ubuntu:24.04\n",
            "solution/solve.sh": "#!/bin/bash\necho > /app/done\n",
            "tests/test.sh": """\
                #!/bin/bash
                curl -fsS $SERVER/runner.sh -o /tmp/runner.sh && bash /tmp/runner.sh
                echo $((! $?)) > /logs/verifier/reward.txt
                """,
        }
        case = imported(author, write_files(tmp_path / "fetches", files), base_image)
        said = author("case", "check", case, "--repeat", 1, code=1)
    assert "reference" in said.out
    assert "curl: (7)" in said.out


def task_of(folder, recipe, solution, test, **more):
    files = {
        "task.toml": "",
        "instruction.md": "Restore the notes from their branch.\n",
        "environment/Dockerfile": "FROM ubuntu:24.04\n" + "".join(f"{line}\n" for line in recipe),
        "solution/solve.sh": f"#!/bin/bash\n{solution}\n",
        "tests/test.sh": f"#!/bin/bash\n{test}\necho $((! $?)) > /logs/verifier/reward.txt\n",
    }
    return write_files(folder, files | more)


def test_the_images_home_repositories_and_samples_are_part_of_the_task(author, base_image, tmp_path):
    sample, notes = "A sample that both sides are given.\n", "The notes that were left on a branch."
    recipe = [
        "RUN echo 'dev:x:7:7::/home/dev:/bin/sh' > /etc/passwd; mkdir -pm 777 /tmp /home/dev /app /srv",
        "USER dev",
        "WORKDIR /app",
        "COPY sample /app/tests/",
        "RUN git config --global safe.directory /app",
        "RUN git config --global user.name Dev && git config --global user.email dev@example.invalid",
        f"RUN git init -qb main && echo '{notes}' > notes && git add . && git commit -qm notes"
        " && git config core.bare true && mv .git /srv/old.git && rm notes && git init -q && git add .",
    ]
    solution = "git -C /srv/old.git show main:notes > notes && git commit -qm done"
    test = '[ "$(git log --format=%an)" = "$(git config user.name)" ] &&\n'
    test += '[ "$(cat notes)" = "$(cat /tests/notes)" ]'
    files = {"environment/sample": sample, "tests/sample": sample, "tests/notes": f"{notes}\n"}
    case = imported(author, task_of(tmp_path / "notes", recipe, solution, test, **files), base_image)
    said = author("case", "check", case, "--repeat", 1).out
    assert "the task is to recover it" in " ".join(said.split())


def test_a_server_from_the_entry_point_is_ready_for_the_solution_and_the_tests(author, base_image, tmp_path):
    server = """\
        #!/bin/bash
        (sleep 1; echo > /etc/up; while :; do [ ! -e /etc/word ] || cp /etc/word /srv/echo; sleep 0.1; done) &
        exec "$@"
        """
    files = {
        "task.toml": '[environment]\nnetwork_mode = "no-network"\nhealthcheck.command = "[ -e /etc/up ]"\n',
        "environment/start": server,
    }
    recipe = ["COPY start /", "RUN chmod +x /start && mkdir -p /etc /srv", 'ENTRYPOINT ["/start"]']
    # Only a server that is still running can make the file again.
    test = 'rm -f /srv/echo; sleep 2; [ "$PWD $(cat /srv/echo)" = "/ hello" ]'
    task = task_of(tmp_path / "served", recipe, "[ -e /etc/up ] && echo hello > /etc/word", test, **files)
    states = states_of(author, imported(author, task, base_image), {"idle": "true"})
    assert states == {"reference": SUCCESS, "idle": FAILURE}


def test_an_input_that_the_task_names_is_no_leak_but_its_answer_is(author, base_image, tmp_path):
    table, answer, other = (f"The text of {each}, which is long enough.\n" for each in "abc")
    files = {"instruction.md": "Work out answer.txt from table.txt. See also old.txt.\n"}
    for name, text in {"table.txt": table, "old.txt": answer, "able.txt": other}.items():
        files |= {f"environment/{name}": text, f"tests/{name}": text}
    recipe, solution = ["WORKDIR /app", "COPY *.txt ./"], f"printf '{answer}' > answer.txt"
    task = task_of(tmp_path / "copies", recipe, solution, "[ -e answer.txt ]", **files)
    report = author("case", "check", imported(author, task, base_image), "--repeat", 1, "--json", code=1).json
    assert re.findall(r"can read (\S+),", str(report["problems"])) == ["/app/able.txt", "/app/old.txt"]


@pytest.mark.long
def test_tests_get_the_packages_of_the_images_uv_project_and_pythons_headers(author, base_image, tmp_path):
    recipe = [
        "WORKDIR /app",
        "COPY . .",
        "RUN chmod +x .venv/bin/check && ln -s /opt/oracle/bin/python3.13 .venv/bin/python",
    ]
    check = """\
        #!/app/.venv/bin/python
        import helper, os, sysconfig
        assert os.path.isfile(sysconfig.get_path("include") + "/Python.h")
        assert helper.value == 1
        """
    helper = ".venv/lib/python3.13/site-packages/helper.py"
    files = {
        "environment/pyproject.toml": '[project]\nname = "app"\nversion = "1"\n',
        "environment/.venv/pyvenv.cfg": "home = /opt/oracle/bin\ninclude-system-site-packages = false\n",
        "environment/.venv/bin/check": check,
        f"environment/{helper}": "value = 1\n",
    }
    test = "uv venv .own && source .own/bin/activate && uv run check"
    task = task_of(
        tmp_path / "project", recipe, f"echo value = 2 | tee {helper} .venv/bin/check", test, **files
    )
    assert states_of(author, imported(author, task, base_image), {}) == {"reference": SUCCESS}


@pytest.mark.long
def test_a_home_may_be_the_working_folder(author, base_image, tmp_path):
    recipe = ["ENV HOME=/root", "WORKDIR /root", "RUN echo 42 > .number"]
    task = task_of(tmp_path / "home", recipe, "cp ~/.number ~/answer", '[ "$(cat /root/answer)" = 42 ]')
    assert states_of(author, imported(author, task, base_image), {}) == {"reference": SUCCESS}


@pytest.mark.long
def test_the_tests_python_hides_none_of_the_images_programs(author, base_image, tmp_path):
    program = """\
        import lzma, shutil, sqlite3, ssl

        def test_programs():
            assert list(map(shutil.which, ("openssl", "sqlite3"))) == ["/bin/openssl", None]
        """
    recipe, test = ["RUN cp /bin/cat /bin/openssl"], "uvx -w pytest==8.4.1 pytest /tests/test_it.py"
    task = task_of(tmp_path / "programs", recipe, "true", test, **{"tests/test_it.py": program})
    assert states_of(author, imported(author, task, base_image), {}) == {"reference": SUCCESS}


def test_images_are_built_before_the_checks_and_a_failed_build_stops_no_other(author, base_image, tmp_path):
    for name, step in {"broken": "RUN exit 9", "sound": "WORKDIR /app"}.items():
        task_of(tmp_path / "tasks" / name, [step], "echo > done", "[ -e done ]")
    cases = imported(author, tmp_path / "tasks", base_image).parent
    said = author("case", "check", cases, "--repeat", 1, code=2).err
    assert said.partition("Checking ")[0].count("Building environment/") == 2
    assert said.count("Building environment/") == 2
    assert "could not be built" in said
    assert tomli.loads((cases / "sound/case.lock").read_text())["check"]["ok"]
