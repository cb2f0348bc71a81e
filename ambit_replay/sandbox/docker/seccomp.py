"""The system calls that a job may make.

An engine's own filter cannot be relied on: Podman's allows user namespaces, Docker Desktop may have none,
and older ones allow io_uring and a virtual machine's sockets. This one allows nothing that Docker's refuses
a container without capabilities. It names no architecture, so 32-bit calls are refused.
"""

import json

_FILES = """
    open openat openat2 creat close close_range dup dup2 dup3 fcntl flock ioctl pipe pipe2 umask lseek
    read readv pread64 preadv preadv2 readahead write writev pwrite64 pwritev pwritev2 fadvise64 cachestat
    sendfile splice tee vmsplice copy_file_range truncate ftruncate fallocate
    sync syncfs fsync fdatasync sync_file_range
    io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents
"""
_NAMES_AND_ATTRIBUTES = """
    getcwd chdir fchdir getdents getdents64 mkdir mkdirat rmdir mknod mknodat unlink unlinkat
    link linkat symlink symlinkat readlink readlinkat rename renameat renameat2 name_to_handle_at
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2
    chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat utime utimes futimesat utimensat
    getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr
    listxattr llistxattr flistxattr removexattr lremovexattr fremovexattr
"""
_MEMORY = """
    brk mmap mremap munmap mprotect madvise msync mincore membarrier remap_file_pages memfd_create mseal
    mlock mlock2 mlockall munlock munlockall pkey_alloc pkey_free pkey_mprotect map_shadow_stack
"""
_PROCESSES = """
    fork vfork execve execveat exit exit_group wait4 waitid pidfd_open prctl arch_prctl rseq
    getpid getppid gettid getpgid getpgrp setpgid getsid setsid set_tid_address
    get_robust_list set_robust_list getrlimit setrlimit prlimit64 getrusage uname sysinfo getrandom
    ptrace process_vm_readv process_vm_writev
    seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self
"""
_SCHEDULING = """
    sched_yield getcpu getpriority setpriority ioprio_get ioprio_set sched_getaffinity sched_setaffinity
    sched_getattr sched_setattr sched_getparam sched_setparam sched_getscheduler sched_setscheduler
    sched_get_priority_min sched_get_priority_max sched_rr_get_interval
"""
_USERS = """
    getuid geteuid getresuid setuid setreuid setresuid setfsuid capget capset
    getgid getegid getresgid setgid setregid setresgid setfsgid getgroups setgroups
"""
_SIGNALS = """
    kill tkill tgkill pidfd_send_signal pause restart_syscall sigaltstack signalfd signalfd4 rt_sigaction
    rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo
"""
_TIME = """
    time times gettimeofday clock_gettime clock_getres adjtimex clock_adjtime nanosleep clock_nanosleep
    alarm getitimer setitimer timer_create timer_delete timer_gettime timer_settime timer_getoverrun
    timerfd_create timerfd_gettime timerfd_settime
"""
_WAITING = """
    futex futex_waitv poll ppoll select pselect6 eventfd eventfd2
    epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
"""
_MESSAGES = """
    socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
    sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg
    shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
    mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
"""
_GROUPS = (
    *(_FILES, _NAMES_AND_ATTRIBUTES, _MEMORY, _PROCESSES, _SCHEDULING),
    *(_USERS, _SIGNALS, _TIME, _WAITING, _MESSAGES),
)
# These numbers are Linux's, whatever the runner's own system.
_SOCKET_FAMILIES = {"unix": 1, "inet": 2, "inet6": 10, "netlink": 16}
_PERSONALITIES = {"linux": 0, "only asking": 0xFFFF_FFFF}
_NEW_NAMESPACES = 0x7E02_0000
_ENOSYS = 38


def _allow_if(name: str, comparison: str, value: int) -> dict[str, object]:
    first_argument = {"index": 0, "op": f"SCMP_CMP_{comparison}", "value": value}
    return {"names": [name], "action": "SCMP_ACT_ALLOW", "args": [first_argument]}


_RULES = [
    {"names": " ".join(_GROUPS).split(), "action": "SCMP_ACT_ALLOW"},
    *(_allow_if("socket", "EQ", family) for family in _SOCKET_FAMILIES.values()),
    *(_allow_if("personality", "EQ", personality) for personality in _PERSONALITIES.values()),
    _allow_if("clone", "MASKED_EQ", _NEW_NAMESPACES),
    # A filter cannot read this call's flags. Told that it is absent, a C library uses `clone`.
    {"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": _ENOSYS},
]
# What a machine's supervisor needs as well. Of these, its jobs have the capability only for chroot.
_FOR_MACHINES = """
    chroot clone unshare setns sethostname mount umount2 pivot_root open_tree move_mount mount_setattr
"""


def _profile(*more: str) -> str:
    rules = [*_RULES, *({"names": names.split(), "action": "SCMP_ACT_ALLOW"} for names in more)]
    return json.dumps({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules}, separators=(",", ":"))


PROFILE = _profile()
MACHINE_PROFILE = _profile(_FOR_MACHINES)
