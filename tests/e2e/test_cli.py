"""The command line, exit codes and start-up."""

import os
import re
import resource
import signal
import socket
import subprocess

import pytest
import yaml

from harness import LINKD, PATIENCE, ROOT, one_route, wait_until

APP = "http://127.0.0.1:8080"


@pytest.mark.parametrize("flag", ["-V", "--version"])
def test_version_names_every_library(linkd, flag):
    result = linkd(flag)
    assert result.returncode == 0
    for name in "linkd libevent llhttp libcurl nghttp2 OpenSSL jansson libyaml PCRE2 zlib".split():
        assert re.search(rf"^{name}\W\d+\.\d+", result.stdout, re.MULTILINE), name


def test_every_flag_in_the_help_is_in_the_manual(linkd):
    result = linkd("-h")
    assert (result.returncode, result.stdout) == (0, linkd("--help").stdout)
    flags = re.findall(r"^ +(?:-\w, )?--([\w-]+)", result.stdout, re.MULTILINE)
    assert {"config", "test", "upstream"} <= set(flags)
    for page, spelling in (("man/linkd.8", "Fl -"), ("docs/running.md", "--")):
        text = (ROOT / page).read_text()
        assert [flag for flag in flags if spelling + flag not in text] == []


@pytest.mark.parametrize("args, cause", [
    ([], "-c FILE"),
    (["-t"], "-c FILE"),
    (["-x"], "unknown option -x"),
    (["--bogus"], "unknown option --bogus"),
    (["-c"], "-c needs its FILE"),
    (["-c", ""], "needs its FILE"),
    (["--test=yes"], "takes no value"),
    (["linkd.conf"], "goes after -c"),
    (["-c", "a", "--config", "b"], "twice"),
    (["-c", "a", "--listen", ":80"], "cannot go with -c"),
    (["--listen", ":80"], "--upstream"),
    (["--upstream", "ftp://127.0.0.1"], "ftp"),
    (["--upstream", APP, "--deadline", "5"], "deadline"),
    (["--upstream", APP, "--listen", "nowhere"], "nowhere"),
])
def test_bad_usage_exits_64(linkd, args, cause):
    result = linkd(*args)
    assert (result.returncode, result.stdout) == (64, "")
    assert cause in result.stderr


@pytest.mark.parametrize("mode", [[], ["-t"], ["--print-config"]])
def test_a_check_finds_what_a_start_would(linkd, certificates, tmp_path, mode):
    mismatched = {"cert": certificates.issue("a.test").cert, "key": tmp_path / "absent.key"}
    for config, cause in [
        (one_route(APP, route={"dedline": "1s"}), "deadline"),
        (one_route(APP, listen={"address": "127.0.0.1:8443", "tls": mismatched}), "absent.key"),
        (one_route(APP, route={"auth": {"api_keys": {"file": "absent.keys"}}}), "absent.keys"),
        (one_route("https://127.0.0.1:8443", upstream={"ca_file": "absent.pem"}), "absent.pem"),
    ]:
        result = linkd(*mode, config=config)
        assert (result.returncode, result.stdout) == (78, "")
        assert re.match(r"\S+linkd\.conf:\d+:", result.stderr) and cause in result.stderr


def test_a_missing_file_is_named(linkd, tmp_path):
    result = linkd("--config", tmp_path / "absent.conf")
    assert result.returncode == 78 and "absent.conf" in result.stderr


def test_a_check_opens_nothing(gateway, upstream, linkd):
    gw = gateway(upstream(), access_log="access.log")
    (gw.folder / "access.log").unlink()
    result = linkd("-c", gw.config_path, "--test")
    assert result.returncode == 0 and "is valid" in result.stdout
    assert not (gw.folder / "access.log").exists()


def test_flags_print_as_a_file(linkd):
    printed = linkd("--upstream", APP, "--deadline", "1500ms", "-T").stdout
    assert yaml.safe_load(printed)["routes"][0]["path"] == "/*"
    assert linkd("-T", config=printed).stdout == printed


def test_output_that_is_cut_short_fails():
    with open("/dev/full", "w") as full:
        result = subprocess.run([LINKD, "--upstream", APP, "-T"], stdout=full, text=True,
                                stderr=subprocess.PIPE, timeout=PATIENCE)
    assert result.returncode == 1 and "standard output" in result.stderr


def test_it_runs_with_no_file(gateway, upstream, free_port):
    app, address = upstream(), f"127.0.0.1:{free_port()}"
    gw = gateway(args=["--upstream", app.url, "--listen", address, "--deadline", "30s"],
                 address=address)
    assert gw.get("/any/thing").text == "ok"
    assert 10000 < int(app.requests[0].headers["X-Request-Timeout-Ms"]) <= 30000

    gw.reload()
    gw.wait_for_stderr("without a file")
    assert gw.get().status == 200


def test_a_port_in_use_exits_1(gateway, upstream, linkd, tmp_path):
    gw = gateway(upstream())
    first = tmp_path / "first.sock"
    result = linkd(config=one_route(APP, listen=[f"unix:{first}", gw.address]))
    assert result.returncode == 1 and gw.address in result.stderr
    assert not first.exists()
    assert gw.get().status == 200


def test_a_privileged_port_says_what_it_needs(gateway, upstream):
    unshare = ["unshare", "--user", "--net"]
    if subprocess.run([*unshare, "true"]).returncode != 0:
        pytest.skip("this system gives no network namespace")
    gw = gateway(upstream(), listen="0.0.0.0:80", wrapper=unshare, wait=False)
    gw.wait_exit(1)
    assert "needs root, or CAP_NET_BIND_SERVICE" in gw.stderr()


def test_a_log_that_cannot_be_opened_exits_1(linkd, free_port):
    result = linkd(config=one_route(APP, listen=f"127.0.0.1:{free_port()}", access_log="no/log"))
    assert result.returncode == 1 and "no/log" in result.stderr


def test_several_loops_serve_and_have_names(gateway, upstream):
    gw = gateway(upstream(), loops=3)
    clients = [gw.connect() for _ in range(12)]
    assert {client.get().status for client in clients} == {200}
    assert gw.stats()["completed"] + gw.stats()["active"] >= 12

    names = gw.thread_names()
    assert {"loop-1", "loop-2", "loop-3"} <= names


def test_it_raises_its_descriptor_limit(gateway, upstream):
    gw = gateway(upstream(),
                 preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 4096)))
    assert resource.prlimit(gw.pid, resource.RLIMIT_NOFILE) == (4096, 4096)
    assert gw.metrics()["process_max_fds"] == 4096


def test_it_mends_what_a_careless_parent_leaves(gateway, upstream):
    def careless():
        os.close(0)
        os.close(1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])

    gw = gateway(upstream(), preexec_fn=careless)
    assert os.readlink(f"/proc/{gw.pid}/fd/1") == "/dev/null"
    gw.reload()
    assert gw.get().status == 200


def test_a_signal_before_it_listens_is_obeyed_afterwards(gateway, upstream, free_port, tmp_path):
    """A FIFO holds linkd in the reading of its configuration."""
    fifo = tmp_path / "slow.conf"
    os.mkfifo(fifo)
    gw = gateway(args=["-c", fifo], wait=False)
    with open(fifo, "w") as pipe:
        gw.signal(signal.SIGTERM)
        yaml.safe_dump(one_route(upstream(), listen=f"127.0.0.1:{free_port()}"), pipe)
    gw.wait_exit(0)


def test_process_figures_are_the_kernels(gateway, upstream):
    gw = gateway(upstream())
    before = gw.metrics()
    crowd = [socket.create_connection(("127.0.0.1", gw.port)) for _ in range(50)]
    wait_until(lambda: gw.metrics()["process_open_fds"] >= before["process_open_fds"] + 50)
    for sock in crowd:
        sock.close()

    resident = gw.memory_mib("VmRSS") * 2**20
    assert resident / 2 < gw.metrics()["process_resident_memory_bytes"] < resident * 2
    assert before["process_cpu_seconds_total"] > 0
