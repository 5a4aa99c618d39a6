"""linkd among the real Kubernetes, Consul and dnsmasq. Each scenario of fleet/scenarios.py runs in
namespaces of its own, where the usual ports, resolv.conf and a pod's files are the test's."""

import shutil
import sys

import pytest

from harness import LINKD, ROOT, SANITIZED
from harness.programs import run

pytestmark = pytest.mark.extended


@pytest.mark.parametrize("scenario, program", [
    ("test_no_request_fails[Kubernetes]", "kube-apiserver"),
    ("test_no_request_fails[Consul]", "consul"),
    ("test_no_request_fails[Dnsmasq]", "dnsmasq"),
    ("test_thousands_of_pods_that_keep_changing_stall_no_loop", "kube-apiserver"),
])
def test_among_real_peers(scenario, program, tmp_path):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    if SANITIZED and "stall" in scenario:
        pytest.skip("a sanitizer is slow enough to be a stall")
    apart = ["unshare", "--map-root-user", "--net", "--mount"]
    if run(*apart, "true", check=False).returncode:
        pytest.skip("this user may not make namespaces")
    print(run(*apart, sys.executable, "-m", "pytest", "-qs", "-c", ROOT / "tests/pytest.ini",
              "--basetemp", tmp_path / "apart", f"{ROOT}/tests/e2e/fleet/scenarios.py::{scenario}",
              env={"LINKD": str(LINKD)}).stdout)
