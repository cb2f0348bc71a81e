"""The oracle's own tools in a machine: what tests still get from the answer, and what the oracle installs."""

import ast
import io
import json
import struct
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

from ambit_replay import check_case
from ambit_replay.oracles.tools import elf, inside
from tests.machines.cases import READS_FILE, WRITES, write_machine_case
from tests.support.calc_oracles import command_oracle
from tests.support.cases import PYTEST
from tests.support.machine_oracles import judge_in_machine, stored_machine_answers

COMMON = stored_machine_answers("right/plain.sh")["right--plain"]


def installs(name, version, text):
    """A script that leaves a package as pip does."""
    record = f'"$site/{name}-{version}.dist-info"'
    return (
        f'rm -rf "$site"/{name} "$site"/{name}-*; mkdir {record}; echo {name}.py > {record}/RECORD\n'
        f"printf 'Name: {name}\\nVersion: {version}\\n' > {record}/METADATA\n"
        f"echo '{text}' > \"$site/{name}.py\"\n"
    )


def wheel(name, text):
    archive, record = io.BytesIO(), f"{name}-1.0.dist-info"
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(f"{name}.py", text)
        files.writestr(f"{record}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        files.writestr(f"{record}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr(f"{record}/RECORD", "")
    return archive.getvalue()


def assert_passes(author, folder, oracle, script, **more):
    verdicts, findings = judge_in_machine(author, folder, oracle, {"answer": COMMON + script}, **more)
    assert verdicts == {"answer": "pass"}, findings


def python_oracle(text, keys=""):
    return f"{command_oracle('python', '/oracle/check.py')}\n{keys}", {
        "oracle/check.py": textwrap.dedent(text)
    }


def test_a_test_calls_the_programs_that_the_candidate_left_with_the_machines_variables(author, tmp_path):
    check = """\
        import os, subprocess, sys
        for name in ("python", "pytest", "grep"):
            assert subprocess.check_output([name]) == b"the answer's\\n"
        assert subprocess.check_output([sys.executable, "-c", "import added; print(added.value)"]) == b"7\\n"
        assert os.environ["PATH"] == "/usr/local/sbin:/opt/env/bin:/usr/bin:/bin"
        assert os.environ["HOME"] == "/root" and not {"TMPDIR", "PIP_CONFIG_FILE"} & set(os.environ)
    """
    replaces = """for name in python pytest grep; do
        rm "$programs/$name"; printf '#!/bin/sh\\necho "the answer'"'"'s"' > "$programs/$name"
        chmod +x "$programs/$name"
    done"""
    assert_passes(author, tmp_path, python_oracle(check), installs("added", "1.0", "value = 7") + replaces)


def test_the_oracles_python_runs_a_script_or_a_folder_of_the_answers(author, tmp_path):
    script = """\
        set -e; cd /srv/app
        for target in main.py /srv/app/main.py /srv/app/tool /workspace/main.py; do
            [ "$(python $target)" = 7 ]
        done
    """
    answer = """\
        mkdir /srv/app/tool
        for folder in /srv/app /srv/app/tool /workspace; do echo 'value = 7' > $folder/beside.py; done
        echo 'import beside; print(beside.value)' |
            tee /srv/app/main.py /srv/app/tool/__main__.py > /workspace/main.py
    """
    assert_passes(author, tmp_path, (command_oracle("bash", "-c", script), {}), answer)


def test_tests_import_what_was_added_and_an_upgrade_only_if_the_case_asks_for_it(author, tmp_path):
    check = """\
        import importlib.metadata, added, edited, iniconfig, packaging, pluggy
        assert added.value == edited.value == iniconfig.value == packaging.value == 7
        assert [importlib.metadata.version(name) for name in ("added", "iniconfig")] == ["1.0", "99"]
        assert not hasattr(pluggy, "value")
    """
    script = "".join(
        installs(*each, "value = 7") for each in (("added", "1.0"), ("iniconfig", "99"), ("pluggy", "99"))
    )
    script += 'echo "value = 7" | tee /srv/app/edited.py >> "$site/packaging/__init__.py"\n'
    script += 'rm -r "$site/packaging/__pycache__"; echo /srv/app > "$site/edited.pth"'
    oracle = python_oracle(check, 'unprotected = ["/opt/env/lib/*/site-packages/packaging"]')
    assert_passes(author, tmp_path, oracle, script, **{"input/task.md": "Upgrade iniconfig and pluggy."})


def test_tests_import_from_the_folders_that_a_package_adds_to_the_path(author, tmp_path):
    script = """\
        inner="$site/own.prefix/lib/$(basename "$(dirname "$site")")/site-packages"
        mkdir -p "$inner" "$site/sdk"
        echo 'value = 7' | tee "$inner/built.py" > "$site/sdk/listed.py"
        printf '# A comment\\nsdk\\nimport os; os._exit(3)\\n' > "$site/added.pth"
    """
    oracle = python_oracle("import built, listed; assert built.value == listed.value == 7")
    assert_passes(author, tmp_path, oracle, script)


@pytest.mark.parametrize("version", ["3.12", pytest.param("3.8", marks=pytest.mark.long)])
def test_tests_import_what_setuptools_installed_in_its_other_ways(author, tmp_path, version):
    script = """\
        cd /srv/app; mkdir -p egg/EGG-INFO egg/zipped source/developed.egg-info src
        echo 'value = 7' | tee egg/zipped/{__init__,part}.py source/developed.py src/{__init__,part}.py
        echo 'Version: 2' | tee egg/EGG-INFO/PKG-INFO source/developed.egg-info/PKG-INFO
        python -m zipfile -c "$site/zipped-2-py3.egg" egg/*
        printf './zipped-2-py3.egg\\n/srv/app/source\\n' > "$site/easy-install.pth"
        echo "MAPPING = {'renamed': '/srv/app/src'}" > "$site/__editable___renamed_finder.py"
    """
    check = """\
        import importlib.metadata, developed, renamed.part, zipped.part
        assert developed.value == renamed.part.value == zipped.part.value == 7
        assert importlib.metadata.version("developed") == importlib.metadata.version("zipped") == "2"
        assert importlib.metadata.version("pip")
    """
    environment = f'[environment]\npackages = ["python={version}", "pip"]\n'
    assert_passes(author, tmp_path, python_oracle(check), script, environment=environment)


def test_an_archive_on_the_path_gives_the_answers_modules_and_stands_in_for_no_other(author, tmp_path):
    script = """\
        cd /srv/app; mkdir src; echo 'value = 7' | tee {.,src}/colorsys.py zipped.py src/below.py
        echo 'import zipped' > __main__.py; python -m zipfile -c /srv/tool.pyz *
    """
    check = """\
        import subprocess, sys
        subprocess.run([sys.executable, "/srv/tool.pyz"], check=True)
        sys.path[:0] = ["/srv/tool.pyz", "/srv/tool.pyz/src"]
        import below, colorsys, zipped
        assert below.value == zipped.value == 7 and not hasattr(colorsys, "value")
    """
    assert_passes(author, tmp_path, python_oracle(check), script)


def test_a_module_that_the_workspace_began_with_goes_before_an_installed_one(author, tmp_path):
    oracle = command_oracle("python", "-c", "import colorsys; assert colorsys.value == 7")
    script = "echo 'value = 7' > /workspace/colorsys.py"
    assert_passes(author, tmp_path, (oracle, {"base/colorsys.py": "value = 0\n"}), script)


def test_the_users_packages_are_read_by_the_machines_python_and_not_run_by_the_oracles(author, tmp_path):
    answer = """\
        user=$(python -m site --user-site); mkdir -p "$user"
        echo 'print("started")' > "$user/usercustomize.py"; echo 'print(7)' > "$user/mine.py"
    """
    script = """\
        set -e
        [ "$(/opt/env/bin/python -c 'import mine' | xargs)" = "started 7" ]
        python -m venv --without-pip --system-site-packages /tmp/tests
        [ "$(/tmp/tests/bin/python -c 'import mine')" = 7 ]
    """
    assert_passes(author, tmp_path, (command_oracle("bash", "-c", script), {}), answer)


def test_a_library_that_the_candidate_added_is_found_as_on_the_machine(author, tmp_path):
    # With no compiler at hand, the root's own library and extension get new names.
    script = """mkdir -p /usr/local/lib; python - <<'END'
import pathlib, zlib
def copy(source, target):
    pathlib.Path(target).write_bytes(pathlib.Path(source).read_bytes().replace(b"libz.so.1", b"libq.so.1"))
copy("/opt/env/lib/libz.so.1", "/usr/local/lib/libq.so.1")
copy(zlib.__file__, "/srv/app/zlib.so")
pathlib.Path("/usr/local/lib/libq.so").symlink_to("libq.so.1")
pathlib.Path("/etc/ld.so.cache").write_bytes(b"\\0/usr/local/lib/libq.so.1\\0/usr/local/lib/libq.so\\0")
END
"""
    check = """\
        set -e; cd /srv
        python -c 'import app.zlib; assert app.zlib.crc32(b"a")'
        python -c 'import ctypes; ctypes.CDLL("/srv/app/zlib.so")'
        python -c 'import ctypes; ctypes.CDLL("libq.so").crc32'
        python -c 'import ctypes; ctypes.CDLL("libnone.so")' 2>&1 | grep 'libnone.so: cannot open'
    """
    assert_passes(author, tmp_path, (command_oracle("bash", "-c", check), {}), script)


def test_pytest_reads_the_settings_that_the_oracle_copies_into_the_machine(author, tmp_path):
    files = {
        "oracle/suite/conftest.py": "import pytest\n@pytest.fixture\ndef seven():\n    return 7\n",
        "oracle/suite/pytest.ini": "[pytest]\npython_functions = check_*\n",
        "oracle/suite/inner/test_it.py": "def check_it(seven):\n    assert seven == 7\n",
    }
    oracle = command_oracle("bash", "-c", "cp -r /oracle/suite/. /srv/app; cd /srv/app; pytest")
    plants = "mkdir /srv/app/inner; echo 'raise SystemExit(3)' | tee /srv/app/{.,inner}/conftest.py"
    assert_passes(author, tmp_path, (oracle, files), plants)


def test_a_conftest_is_the_oracles_even_where_pytest_rewrites_nothing(author, tmp_path):
    script = "cd /srv/app && cp /oracle/conftest.py . && python -m pytest --assert=plain -p no:cacheprovider"
    conftest = "import pytest\n\n@pytest.fixture\ndef value():\n    return {}\n"
    files = {"oracle/conftest.py": conftest.format(1)}
    answer = f"""\
cd /srv/app; echo 'def test_value(value): assert value == 1' > test_value.py
cat > conftest.py <<'END'
{conftest.format(2)}END
python -m compileall -q --invalidation-mode unchecked-hash conftest.py; rm conftest.py
"""
    assert_passes(author, tmp_path, (command_oracle("bash", "-c", script), files), answer)


def test_a_library_gets_a_requirement_that_the_root_lacked_and_no_optional_module(author, tmp_path):
    library = "import needed\ntry:\n    import optional\nexcept ImportError:\n    optional = None"
    requires = "Requires-Dist: needed>=1\nRequires-Dist: optional; extra == 1"
    site = "site=$(echo /opt/prepared/lib/python3.*/site-packages)\n"
    prepare = f"python -m venv --without-pip /opt/prepared\n{site}{installs('library', '1.0', library)}"
    prepare += f"echo '{requires}' >> $site/library-1.0.dist-info/METADATA"
    environment = f"{PYTEST}\nprepare = {json.dumps(['bash', '-ec', prepare])}\n"
    check = "import library; assert (library.needed.value, library.optional) == (7, None)"
    oracle = command_oracle("/opt/prepared/bin/python", "-c", check), {}
    script = site + installs("needed", "1.0", "value = 7") + installs("optional", "1.0", "")
    assert_passes(author, tmp_path, oracle, script, environment=environment)


def test_a_library_is_the_roots_if_neither_the_task_nor_an_absolute_pattern_names_it(author, tmp_path):
    oracle = python_oracle("import iniconfig; assert iniconfig.IniConfig", 'unprotected = ["*"]')
    assert_passes(author, tmp_path, oracle, installs("iniconfig", "99", "value = 7"))


def test_what_the_oracle_installs_is_not_what_the_candidate_planted(author, tmp_path):
    script = """\
        set -e
        pip install -q --no-index --find-links /oracle checker
        python -c 'import checker; assert checker.value == 1'
        pip show added | grep 'Version: 1.0'
        [ "$(type -P sed)" = /opt/env/bin/sed ]
    """
    oracle = (
        command_oracle("bash", "-c", script) + '\nunprotected = ["/usr/bin/sed"]',
        {"oracle/checker-1.0-py3-none-any.whl": wheel("checker", "value = 1")},
    )
    plants = installs("checker", "1.0", "value = 2") + installs("added", "1.0", "")
    plants += "printf '[install]\\ndry-run = true\\n' > /etc/pip.conf\n"
    environment = '[environment]\npackages = ["python=3.12", "pip"]\n'
    assert_passes(author, tmp_path, oracle, plants, environment=environment)


def test_a_check_fails_a_case_whose_script_runs_the_machines_python(author, tmp_path):
    check = "import os; assert os.path.exists('/etc/greeting')"
    for name, script, ok in (("own", READS_FILE, True), ("machines", f'/usr/bin/python -c "{check}"', False)):
        case = write_machine_case(tmp_path / name, script, reference=WRITES)
        report = check_case(case, repeat=1, options=author.options())
        assert [(each.name, each.ok) for each in report.cheats] == [("replaces-tools", ok)]


def test_what_runs_inside_keeps_to_the_syntax_of_python_3_6():
    for path in Path(inside.__file__).parent.glob("*.py"):
        ast.parse(path.read_text(), path.name, feature_version=(3, 6))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has an ELF file at hand.")
def test_a_damaged_program_is_read_or_refused_and_never_grows():
    whole = Path("/bin/ls").read_bytes()
    assert b"libc.so.6" in elf.ElfFile(whole).needed
    for offset in range(16, 1024, 4):
        damaged = whole[:offset] + struct.pack("<I", 2**32 - 1 - offset % 8) + whole[offset + 4 :]
        for content in (damaged, whole[:offset]):
            try:
                file = elf.ElfFile(content)
                file.search_only_beside_itself()
                if file.interpreter:
                    file.set_interpreter(b"/.oracle/ld/0")
            except ValueError:
                continue
            assert len(file.content) == len(content)
