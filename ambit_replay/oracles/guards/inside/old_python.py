"""Raises the main audit events on Python 3.6 and 3.7, which have none of their own."""

import builtins
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Audited:
    """Stands for a built-in function. Like one, it does not become a method when a class holds it."""

    def __init__(self, function: "Any", announce: "Callable[..., None]") -> None:
        self.__wrapped__, self._announce = function, announce

    def __call__(self, *arguments: "Any", **options: "Any") -> "Any":
        self._announce(*arguments, **options)
        return self.__wrapped__(*arguments, **options)

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return str(self.__wrapped__.__name__)


def raise_audit_events(audit: "Callable[[str, tuple[Any, ...], int], None]") -> None:
    # The caller of the wrapped function is this many frames out from the audit hook.
    depth = 3

    def file_opened(file: "Any" = 0, mode: "Any" = "r", *_: "Any", **__: "Any") -> None:
        audit("open", (file, mode, os.O_WRONLY if set(str(mode)) & set("wax+") else 0), depth)

    def descriptor_opened(path: "Any" = 0, flags: "Any" = 0, *_: "Any", **__: "Any") -> None:
        audit("open", (path, None, flags), depth)

    def passing_on(event: str) -> "Callable[..., None]":
        return lambda *arguments, **_: audit(event, arguments, depth)

    vars(builtins)["open"] = vars(io)["open"] = _Audited(io.open, file_opened)
    vars(os)["open"] = _Audited(os.open, descriptor_opened)
    os.supports_dir_fd.add(os.open)
    import _posixsubprocess

    for module, name, event in (
        (os, "system", "os.system"),
        (os, "execv", "os.exec"),
        (os, "execve", "os.exec"),
        (_posixsubprocess, "fork_exec", "subprocess.Popen"),
        (sys, "settrace", "sys.settrace"),
    ):
        setattr(module, name, _Audited(getattr(module, name), passing_on(event)))
