"""Small machine cases, whose candidates leave a file in /etc and a server on the loopback."""

from tests.support.cases import GREETING_ORACLE, write_case

MACHINE = 'scope = "machine"\n'
WRITES = "echo hello > /etc/greeting\n"
# It reads the file once, so only a process that stayed alive can give the greeting.
SERVER = """\
import socket
greeting, listener = open("/etc/greeting", "rb").read(), socket.create_server(("127.0.0.1", 8080))
while True:
    with listener.accept()[0] as connection, open("/var/visits.log", "a") as log:
        print("visit", file=log, flush=True)
        connection.sendall(greeting)
"""
IS_UP = ": </dev/tcp/127.0.0.1/8080"
STARTS = f"nohup python /input/server.py &>/dev/null &\nuntil ({IS_UP}) 2>/dev/null; do sleep 0.05; done\n"
SERVES = WRITES + STARTS
READS_FILE = '[ "$(cat /etc/greeting)" = hello ]\n'
ASKS_SERVER = '[ "$(cat </dev/tcp/127.0.0.1/8080)" = hello ]\n'


def write_machine_case(folder, check=ASKS_SERVER, *, top="", tables=GREETING_ORACLE, files=None, **more):
    """A case whose oracle is the bash script `check`. By default `SERVES` passes it."""
    own = {"oracle/check.sh": check, "input/server.py": SERVER, **(files or {})}
    return write_case(folder, top=MACHINE + top, tables=tables, files=own, **more)
