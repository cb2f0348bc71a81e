import io
import re
import secrets
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.programs import require_program

PROGRAMS = "bash cat chmod cp curl date env git ln ls mkdir mv readlink rm rmdir sh sha256sum sleep timeout"
REST_OF_GLIBC = "libdl.so.2 libm.so.6 libpthread.so.0 librt.so.1 libutil.so.1"


@pytest.fixture(scope="session")
def base_image():
    """Stands in for a distribution's image: this machine's shell and tools, with no Python."""
    import docker

    try:
        client = docker.from_env()
    except docker.errors.DockerException:
        pytest.skip("there is no Docker engine")
    programs = {name: require_program(name) for name in PROGRAMS.split()}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as tar:
        libraries = {Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
        libc = next(path for path in libraries if path.name == "libc.so.6")
        for library in libraries | {libc.with_name(name) for name in REST_OF_GLIBC.split()}:
            tar.add(library)
        for name, path in programs.items():
            tar.add(path, f"usr/bin/{name}" if name == "env" else f"bin/{name}")
    name, tag = "ambit-replay-test-base", secrets.token_hex(8)
    client.api.import_image_from_data(buffer.getvalue(), repository=name, tag=tag)
    yield f"{name}:{tag}"
    client.api.remove_image(f"{name}:{tag}")
    client.close()
