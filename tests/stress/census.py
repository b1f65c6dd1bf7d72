"""What a process holds, as Linux and its event loop count it."""

import os
import sys
from contextlib import suppress
from pathlib import Path

MIB = 2**20


def status(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"\n{field}:")[2].split()[0])


def memory(pid="self"):
    return status(pid, "VmRSS") * 1024


def processes(field, value):
    """Those with this "parent" or "session". Zombies count for their parent only."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, parent, _, session, *_ = path.read_text().rpartition(")")[2].split()
            if int(parent) == value if field == "parent" else int(session) == value and state != "Z":
                found.append(int(path.parent.name))
    return found


def tasks():
    """Call it from the loop's thread."""

    def below(task):
        return 1 + sum(below(child) for nursery in task.child_nurseries for child in nursery.child_tasks)

    with suppress(KeyError, RuntimeError):
        return len(sys.modules["asyncio"].all_tasks())
    with suppress(KeyError, RuntimeError, TypeError, AttributeError):
        return below(sys.modules["trio"].lowlevel.current_root_task())
    return 0


def census():
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": status("self", "Threads"),
        "tasks": tasks(),
        "processes": len(processes("parent", os.getpid())),
    }


def leaked(before, after):
    """A pool may keep a few more idle threads than it had. A leak would be at least one for each cycle."""
    return {
        name: count - before[name] for name, count in after.items() if count - before[name] > 12 * (name == "threads")
    }
