"""A running linkd."""

import json
import os
import re
import signal
import socket
import subprocess
import threading
import uuid
from pathlib import Path

import yaml

from .client import Http1Client
from .http2 import Http2Client
from .waiting import PATIENCE, wait_until
from .wire import Wire

ROOT = Path(__file__).resolve().parents[3]
LINKD = Path(os.environ.get("LINKD", ROOT / "build/linkd")).resolve()
LIBRARYD = LINKD.with_name("libraryd")

SANITIZED = LINKD.exists() and bool(re.search(rb"__[at]san_init", LINKD.read_bytes()))
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ")
SANITIZER_OPTIONS = {"UBSAN_OPTIONS": "print_stacktrace=1", "TSAN_OPTIONS": "atexit_sleep_ms=0"}


def one_route(app, route=None, pool=None, upstream=None, **settings):
    """A configuration that sends everything to `app`: an Upstream, a URL, or a list of them."""
    servers = [getattr(each, "url", each) for each in (app if isinstance(app, list) else [app])]
    config = {"upstreams": {"app": {"servers": servers, **(upstream or {})}},
              "routes": [{"path": "/*", "upstream": "app", **(route or {})}]}
    if pool:
        config["pools"] = {"app": pool}
        config["routes"][0].setdefault("pool", "app")
    return config | settings


def config_text(config):
    if isinstance(config, str):
        return config
    # The trip through JSON turns paths into text, and shared values into copies.
    return yaml.dump(json.loads(json.dumps(config, default=str)), Dumper=yaml.CSafeDumper,
                     sort_keys=False)


def assert_keeps_to_loopback(settings):
    """The default authority for certificates is a real one, which no test may ask."""
    if re.search(r"(tls:|source:|[\[,-])\s*auto\b|--domain", settings):
        assert re.search(r"directory:? https://127\.0\.0\.1:", settings), "name an ACME directory"


def environment(extra=None):
    return {**SANITIZER_OPTIONS, **os.environ, **(extra or {})}


def run_linkd(*args, env=None, **options):
    """Runs linkd to its end."""
    result = subprocess.run([LINKD, *args], env=environment(env), capture_output=True, text=True,
                            errors="replace", timeout=PATIENCE, **options)
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


class NotifySocket:
    """Stands in for systemd, and collects each assignment, such as "READY=1"."""

    def __init__(self):
        self.notices = []
        self.name = f"@linkd-test-{uuid.uuid4()}"
        self.sock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.sock.bind(self.name.replace("@", "\0"))
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def close(self):
        self.sock.shutdown(socket.SHUT_RD)
        self.reader.join()
        self.sock.close()

    def _read(self):
        while message := self.sock.recv(4096):
            self.notices += message.decode().splitlines()


class Gateway:
    """`address` and `tls_address` are the first listener of each kind, and `port`, `url`, `pid`,
    `process`, `folder`, `config`, `config_path` and `notices` are for tests to use too."""

    def __init__(self, folder, listen, certificates, protocol, backend=None):
        self.folder = folder
        self.listen = listen
        self.certificates = certificates
        self.protocol = protocol
        self.backend = backend
        self.config = None
        self.config_path = folder / "linkd.conf"
        self.address = self.tls_address = self.admin_address = None
        self.process = None
        self._exit_code = 0
        self._wires = []
        self._own_requests = set()

    # Starting, reloading and stopping

    def write_config(self, config):
        """Replaces the file in one step. Without `listen`, it gets the harness's listeners."""
        is_shaped = self.backend and isinstance(config, dict)
        text = config_text(self.backend.shape(config) if is_shaped else config)
        if not re.search(r"^listen\s*:", text, re.MULTILINE):
            text += "\n" + config_text({"listen": self.listen})
        assert_keeps_to_loopback(text)
        self.config = config
        draft = self.config_path.with_suffix(".new")
        draft.write_text(text)
        draft.replace(self.config_path)

    def launch(self, args=None, address=None, env=None, wrapper=(), program=LINKD, wait=True,
               **popen):
        if self.config is not None:
            self._learn_addresses()
        self.address = address or self.address
        assert_keeps_to_loopback(" ".join(map(str, args or [])))
        self._notify = NotifySocket()
        self.notices = self._notify.notices
        command = [*wrapper, program, *(["-c", self.config_path] if args is None else args)]
        with open(self.folder / "stdout", "ab") as out, open(self.folder / "stderr", "ab") as err:
            self.process = subprocess.Popen(
                command, env=environment({"NOTIFY_SOCKET": self._notify.name, **(env or {})}),
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "cwd": self.folder,
                   **popen})
        self.pid = self.process.pid
        if wait:
            self.wait_for_notice("READY=1")

    def reload(self, config=None):
        """Rewrites the file, sends HUP, and waits until linkd has taken or refused it."""
        if config is not None:
            self.write_config(config)
        seen = len(self.notices)
        self.signal(signal.SIGHUP)
        self.wait_for_notice("READY=1", self.wait_for_notice("RELOADING=1", seen))

    def signal(self, number):
        self.process.send_signal(number)

    def wait_exit(self, code=0):
        """Waits for linkd to exit with this code, which the end of the test then expects too."""
        self._exit_code = code
        wait_until(lambda: self.process.poll() is not None, "linkd to exit")
        assert self.process.returncode == code, f"linkd exited with {self.process.returncode}"

    def stop(self):
        self.signal(signal.SIGTERM)
        self.wait_exit(self._exit_code)

    def finish(self):
        """Ends the test's use of linkd, and judges how linkd ended."""
        for wire in self._wires:
            wire.close()
        if not self.process:
            return
        try:
            self.stop()
        finally:
            self.process.kill()
            self.process.wait()
            self._notify.close()
            print(self.stderr())  # pytest shows it for a test that failed
        assert not SANITIZER_REPORT.search(self.stderr()), "a sanitizer reported a fault"

    # Being a client

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    @property
    def url(self):
        return f"http://{self.address}"

    def raw(self, data=b"", address=None, **options):
        """A Wire on which `data` has been sent. The options are those of Wire.connect."""
        wire = Wire.connect(address or self.address, **options)
        self._wires.append(wire)
        if data:
            wire.send(data)
        return wire

    def connect(self, protocol=None, address=None, **options):
        """A Client that speaks "http1", "tls", "http2" (over TLS) or "h2c"."""
        protocol = protocol or self.protocol
        alpn = {"http1": None, "h2c": None, "tls": "http/1.1", "http2": "h2"}[protocol]
        address = address or (self.tls_address if alpn else self.address)
        wire = self.raw(address=address, tls=alpn and self.certificates.client_context(alpn),
                        **options)
        host = "localhost" if address.startswith("unix:") else address
        if protocol in ("http2", "h2c"):
            return Http2Client(wire, host, "https" if alpn else "http")
        return Http1Client(wire, host)

    def start(self, method, path, headers=(), body=None, stream=False):
        return self.connect().start(method, path, headers, body, stream)

    def request(self, method, path, headers=(), body=None):
        with self.connect() as client:
            return client.request(method, path, headers, body)

    def get(self, path="/", headers=()):
        return self.request("GET", path, headers)

    # Watching

    def admin(self, path):
        """GETs an operational endpoint, wherever it is. access_log() leaves the request out."""
        with self.connect("http1", self.admin_address) as client:
            response = client.get(path)
        self._own_requests.update(response.headers.all("X-Request-Id"))
        return response

    def stats(self, pool=None):
        """/stats, or one pool's part of it. Every snapshot's counters must add up."""
        stats = self.admin("/stats").json()
        for part in [stats, *stats["pools"].values()]:
            assert part["submitted"] == sum(
                part[name] for name in ("completed", "rejected", "queue", "active")), stats
        return stats["pools"][pool] if pool else stats

    def wait_for_stats(self, pool=None, **expected):
        def matching():
            stats = self.stats(pool)
            return expected.items() <= stats.items() and stats
        return wait_until(matching, lambda: f"{expected} in {self.stats(pool)}")

    def metrics(self):
        """/metrics as {'name{label="value"}': number}."""
        lines = self.admin("/metrics").text.splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def access_log(self, count=0, path="stdout"):
        """Waits until the log has at least `count` entries, and returns them all."""
        def entries():
            lines = (self.folder / path).read_bytes().split(b"\n")[:-1]
            return [entry for entry in map(json.loads, lines)
                    if entry["request_id"] not in self._own_requests]
        wait_until(lambda: len(entries()) >= count, lambda: f"{count} entries in {entries()}")
        return entries()

    def memory_mib(self, field):
        """`field` is "VmRSS" for what is resident now, or "VmHWM" for its peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024

    def cpu_seconds(self):
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def traced(self, names, action, options=()):
        """The system calls with these names during the action, as (thread's name, call)."""
        log, threads = self.folder / "trace", self._threads()
        command = ["strace", "-f", "-o", log, f"--trace={names}", *options, "-p", str(self.pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            try:
                assert "attached" in tracer.stderr.readline()
                assert action()
            finally:
                tracer.terminate()
                tracer.communicate()
        lines = (line.split(maxsplit=1) for line in log.read_text().splitlines())
        return [(threads.get(task, ""), call) for task, call in lines]

    def thread_names(self):
        return set(self._threads().values())

    def _threads(self):
        names = {}
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            try:
                names[task.name] = (task / "comm").read_text().strip()
            except OSError:  # it has just ended
                continue
        return names

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def stderr(self):
        return (self.folder / "stderr").read_text(errors="replace")

    def wait_for_stderr(self, pattern):
        return wait_until(lambda: re.search(pattern, self.stderr()), f"{pattern!r} on stderr")

    def wait_for_notice(self, notice, start=0):
        """Waits for this among notices[start:], and returns its index."""
        def arrived():
            if notice in self.notices[start:]:
                return True
            assert self.process.poll() is None, f"linkd has exited:\n{self.stderr()}"
        wait_until(arrived, f"{notice} from linkd")
        return self.notices.index(notice, start)

    def _learn_addresses(self):
        settings = yaml.load(self.config_path.read_text(), yaml.CSafeLoader)
        listen = settings["listen"]
        for entry in reversed(listen if isinstance(listen, list) else [listen]):
            entry = entry if isinstance(entry, dict) else {"address": entry}
            if "tls" in entry:
                self.tls_address = str(entry["address"])
            else:
                self.address = str(entry["address"])
        self.admin_address = settings.get("admin_listen")
