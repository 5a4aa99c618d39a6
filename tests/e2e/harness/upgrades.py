"""Following linkd through USR2. Like systemd, the test adopts the new process."""

import contextlib
import ctypes
import os
import signal

from .waiting import wait_until

PR_SET_CHILD_SUBREAPER = 36


class Orphan:
    """As much of a Popen as a Gateway uses."""

    def __init__(self, pid):
        self.pid, self.returncode = pid, None

    def poll(self, flags=os.WNOHANG):
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, flags)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self):
        return self.poll(0)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@contextlib.contextmanager
def upgrading():
    """Gives a function that upgrades a gateway, and returns its old process."""
    prctl, retired = ctypes.CDLL(None).prctl, []

    def step(gw, meanwhile=lambda: None):
        seen = len(gw.notices)
        gw.signal(signal.SIGUSR2)
        meanwhile()
        main = wait_until(lambda: [each for each in gw.notices[seen:] if "MAINPID=" in each],
                          gw.stderr)[0]
        retired.append(gw.process)
        gw.pid = int(main.partition("=")[2])
        gw.process = Orphan(gw.pid)
        assert gw.notices.index(main) < gw.wait_for_notice("READY=1", seen)
        return retired[-1]

    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    yield step
    prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    for process in retired:
        process.kill()
        process.wait()
