"""Running programs other than linkd."""

import contextlib
import os
import socket
import subprocess

from .gateway import LIBRARYD, ROOT, SANITIZER_REPORT, environment
from .waiting import PATIENCE, wait_until

# What scripts/test, or a make above it, may have set for the build under test.
BUILD_VARIABLES = ("BUILD", "SANITIZE", "WERROR", "MAKEFLAGS", "MAKELEVEL")


def run(*command, check=True, env=None, timeout=600, **options):
    """Runs a command to its end. Its `stdout` has standard error too."""
    inherited = {name: value for name, value in os.environ.items() if name not in BUILD_VARIABLES}
    result = subprocess.run(command, env=inherited | (env or {}), stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, text=True, timeout=timeout, **options)
    assert not check or result.returncode == 0, result.stdout[-4000:]
    return result


def preload(name, folder):
    """Builds tests/e2e/NAME.c, and gives the environment in which linkd uses its functions."""
    library = folder / f"{name}.so"
    run("cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library, ROOT / f"tests/e2e/{name}.c")
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}


@contextlib.contextmanager
def libraryd(address, *options, program=LIBRARYD):
    """Runs the sample upstream, which must then exit cleanly."""
    with subprocess.Popen([program, "--listen", address, *options], env=environment(), cwd="/",
                          stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline() == f"libraryd: listening on {address}\n"
            yield process
        finally:
            process.terminate()
            _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0 and not SANITIZER_REPORT.search(errors), errors


@contextlib.contextmanager
def gunicorn(application, folder="/", options=("--threads", "2")):
    """Serves a WSGI application, and gives its address."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        command = ["gunicorn", "--bind", f"fd://{listener.fileno()}", *options,
                   "--graceful-timeout", "0", application]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=folder) as process:
            try:
                yield "%s:%d" % listener.getsockname()
            finally:
                process.terminate()
                process.wait(PATIENCE)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def forward_proxy(scheme, port, folder):
    """Runs tinyproxy for "http" or microsocks for "socks5", and gives a URL with credentials."""
    settings = folder / f"tinyproxy-{port}.conf"
    settings.write_text(f"Port {port}\nListen 127.0.0.1\nBasicAuth ann s3-cret\n")
    command = ["tinyproxy", "-d", "-c", settings] if scheme == "http" else [
        "microsocks", "-i", "127.0.0.1", "-p", str(port), "-u", "ann", "-P", "s3-cret"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield f"{scheme}://ann:s3%2Dcret@localhost:{port}"
        finally:
            process.kill()


def inheriting(sock):
    """Options that pass a socket which the test keeps open, as systemd does across restarts."""
    return {"wrapper": ["sh", "-c", 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3>&1 >stdout', "sh"],
            "stdout": sock.fileno()}
