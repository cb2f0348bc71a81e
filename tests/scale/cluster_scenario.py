"""Runs one plan on a real Ray cluster, and kills a worker's node midway.

The test starts this as process 1 of new process and network namespaces. So Ray can reach nothing but
loopback, and all of it ends when this does. Usage: cluster_scenario.py FOLDER RUN_ARGUMENTS...
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

ADDRESS = "127.0.0.1:6379"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
folder, arguments = Path(sys.argv[1]), sys.argv[2:]
os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}


def start_node(name, *flags):
    """Returns once the node is up. Its processes are known by the home in their variables."""
    ray = Path(sys.executable).with_name("ray")
    command = [ray, "start", "--node-ip-address=127.0.0.1", "--object-store-memory=80000000", *flags]
    variables = {
        "AMBIT_REPLAY_HOME": str(folder / f"home-of-{name}"),
        "AMBIT_REPLAY_CACHE": str(folder / f"cache-of-{name}"),
    }
    with (folder / f"{name}.log").open("w") as log:
        subprocess.run(command, env=os.environ | variables, stdout=log, stderr=log, check=True)


def processes_of(name):
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"AMBIT_REPLAY_HOME={folder}/home-of-{name}\0".encode() in path.read_bytes():
                yield int(path.parent.name)
        except OSError:
            continue


def candidates_running():
    count = 0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            count += path.read_bytes() == b"sleep\x003\x00"
        except OSError:
            continue
    return count


def signed_by_both():
    return len({path.read_bytes().rpartition(b'"hint"')[2] for path in folder.glob("result/runs/[!.]*")}) > 1


with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
start_node(
    "head",
    "--head",
    "--port=6379",
    "--num-cpus=0",
    "--include-dashboard=false",
    f"--temp-dir={os.environ['RAY_FOLDER']}",
)
for worker in ("worker-1", "worker-2"):
    start_node(worker, f"--address={ADDRESS}", "--num-cpus=1")

driver = subprocess.Popen([sys.executable, "-m", "ambit_replay", *arguments, "--ray", ADDRESS])
while driver.poll() is None and not (signed_by_both() and candidates_running() == 2):
    time.sleep(0.05)
for pid in list(processes_of("worker-2")):
    os.kill(pid, signal.SIGKILL)
sys.exit(driver.wait())
