"""A child process and all that it starts, held in a Job Object."""

import ctypes
import os
import subprocess
import sys
import weakref
from collections.abc import Mapping
from ctypes import c_size_t, c_uint64
from ctypes.wintypes import DWORD, HANDLE, LARGE_INTEGER

from .commands import command_line, find_program

assert sys.platform == "win32"

_kernel, _native = ctypes.WinDLL("kernel32"), ctypes.WinDLL("ntdll")
_kernel.CreateJobObjectW.restype = HANDLE

_CREATE_SUSPENDED = 0x4
_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000
_THIS_PROCESS = HANDLE(-1)


class _BasicLimits(ctypes.Structure):
    """JOBOBJECT_BASIC_LIMIT_INFORMATION"""

    _fields_ = (
        ("user_times", LARGE_INTEGER * 2),
        ("flags", DWORD),
        ("working_set", c_size_t * 2),
        ("active_processes", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION"""

    _fields_ = (("basic", _BasicLimits), ("io_counters", c_uint64 * 6), ("memory", c_size_t * 4))


def _new_job() -> HANDLE:
    job = HANDLE(_kernel.CreateJobObjectW(None, None))
    limits = _ExtendedLimits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE))
    _kernel.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits))
    return job


def end_children_with_us() -> None:
    """Whatever this process starts from now on is ended when it exits, or is killed."""
    _kernel.AssignProcessToJobObject(_new_job(), _THIS_PROCESS)


def _apart_from_us(program: str) -> int:
    """With a hidden console of its own, a server opens no window under a GUI host, nor hears its host's Ctrl-C."""
    # pythonw.exe has no console to hide. Windows would ignore the flag, but Wine would break its subprocesses.
    has_console = not program.lower().endswith("pythonw.exe")
    return subprocess.CREATE_NEW_PROCESS_GROUP | (subprocess.CREATE_NO_WINDOW if has_console else 0)


class Family:
    """Windows ends the job's processes once its handle is closed, and so even when the host is killed."""

    def __init__(self, command: list[str], env: Mapping[str, str], cwd: str | os.PathLike[str] | None) -> None:
        # Windows ignores the case of variables' names, so Path must replace PATH. Without PYTHONIOENCODING, a server
        # in Python would write to its pipes in a legacy code page.
        env = {"PYTHONIOENCODING": "utf-8"} | {name.upper(): value for name, value in env.items()}
        program = find_program(command[0], env.get("PATH", ""), cwd)
        line = command_line(program, command[1:], env)
        self._job = _new_job()
        # The job is not closed at exit, when the server is first given time to end by itself.
        weakref.finalize(self, _kernel.CloseHandle, self._job).atexit = False
        # The process is suspended until it is in the job, since a launcher starts the real server at once.
        pipe, flags = subprocess.PIPE, _apart_from_us(program) | _CREATE_SUSPENDED
        self.process = subprocess.Popen(
            line, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, creationflags=flags
        )
        handle = HANDLE(self.process._handle)  # type: ignore[attr-defined]
        _kernel.AssignProcessToJobObject(self._job, handle)
        _native.NtResumeProcess(handle)  # Popen has closed the handle of the thread, which ResumeThread would need

    def find_strays(self) -> None:
        """No process can leave the job."""

    def kill(self, gently: bool) -> None:
        """Windows has no gentle way, beyond the end of the server's input."""
        _kernel.TerminateJobObject(self._job, 1)
        self.process.kill()  # in case the host's own job kept the server out of ours
