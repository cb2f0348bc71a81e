"""What every job inherits from the process that starts it."""

import os
import resource
import signal

from . import kernel, seccomp

_OPEN_FILES = 65_536


def set_what_jobs_inherit() -> None:
    """Fix the umask, the signals, the limits and the filter on system calls for this process's children."""
    os.umask(0o022)
    # Process 1 is not killed by a signal that it has no handler for, not even by SIGPIPE.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    _set_limit(resource.RLIMIT_NOFILE, _OPEN_FILES)
    # At 0 the kernel would still pipe a crashed job's memory to the host's handler. At 1 it does not.
    _set_limit(resource.RLIMIT_CORE, 1)
    kernel.filter_system_calls(seccomp.build_filter(os.uname().machine))


def _set_limit(kind: int, wanted: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    value = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
    resource.setrlimit(kind, (value, value))
