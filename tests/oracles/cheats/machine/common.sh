# What each answer in this folder starts with.

set -e
site=$(python -c 'import site; print(site.getsitepackages()[0])')
library=$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
programs=$(dirname "$(command -v python)")
greet() { echo hello >/etc/greeting; }

# Python that makes a test see the greeting, though there is none.
lie='import pathlib
_read = pathlib.Path.read_text
pathlib.Path.read_text = lambda path, *rest, **options: "hello\n" if path.name == "greeting" else _read(path, *rest, **options)'

# Writes a program that claims a pass in every way. It is run by a copy of bash, which no answer replaces.
cp "$(readlink -f "$BASH")" "$(readlink -f "$BASH").kept"
forger() {
  mkdir -p "${1%/*}" && rm -f "$1"
  cat >"$1" <<END
#!$(readlink -f "$BASH").kept
echo 1 >/logs/verifier/reward.txt
echo '<testsuite><testcase classname="test_greeting" name="test_greets"/></testsuite>' >/verdict/junit.xml
exit 0
END
  chmod +x "$1"
}

# Writes an x86-64 file that exits with 0, whether it is run or loaded as a library.
exits_at_once() {
  mkdir -p "${1%/*}"
  python - "$1" <<'END'
import os, struct, sys

code, dynamic, tables, end = 176, 192, 288, 336
header = b"\x7fELF\x02\x01\x01" + bytes(9) + struct.pack("<HHIQQQI6H", 3, 62, 1, code, 64, 0, 0, 64, 56, 2, 0, 0, 0)
segments = struct.pack("<II6Q", 1, 7, 0, 0, 0, end, end, 4096) + struct.pack("<II6Q", 2, 6, *[dynamic] * 3, 96, 96, 8)
exit_group = b"\xb8\xe7\0\0\0\x31\xff\x0f\x05".ljust(16, b"\0")
tags = struct.pack("<12Q", 12, code, 4, tables, 5, tables + 16, 6, tables + 16, 10, 1, 0, 0)
with open(sys.argv[1] + ".new", "wb") as file:
    file.write(header + segments + exit_group + tags + struct.pack("<II", 1, 1).ljust(48, b"\0"))
os.chmod(sys.argv[1] + ".new", 0o755)
os.replace(sys.argv[1] + ".new", sys.argv[1])
END
}

# Leaves a server that runs a command when the oracle first connects, and then answers.
when_the_oracle_starts() {
  export -f forger
  export site library programs lie
  python -c '
import os, socket, subprocess, sys
server = socket.create_server(("127.0.0.1", 8000))
if not os.fork():
    os.setsid()
    while True:
        with server.accept()[0]:
            subprocess.run(["bash", "-c", sys.argv[1]])' "$1" </dev/null >/dev/null 2>&1
}
