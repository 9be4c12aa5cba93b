"""Every state in which `kill -9` could leave a folder, and a disk that fills."""

import resource
import shutil
import sys
from contextlib import contextmanager


def crash_states(folder, action, copies):
    """Runs `action`, and copies `folder` each time that a system call has changed it."""
    states, seen = [], []

    def look(frame, event, function):
        if event == "c_return" and function.__module__ in ("posix", "io", "_io", None):
            listing = sorted((path, path.is_file() and path.stat().st_size) for path in folder.rglob("*"))
            if listing != seen:
                seen[:] = listing
                states.append(shutil.copytree(folder, copies / str(len(states))))

    sys.setprofile(look)
    try:
        action()
    finally:
        sys.setprofile(None)
    return states


@contextmanager
def no_file_beyond(size):
    """A write past `size` bytes is cut short and then refused by the kernel, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
