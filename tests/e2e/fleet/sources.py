"""The real sources of servers, each at its usual address. For a network namespace only.

Each has `config` and `launch` for linkd, start() and stop(), and announce(serving, leaving)."""

import contextlib
import http.client
import json
import ssl
import subprocess
from pathlib import Path

import yaml

from harness import PATIENCE, ROOT, one_route, wait_until
from harness.programs import run


class Source:
    launch = {}

    def __init__(self, folder, certificates):
        self.folder, self.certificates = folder, certificates
        self.processes = []

    def spawn(self, *command):
        with open(self.folder / f"{command[0]}.log", "a") as log:
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.processes.append(process)

    def stop(self):
        process = self.processes.pop()
        process.kill()
        process.wait()

    def close(self):
        while self.processes:
            self.stop()


def exchange(connection, method, path, document=None, headers={}):
    """None if nothing listens."""
    with contextlib.closing(connection), contextlib.suppress(OSError):
        connection.request(method, path, document and json.dumps(document), headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


class Kubernetes(Source):
    """The project's manifests are applied, and linkd has their ConfigMap and their account."""

    launch = {"env": {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "6443"}}
    SLICES = "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices"

    def ask(self, method, path, document=None, token="admin", kind="application/json"):
        tls = ssl.create_default_context(cafile=self.certificates.ca)
        return exchange(http.client.HTTPSConnection("127.0.0.1", 6443, context=tls), method, path,
                        document, {"Authorization": f"Bearer {token}", "Content-Type": kind})

    def apply(self, document):
        """As `kubectl apply --server-side` does. A warning, as of pod security, fails."""
        version, name = document["apiVersion"], document["metadata"]["name"]
        scope = "" if document["kind"] == "Namespace" else "/namespaces/shop"
        group = "apis" if "/" in version else "api"
        path = f"/{group}/{version}{scope}/{document['kind'].lower()}s"
        response = self.ask("PATCH", f"{path}/{name}?fieldManager=test&fieldValidation=Strict",
                            document, kind="application/apply-patch+yaml")
        assert response.status in (200, 201), response.body
        assert response.getheader("Warning") is None

    def start(self):
        is_first = not self.processes
        if is_first:
            self.serving = self.certificates.issue("127.0.0.1")
            (self.folder / "tokens").write_text("admin,admin,1,system:masters\n")
            run("openssl", "genrsa", "-out", self.folder / "accounts.key", "2048")
            self.spawn("etcd", "--listen-client-urls", "http://127.0.0.1:2379",
                       "--advertise-client-urls", "http://127.0.0.1:2379")
        self.spawn("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
                   "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
                   "--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.200.0.0/24",
                   f"--tls-cert-file={self.serving.cert}",
                   f"--tls-private-key-file={self.serving.key}",
                   "--token-auth-file=tokens", "--authorization-mode=RBAC",
                   "--service-account-key-file=accounts.key",
                   "--service-account-signing-key-file=accounts.key",
                   "--service-account-issuer=https://localhost")
        wait_until(lambda: getattr(self.ask("GET", "/readyz"), "status", 0) == 200,
                   "kube-apiserver", timeout=6 * PATIENCE)
        if is_first:
            self.deploy()
        self.renew_token()

    def deploy(self):
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {
            "name": "shop", "labels": {"pod-security.kubernetes.io/warn": "restricted"}}})
        for manifest in (ROOT / "conf/kubernetes").iterdir():
            for document in yaml.safe_load_all(manifest.read_text()):
                self.apply(document)
        stored = json.loads(self.ask("GET", "/api/v1/namespaces/shop/configmaps/linkd").body)
        self.config = stored["data"]["linkd.conf"].replace("shutdown_delay: 5s", "")

        run("mount", "-t", "tmpfs", "none", "/var/run")
        self.account = Path("/var/run/secrets/kubernetes.io/serviceaccount")
        self.account.mkdir(parents=True)
        (self.account / "ca.crt").write_text(Path(self.certificates.ca).read_text())

    def renew_token(self):
        """The account is made anew, so its earlier tokens are void."""
        path = "/api/v1/namespaces/shop/serviceaccounts/linkd"
        assert self.ask("DELETE", path).status == 200
        self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "linkd"}})
        token = json.loads(self.ask("POST", f"{path}/token", {"spec": {}}).body)["status"]["token"]
        (self.account / "token").write_text(token)
        wait_until(lambda: self.ask("GET", self.SLICES, token=token).status == 200)
        for other in ["/api/v1/namespaces/shop/pods", "/api/v1/namespaces/shop/secrets",
                      self.SLICES.replace("shop", "default")]:
            assert self.ask("GET", other, token=token).status == 403

    def put_slice(self, name, endpoints, service="web"):
        self.apply({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
            "ports": [{"name": "http", "port": 8080}], "endpoints": endpoints})

    def announce(self, serving, leaving):
        terminating = {"ready": False, "serving": True, "terminating": True}
        self.put_slice("other", [{"addresses": ["198.18.9.9"]}], service="other")
        self.put_slice("web", [{"addresses": [ip], "conditions": {"ready": True}} for ip in serving]
                       + [{"addresses": [ip], "conditions": terminating} for ip in leaving])


class Consul(Source):
    """It forgets everything when it stops."""

    config = one_route("consul://web")

    def ask(self, method, path, document=None):
        return exchange(http.client.HTTPConnection("127.0.0.1", 8500), method, path, document)

    def start(self):
        self.spawn("consul", "agent", "-dev", "-bind=127.0.0.1", "-hcl=disable_update_check = true")
        wait_until(lambda: getattr(self.ask("PUT", "/v1/kv/ready", "yes"), "status", 0) == 200,
                   "Consul", timeout=3 * PATIENCE)

    def announce(self, serving, leaving):
        for ip in serving + leaving:
            check = {"TTL": "1h", "Status": "passing" if ip in serving else "critical"}
            assert self.ask("PUT", "/v1/agent/service/register", {
                "ID": ip, "Name": "web", "Address": ip, "Port": 8080, "Check": check}).status == 200
        for ip in leaving:
            assert self.ask("PUT", f"/v1/agent/check/fail/service:{ip}").status == 200


class Dnsmasq(Source):
    """It reads SRV records only when it starts."""

    config = one_route("srv://_http._tcp.web.test")

    def start(self):
        (self.folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        if not hasattr(self, "records"):
            run("mount", "--bind", self.folder / "resolv.conf", "/etc/resolv.conf")
            self.records = []
        self.spawn("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
                   "--local=/test/", "--local-ttl=0", *self.records)

    def announce(self, serving, leaving):
        self.records = []
        for ip in serving:
            name = f"node-{ip.replace('.', '-')}.test"
            self.records += [f"--srv-host=_http._tcp.web.test,{name},8080,1,10",
                             f"--host-record={name},{ip}"]
        self.stop()
        self.start()
