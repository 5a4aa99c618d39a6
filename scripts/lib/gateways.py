"""Starts linkd, or a peer that is set up for the same job, in front of one upstream on loopback.

Each gets one process with one event loop, keeps its upstream connections open, adds
X-Forwarded-For, and writes no access log. The peers also get the tuning that their manuals
advise for such a load, and linkd gets none.
"""

import contextlib
import ctypes
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LINKD = os.environ.get("LINKD", str(ROOT / "build/linkd"))


@dataclass(frozen=True)
class Job:
    upstream_port: int
    deadline_seconds: int = 60
    clients: int = 4096  # nginx and HAProxy set memory aside for this many
    pem: Path | None = None  # a certificate and its key, to serve TLS with HTTP/2
    grpc: bool = False  # clients and the upstream speak HTTP/2 in cleartext
    linkd: dict[str, object] = field(default_factory=dict)  # more top-level keys, for linkd alone
    peer_lines: dict[str, str] = field(default_factory=dict)  # for nginx's or HAProxy's one route
    caches: bool = False  # for linkd and nginx; Varnish always does


def children_of(pid: int) -> list[int]:
    listed = subprocess.run(["pgrep", "--parent", str(pid)], capture_output=True, check=False)
    return [int(child) for child in listed.stdout.split()]


def cpu_seconds_of(pid: int) -> float:
    """In the kernel and out, on all of its threads, even those that have ended."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise RuntimeError(f"process {pid} has ended")
    return time.clock_gettime(clock.value)


@dataclass(frozen=True)
class Running:
    port: int
    process: subprocess.Popen[bytes]

    def cpu_seconds(self) -> float:
        """With its children's, since Varnish serves from one."""
        pid = self.process.pid
        return sum(cpu_seconds_of(each) for each in (pid, *children_of(pid)))

    def peak_mib(self) -> float:
        for line in Path(f"/proc/{self.process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) / 1024
        raise RuntimeError(f"process {self.process.pid} has ended")


# Given a job, a port and a scratch folder: a configuration, and the command that takes its path.
Setup = Callable[[Job, int, Path], tuple[str, list[str]]]


def linkd(job: Job, port: int, _: Path) -> tuple[str, list[str]]:
    listener: dict[str, object] = {"address": f"127.0.0.1:{port}"}
    if job.pem:
        listener["tls"] = {"cert": str(job.pem), "key": str(job.pem)}
    config: dict[str, object] = {
        "listen": [listener],
        "access_log": "off",
        "upstreams": {"app": {"servers": f"http://127.0.0.1:{job.upstream_port}"}},
        "routes": [{"path": "/*", "upstream": "app", "deadline": f"{job.deadline_seconds}s",
                    "cache": job.caches}],
        **job.linkd,
    }
    return json.dumps(config), [LINKD, "-c"]


def shipped_linkd(job: Job, port: int, _: Path) -> tuple[str, list[str]]:
    """conf/linkd.conf, with only its addresses and its access log changed."""
    addresses = {"127.0.0.1:8000": port, "127.0.0.1:8080": job.upstream_port}
    config = re.sub("|".join(addresses), lambda old: f"127.0.0.1:{addresses[old[0]]}",
                    (ROOT / "conf/linkd.conf").read_text())
    return config + "access_log: off\n", [LINKD, "-c"]


def nginx_with(http: str, folder: Path, connections: int) -> tuple[str, list[str]]:
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"""
        master_process off;
        daemon off;
        pid {folder}/nginx.pid;
        events {{ worker_connections {connections}; multi_accept on; }}
        http {{
            access_log off;
            keepalive_requests 2000000000;
            {temporary}
            {http}
        }}"""
    return config, ["nginx", "-e", "stderr", "-c"]


def nginx(job: Job, port: int, folder: Path) -> tuple[str, list[str]]:
    tls = f"ssl_certificate {job.pem}; ssl_certificate_key {job.pem};" if job.pem else ""
    passing = f"""
        grpc_pass app;
        grpc_set_header X-Forwarded-For $remote_addr;
        grpc_read_timeout {job.deadline_seconds}s;""" if job.grpc else f"""
        proxy_pass http://app;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header X-Forwarded-For $remote_addr;
        proxy_read_timeout {job.deadline_seconds}s;
        proxy_max_temp_file_size 0;"""
    protocols = "ssl http2" if job.pem else "http2" if job.grpc else ""
    cache = (f"proxy_cache_path {folder}/cache keys_zone=pages:10m use_temp_path=off;"
             "proxy_cache pages; open_file_cache max=1000;")
    return nginx_with(f"""
        {cache if job.caches else ""}
        upstream app {{
            server 127.0.0.1:{job.upstream_port} max_fails=0;
            keepalive 1024;
            keepalive_requests 2000000000;
        }}
        server {{
            listen 127.0.0.1:{port} backlog=4096 {protocols};
            ssl_protocols TLSv1.2 TLSv1.3;
            {tls}
            location / {{
                {passing}
                {job.peer_lines.get("nginx", "")}
            }}
        }}""", folder, connections=2 * job.clients)


def haproxy(job: Job, port: int, _: Path) -> tuple[str, list[str]]:
    tls = f"ssl crt {job.pem} alpn h2,http/1.1" if job.pem else ""
    config = f"""
        global
            maxconn {job.clients}
            # Or else it closes idle upstream connections once a quarter of its sockets are such.
            tune.pool-low-fd-ratio 80
            tune.pool-high-fd-ratio 90
            nbthread 1
        listen gateway
            mode http
            bind 127.0.0.1:{port} {tls}
            option abortonclose
            option forwardfor
            http-reuse always
            {job.peer_lines.get("haproxy", "")}
            timeout connect 1s
            timeout client 75s
            timeout server {job.deadline_seconds}s
            server app 127.0.0.1:{job.upstream_port} {"proto h2" if job.grpc else ""}\n"""
    return config, ["haproxy", "-db", "-f"]


def caddy(job: Job, port: int, _: Path) -> tuple[str, list[str]]:
    versions = ["h2c"] if job.grpc else ["1.1"]
    proxy = {
        "handler": "reverse_proxy",
        "upstreams": [{"dial": f"127.0.0.1:{job.upstream_port}"}],
        "transport": {"protocol": "http", "response_header_timeout": f"{job.deadline_seconds}s",
                      "versions": versions, "keep_alive": {"max_idle_conns_per_host": 1024}},
    }
    server: dict[str, object] = {
        "listen": [f"127.0.0.1:{port}"], "routes": [{"handle": [proxy]}],
        "automatic_https": {"disable": True}, "protocols": ["h1", "h2", "h2c"]}
    apps: dict[str, object] = {"http": {"servers": {"gateway": server}}}
    if job.pem:
        server["tls_connection_policies"] = [{}]
        files = [{"certificate": str(job.pem), "key": str(job.pem)}]
        apps["tls"] = {"certificates": {"load_files": files}}
    return json.dumps({"admin": {"disabled": True}, "apps": apps}), ["caddy", "run", "--config"]


def varnish(job: Job, port: int, folder: Path) -> tuple[str, list[str]]:
    config = f"""vcl 4.1;
        backend app {{ .host = "127.0.0.1"; .port = "{job.upstream_port}"; }}"""
    return config, ["varnishd", "-F", "-j", "none", "-T", "none", "-n", f"{folder}/varnish",
                    "-a", f"127.0.0.1:{port}", "-s", "malloc,256m", "-f"]


SETUPS: dict[str, Setup] = {"linkd": linkd, "nginx": nginx, "haproxy": haproxy, "caddy": caddy}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def spawn(command: Sequence[str], port: int, folder: Path) -> Iterator[Running]:
    """Runs a server until the block ends, entering it once the server listens on `port`."""
    output = folder / "output"
    home = {name: str(folder) for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME")}
    environment = {**os.environ, **home, "PATH": os.environ["PATH"] + ":/usr/sbin"}
    with output.open("wb") as sink:
        process = subprocess.Popen(command, stdout=sink, stderr=sink, env=environment)
    try:
        give_up = time.monotonic() + 20
        while not is_listening(port):
            if process.poll() is not None or time.monotonic() > give_up:
                raise SystemExit(f"{' '.join(command)} did not start:\n{output.read_text()}")
            time.sleep(0.01)
        yield Running(port, process)
    finally:
        for child in children_of(process.pid) if process.poll() is None else ():
            os.kill(child, signal.SIGKILL)
        process.kill()
        process.wait()


@contextlib.contextmanager
def start(setup: Setup, job: Job, prefix: Sequence[str] = ()) -> Iterator[Running]:
    """`prefix` goes before the command, as `taskset` does."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        config, command = setup(job, port, folder)
        (folder / "config").write_text(config)
        with spawn([*prefix, *command, str(folder / "config")], port, folder) as running:
            yield running
