"""linkd.service, linkd.socket and the logrotate rule."""

import re
import signal

import pytest

from harness import LINKD, ROOT, SANITIZED, one_route, wait_until
from harness.programs import run

SERVICE = ROOT / "conf/linkd.service"


def unit_values(key):
    return re.findall(rf"^{key}=(.*)", SERVICE.read_text(), re.MULTILINE)


def expand_calls(names):
    calls = set()
    for name in names:
        if name.startswith("@"):
            lines = run("systemd-analyze", "syscall-filter", name).stdout.splitlines()
            calls |= expand_calls(line.strip() for line in lines if re.match(r"\s+[@\w]", line))
        else:
            calls.add(name)
    return calls


def allowed_calls():
    calls = expand_calls(["@default"])
    for value in unit_values("SystemCallFilter"):
        listed = expand_calls(value.lstrip("~").split())
        calls = calls - listed if value.startswith("~") else calls | listed
    return calls


def test_the_units_verify(tmp_path):
    service = tmp_path / "linkd.service"
    service.write_text(SERVICE.read_text().replace("/usr/bin/linkd", str(LINKD)))
    socket = tmp_path / "linkd.socket"
    socket.write_text((ROOT / "conf/linkd.socket").read_text())
    # An unknown key is only a warning, and other units of the machine may have their own.
    assert "linkd" not in run("systemd-analyze", "verify", "--man=no", service, socket).stdout


def test_the_exposure_is_at_most_2():
    report = run("systemd-analyze", "security", "--offline=true", SERVICE).stdout
    assert float(re.search(r"exposure level for linkd.service: ([\d.]+)", report)[1]) <= 2.0


def test_linkd_does_nothing_that_the_unit_forbids(gateway, upstream, certificates, tmp_path):
    if SANITIZED:
        pytest.skip("a sanitizer makes system calls of its own")
    app = upstream(lambda request: request.respond(200, "x" * 5000, {"Content-Type": "text/plain"}),
                   tls=certificates.issue())
    config = one_route(
        f"https://localhost:{app.port}", route={"compress": True},
        upstream={"ca_file": certificates.ca, "health_check": {"path": "/health"}},
        admin_listen=f"unix:{tmp_path}/admin", access_log=tmp_path / "access.log", watch=True)
    trace = tmp_path / "trace"
    gw = gateway(config=config, protocol="http2", env={"WATCHDOG_USEC": "100000"},
                 wrapper=["strace", "--daemonize", "--follow-forks", "--output", trace])

    assert gw.get("/", {"Accept-Encoding": "gzip"}).headers["Content-Encoding"] == "gzip"
    gw.signal(signal.SIGUSR1)
    gw.reload(config | {"pools": {"app": {"threads": 8}}})
    assert gw.connect("http1").request("PUT", "/", body=bytes(200_000)).status == 200
    assert gw.metrics() and gw.stats()
    gw.wait_for_notice("WATCHDOG=1")
    gw.stop()
    wait_until(lambda: re.search(rf"^{gw.pid} +\+\+\+ exited", trace.read_text(), re.MULTILINE))

    log = trace.read_text()
    made = set(re.findall(r"^\d+ +(\w+)\(", log, re.MULTILINE))
    assert {"connect", "listen"} <= made <= allowed_calls()
    families = set(re.findall(r"socket(?:pair)?\((AF_\w+)", log))
    assert {"AF_INET"} <= families <= set(unit_values("RestrictAddressFamilies")[0].split())
    assert "PROT_WRITE|PROT_EXEC" not in log


def test_logrotate_moves_the_access_log(gateway, upstream, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir(mode=0o750)
    gw = gateway(upstream(), access_log=logs / "access.log")
    gw.get("/before")
    gw.access_log(1, logs / "access.log")

    systemctl = tmp_path / "systemctl"
    systemctl.write_text(
        f'#!/bin/sh\nfor word; do case $word in --signal=*) kill -s "${{word#*=}}" {gw.pid};; esac;'
        " done\n")
    systemctl.chmod(0o755)
    rule = tmp_path / "rule"
    rule.write_text((ROOT / "conf/linkd.logrotate").read_text()
                    .replace("/var/log/linkd", str(logs)).replace("systemctl", str(systemctl)))
    rule.chmod(0o644)
    run("logrotate", "--force", "--state", tmp_path / "state", rule)

    wait_until((logs / "access.log").exists)
    gw.get("/after")
    assert [entry["path"] for entry in gw.access_log(1, logs / "access.log")] == ["/after"]
    assert [entry["path"] for entry in gw.access_log(1, logs / "access.log.1")] == ["/before"]
