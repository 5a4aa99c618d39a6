"""Each way of getting linkd ends in one that proxies, with its sources gone."""

import os
import shutil
import signal
import subprocess
import tarfile

import pytest

from harness import LINKD, PATIENCE, ROOT, SANITIZED, wait_until
from harness.programs import libraryd, run

pytestmark = pytest.mark.extended

JOBS = f"-j{len(os.sched_getaffinity(0))}"


@pytest.fixture
def assert_proxies(gateway, free_port):
    def check(programs, config_file):
        address = f"127.0.0.1:{free_port()}"
        config = config_file.read_text().replace("listen: 127.0.0.1:8000", "")
        with libraryd(address, program=programs / "libraryd"):
            gw = gateway(config=config.replace("127.0.0.1:8080", address),
                         program=programs / "linkd")
            assert gw.get("/books/1").json()["id"] == 1
    return check


@pytest.fixture
def unpacked(tmp_path):
    run("make", "dist", f"BUILD={tmp_path}/dist", cwd=ROOT)
    [tarball] = (tmp_path / "dist").glob("linkd-*.tar.gz")
    with tarfile.open(tarball) as archive:
        archive.extractall(tmp_path)
    return tmp_path / tarball.name.removesuffix(".tar.gz")


def test_a_clone_installs(tmp_path, assert_proxies):
    run("git", "clone", ROOT.as_uri(), tmp_path / "clone")
    run("make", JOBS, "install", f"PREFIX={tmp_path}/prefix", cwd=tmp_path / "clone")
    shutil.rmtree(tmp_path / "clone")
    assert_proxies(tmp_path / "prefix/bin", tmp_path / "prefix/etc/linkd/linkd.conf")


def test_the_tarball_configures_and_installs(tmp_path, unpacked, assert_proxies):
    run("./configure", f"--prefix={tmp_path}/prefix", f"--sysconfdir={tmp_path}/etc", cwd=unpacked)
    run("make", JOBS, "install", cwd=unpacked)
    shutil.rmtree(unpacked)
    assert_proxies(tmp_path / "prefix/bin", tmp_path / "etc/linkd/linkd.conf")


def test_configure_names_what_is_missing(unpacked):
    result = run("./configure", cwd=unpacked, env={"PKG_CONFIG_LIBDIR": "/none"}, check=False)
    missing = result.stdout.partition("missing libraries:")[2].partition(";")[0].split()
    assert result.returncode != 0
    assert {"cjose", "jansson", "libbrotlienc", "libcurl", "libzstd"} <= set(missing)


def test_the_debian_package(tmp_path, unpacked, assert_proxies):
    run("dpkg-buildpackage", "--build=binary", "--no-sign", cwd=unpacked,
        env={"DEB_BUILD_OPTIONS": "nocheck noautodbgsym"})
    shutil.rmtree(unpacked)
    [package] = tmp_path.glob("linkd_*.deb")
    run("lintian", "--fail-on", "error,warning", package)

    root = tmp_path / "root"
    run("dpkg-deb", "--raw-extract", package, root)
    for path in ["lib/systemd/system/linkd.service", "usr/share/man/man8/linkd.8.gz",
                 "usr/share/man/man5/linkd.conf.5.gz",
                 "usr/share/bash-completion/completions/linkd"]:
        assert (root / path).is_file(), path
    assert "/etc/linkd/linkd.conf" in (root / "DEBIAN/conffiles").read_text().split()
    removal = (root / "DEBIAN/prerm").read_text()
    assert removal.index("stop 'linkd.socket'") < removal.index("stop 'linkd.service'")
    version = run("dpkg-deb", "--field", package, "Version").stdout.strip()
    assert f"linkd {version}" in run(root / "usr/bin/linkd", "-V").stdout
    assert_proxies(root / "usr/bin", root / "etc/linkd/linkd.conf")


def test_scripts_run_serves_until_ctrl_c(tmp_path):
    """Its ports are fixed, so it gets a network of its own."""
    isolate = ["unshare", "--net", "--map-root-user"]
    if SANITIZED or run(*isolate, "true", check=False).returncode != 0:
        pytest.skip("needs the ordinary build, and a network namespace")
    output = tmp_path / "output"
    with output.open("w") as out:
        script = subprocess.Popen(
            [*isolate, "sh", "-c", "ip link set lo up && exec scripts/run"], cwd=ROOT, stdout=out,
            stderr=out, env=os.environ | {"BUILD": str(LINKD.parent)}, start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        wait_until(lambda: "Ctrl-C" in output.read_text(), output.read_text)
        children = run("pgrep", "--parent", str(script.pid), "^(linkd|libraryd)$").stdout.split()
        book = run("nsenter", f"--target={script.pid}", "--user", "--net", "--preserve-credentials",
                   "curl", "--noproxy", "*", "-fsS", "http://127.0.0.1:8000/books/1")
        assert '"id": 1' in book.stdout
    finally:
        os.killpg(script.pid, signal.SIGINT)
    assert script.wait(PATIENCE) == 0
    assert len(children) == 2 and not any(os.path.exists(f"/proc/{pid}") for pid in children)
