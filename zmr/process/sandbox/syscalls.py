"""The system calls that a task may make. Any other, including any not yet invented, is denied."""

import errno
import fcntl
import os
import socket
import termios
from functools import cache

import pyseccomp as seccomp
from pyseccomp import EQ, MASKED_EQ, Arg

# What these can reach is up to Landlock or bubblewrap. Names that a machine lacks are passed over.
_ALWAYS = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek _llseek close
    close_range dup dup2 dup3 pipe pipe2 sendfile sendfile64 copy_file_range splice flock fsync
    fdatasync ftruncate ftruncate64 fadvise64 fadvise64_64 arm_fadvise64_64 readahead umask
    stat stat64 lstat lstat64 fstat fstat64 newfstatat fstatat64 statx statfs statfs64 fstatfs
    fstatfs64 access faccessat faccessat2 readlink readlinkat getdents getdents64 getcwd chdir
    fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink
    symlinkat creat
    brk mmap mmap2 munmap mremap mprotect madvise msync mincore mbind get_mempolicy membarrier
    cacheflush set_tls
    poll ppoll ppoll_time64 select _newselect pselect6 pselect6_time64 epoll_create epoll_create1
    epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd eventfd2
    sendto recvfrom sendmsg recvmsg send recv shutdown getsockname getpeername getsockopt
    futex futex_time64 futex_waitv set_robust_list set_tid_address rseq sched_yield
    sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_max
    sched_get_priority_min getcpu getpriority arch_prctl prctl
    fork vfork execve wait4 waitid exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
    sigaltstack pause alarm setitimer getitimer timer_create timer_settime timer_delete
    timerfd_create timerfd_settime
    nanosleep clock_nanosleep clock_nanosleep_time64 clock_gettime clock_gettime64 clock_getres
    clock_getres_time64 gettimeofday time times getrusage getrandom uname sysinfo
    getpid gettid getppid getpgrp getuid geteuid getgid getegid getgroups getresuid getresgid
    getuid32 geteuid32 getgid32 getegid32 getgroups32 getrlimit ugetrlimit setrlimit
"""
_FCNTL = "DUPFD DUPFD_CLOEXEC GETFD SETFD GETFL SETFL GETLK SETLK SETLKW OFD_GETLK OFD_SETLK"
_IOCTL = "TCGETS TIOCGWINSZ FIONREAD FIONBIO FIOCLEX FIONCLEX"
_NAMESPACES = 0x7E028000  # every CLONE_NEW*, and CLONE_PARENT


@cache
def allowed(pid: int | None, *, truncate: bool) -> seccomp.SyscallFilter:
    """`pid` is the only one that may be signalled. None: no stranger is in sight anyway.

    `truncate` says that the mechanism keeps a task from truncating what it may not write.
    """
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))

    def allow(names: str, *when: Arg) -> None:
        for name in names.split():
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
                rules.add_rule(seccomp.ALLOW, name, *when)

    allow(_ALWAYS)
    if truncate:
        allow("truncate truncate64")
    # Older kernels let a read-only `open` truncate, whatever Landlock says.
    for name, flags in (("open", 1), ("openat", 2)):
        allow(name, Arg(flags, MASKED_EQ, os.O_TRUNC, 0))
        for mode in (os.O_WRONLY, os.O_RDWR):
            allow(name, Arg(flags, MASKED_EQ, os.O_ACCMODE, mode))
    # asyncio needs a stream pair. A datagram pair could still send to any path.
    stream = Arg(1, MASKED_EQ, 0xF, socket.SOCK_STREAM)
    allow("socketpair", Arg(0, EQ, socket.AF_UNIX), stream)
    for command in _FCNTL.split():  # not F_SETOWN, which aims signals
        allow("fcntl fcntl64", Arg(1, EQ, getattr(fcntl, f"F_{command}")))
    for command in _IOCTL.split():
        allow("ioctl", Arg(1, EQ, getattr(termios, command)))
    allow("kill tgkill", *([] if pid is None else [Arg(0, EQ, pid)]))
    allow("prlimit64 sched_setaffinity", Arg(0, EQ, 0))
    allow("clone", Arg(0, MASKED_EQ, _NAMESPACES, 0))
    # The flags of clone3 can't be seen. Told that it doesn't exist, libc falls back to clone.
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    return rules
