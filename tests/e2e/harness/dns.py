"""What fake_dns.c answers, once it is preloaded."""

import socket
import struct

SERVICE = "_http._tcp.app.test"


class Hosts:
    def __init__(self, folder, env):
        self.folder = folder / "hosts"
        self.folder.mkdir()
        self.launch = {"env": env, "wrapper": ["env", "--chdir", folder]}

    def set(self, name, *addresses):
        (self.folder / "draft").write_text("\n".join(addresses))
        (self.folder / "draft").replace(self.folder / name)

    def answer(self, name, message):
        (self.folder / "draft").write_bytes(message)
        (self.folder / "draft").replace(self.folder / f"{name}.srv")

    def lookups(self, name):
        count = self.folder / f"{name}.count"
        return count.stat().st_size if count.exists() else 0


def labels(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".") if label) \
        + b"\0"


def record(name, kind, data, ttl):
    return labels(name) + struct.pack("!HHIH", kind, 1, ttl, len(data)) + data


def srv(port, target="node.test", priority=0, weight=0, ttl=0):
    return record(SERVICE, 33, struct.pack("!HHH", priority, weight, port) + labels(target), ttl)


def dns_message(*answers, glue=None):
    extra = [record(name, 1, socket.inet_aton(ip), 0) for name, ip in (glue or {}).items()]
    head = struct.pack("!6H", 1, 0x8180, 0, len(answers), 0, len(extra))
    return b"".join([head, *answers, *extra])
