"""Where Podman reads a container's settings otherwise than Docker does."""

from typing import Any


def for_podman(settings: dict[str, Any]) -> dict[str, Any]:
    """Adapt a container's settings where Podman reads them differently from Docker."""
    host = settings["HostConfig"]
    # Podman gives a read-only root a tmpfs at each of these, unless something else is mounted there. A job
    # could write to them unmetered, and a root's link from /var/tmp would carry that one over /tmp.
    var_tmp = [each | {"Target": "/var/tmp"} for each in host.get("Mounts", ()) if each["Target"] == "/tmp"]
    run = {"/run": "mode=755,notmpcopyup"}
    return settings | {
        # It would add `container`, `TERM` and the variables of its own configuration.
        "UnsetEnvAll": True,
        "Env": [*(["TERM=xterm"] if settings.get("Tty") else []), *settings.get("Env", ())],
        "HostConfig": host
        | {
            "Mounts": [*host.get("Mounts", ()), *var_tmp],
            "Tmpfs": host.get("Tmpfs", {}) | run,
            # It ignores `MaskedPaths`.
            "SecurityOpt": [*host["SecurityOpt"], "mask=" + ":".join(host["MaskedPaths"])],
        },
    }
