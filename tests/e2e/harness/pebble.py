"""Pebble, a small ACME authority for tests, and a resolver that gives it 127.0.0.1 for any name."""

import json
import os
import re
import socket
import ssl
import subprocess
import urllib.request

from .waiting import PATIENCE, wait_until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Pebble:
    """It looks for challenges at `http` and `https`. `settings` is linkd's `acme`."""

    def __init__(self, folder, certificates, free_port):
        self.folder, self.certificates, self.processes = folder, certificates, []
        self.ports = {name: free_port() for name in ("acme", "admin", "dns", "dns_admin")}
        self.http, self.https = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.storage = folder / "state"
        self.settings = {"directory": f"https://127.0.0.1:{self.ports['acme']}/dir",
                         "ca_file": certificates.ca, "storage": self.storage}

    def start(self, bad_nonces=20, **options):
        """`bad_nonces` is the percentage of good ones that it refuses."""
        at = {name: f"127.0.0.1:{port}" for name, port in self.ports.items()}
        own = self.certificates.issue()
        (self.folder / "pebble.json").write_text(json.dumps({"pebble": {
            "listenAddress": at["acme"], "managementListenAddress": at["admin"],
            "certificate": str(own.cert), "privateKey": str(own.key),
            "httpPort": int(self.http.split(":")[1]), "tlsPort": int(self.https.split(":")[1]),
            **options}}))
        self._run("pebble-challtestsrv", "-dns01", at["dns"], "-management", at["dns_admin"],
                  "-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv4=127.0.0.1", "-defaultIPv6=")
        self._run("pebble", "-config", self.folder / "pebble.json", "-dnsserver", at["dns"],
                  PEBBLE_VA_NOSLEEP="1", PEBBLE_WFE_NONCEREJECT=str(bad_nonces))
        wait_until(lambda: all(map(is_listening, self.ports.values())), self.log, 3 * PATIENCE)

        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=self.certificates.client_context()))
        with opener.open(f"https://{at['admin']}/roots/0", timeout=PATIENCE) as root:
            self.trust = ssl.create_default_context(cadata=root.read().decode())
        return self

    def stop(self):
        while self.processes:
            process = self.processes.pop()
            process.kill()
            process.wait()

    def log(self):
        return (self.folder / "pebble.log").read_text()

    def orders(self):
        return len(re.findall(r"Added order", self.log()))

    def issued(self):
        return len(re.findall(r"Issued certificate serial", self.log()))

    def _run(self, *command, **env):
        with open(self.folder / "pebble.log", "ab") as log:
            self.processes.append(
                subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | env))
