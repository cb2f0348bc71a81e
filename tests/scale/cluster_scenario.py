"""Runs plans on a real Ray cluster: one that is interrupted, and one whose worker is killed midway.

The test starts this as process 1 of new user, network and process namespaces. So Ray can reach nothing
but loopback, and all of it ends when this does. Usage: cluster_scenario.py FOLDER
"""

import contextlib
import fcntl
import json
import os
import secrets
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
folder = Path(sys.argv[1])


def keep_ray_to_itself():
    assert os.getpid() == 1, "not in a process namespace of its own"
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "the network namespace has a route"
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ |= {
        "HOME": str(folder),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        # Despite its name, it makes every node on Linux use loopback too, and look for no other address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # A busy machine is slow to start Ray.
        "RAY_agent_register_timeout_ms": "300000",
        "RAY_worker_register_timeout_seconds": "300",
        # The rest only save time.
        "RAY_worker_niceness": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "300",
    }


def add_node(cluster, processors):
    """A node gives up if its agents take 15 s to start, as they may on a busy machine."""
    bare = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
    for tries_left in (2, 1, 0):
        try:
            cluster.add_node(num_cpus=processors, object_store_memory=80_000_000, **bare)
        except Exception as error:
            if "timed out during startup" not in str(error) or not tries_left:
                raise
        else:
            break


def start_cluster():
    """A node's processes are known by the home in their variables."""
    from ray.cluster_utils import Cluster

    cluster = Cluster(shutdown_at_exit=False)
    for name, processors in {"head": 0, "worker-1": 1, "worker-2": 1}.items():
        variables = {
            "AMBIT_REPLAY_HOME": str(folder / f"home-of-{name}"),
            "AMBIT_REPLAY_CACHE": str(folder / f"cache-of-{name}"),
        }
        with mock.patch.dict(os.environ, variables):
            add_node(cluster, processors)
    return cluster


def processes(member, wanted):
    for path in Path("/proc").glob(f"[0-9]*/{member}"):
        with contextlib.suppress(OSError):
            if wanted.encode() in path.read_bytes():
                yield int(path.parent.name)


def waiting_candidates():
    return list(processes("cmdline", "sleep\x003600\x00"))


def until_both_workers_are_busy(driver):
    while len(waiting_candidates()) < 2:
        assert driver.poll() is None, driver.communicate()
        time.sleep(0.05)


def start_plan(address, output):
    command = [*json.loads((folder / "command.json").read_text()), "-o", output, "--ray", address]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def ending_of(driver):
    out, err = driver.communicate()
    return {"code": driver.returncode, "out": out, "err": err}


def interrupt_a_plan(address):
    driver = start_plan(address, "result")
    until_both_workers_are_busy(driver)
    driver.terminate()
    ending = ending_of(driver)
    kept = [str(path) for path in folder.glob("home-of-worker-*/scratch/*/")]
    return ending | {"left": [*waiting_candidates(), *kept]}


def resume_it_and_kill_a_worker(address):
    """Each candidate waits until its `sleep` is ended, so the kill always falls in the middle of a run."""
    driver = start_plan(address, "result")
    for turn in range(2):
        until_both_workers_are_busy(driver)
        released = waiting_candidates()
        if turn == 1:
            end(processes("environ", f"AMBIT_REPLAY_HOME={folder}/home-of-worker-2\0"))
            while len(waiting_candidates()) > 1:
                time.sleep(0.05)
        end(released)
        while set(released) & set(waiting_candidates()):
            time.sleep(0.05)
    while driver.poll() is None:
        end(waiting_candidates())
        time.sleep(0.05)
    return ending_of(driver)


def end(pids):
    for pid in list(pids):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


keep_ray_to_itself()
cluster = start_cluster()
endings = [interrupt_a_plan(cluster.address), resume_it_and_kill_a_worker(cluster.address)]
(folder / "endings.json").write_text(json.dumps(endings))
