"""A throwaway certificate authority."""

import ipaddress
import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple


class Certificate(NamedTuple):
    cert: Path
    key: Path

    @property
    def config(self):
        """The value of a listener's `tls` key."""
        return {"cert": str(self.cert), "key": str(self.key)}

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


def alternative_name(name):
    try:
        return f"IP:{ipaddress.ip_address(name)}"
    except ValueError:
        return f"DNS:{name}"


class Authority:
    def __init__(self, folder):
        self.folder = folder
        self.issued = {}
        self.ca, self.ca_key = self._make("ca", "-subj", "/CN=linkd test authority", "-days", "90")

    def issue(self, *names, days=30):
        """A certificate for these names (default: loopback's), made once for the same arguments."""
        names = names or ("localhost", "127.0.0.1", "::1")
        if (names, days) not in self.issued:
            self.issued[names, days] = self._make(
                f"leaf-{len(self.issued)}", "-subj", f"/CN={names[0]}", "-days", str(days),
                "-CA", self.ca, "-CAkey", self.ca_key,
                "-addext", "basicConstraints=CA:FALSE",
                "-addext", "subjectAltName=" + ",".join(map(alternative_name, names)))
        return self.issued[names, days]

    def client_context(self, *alpn):
        context = ssl.create_default_context(cafile=self.ca)
        # A close without close_notify must show, or a cut body could pass for a whole one.
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        if alpn:
            context.set_alpn_protocols(alpn)
        return context

    def _make(self, stem, *options):
        made = Certificate(self.folder / f"{stem}.pem", self.folder / f"{stem}.key")
        subprocess.run(
            ["openssl", "req", "-x509", "-nodes", "-newkey", "ec",
             "-pkeyopt", "ec_paramgen_curve:P-256", "-out", made.cert, "-keyout", made.key,
             *options], check=True, capture_output=True)
        return made
