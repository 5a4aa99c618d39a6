"""The sources of servers. Each is told by announce() which of them to list."""

import json
import threading

from harness.dns import SERVICE, dns_message, srv
from harness.kubernetes import endpoint_slice, event, page, query

LONGEST_WATCH = 2


class Registry:
    """Holds a query until there is news."""

    def __init__(self, upstream, servers):
        self.changed, self.version = threading.Condition(), 0
        self.announce(servers)
        self.server = upstream(self.serve)

    def announce(self, servers):
        with self.changed:
            self.version += 1
            self.ports = {server.port for server in servers}
            self.changed.notify_all()

    def news_since(self, version):
        with self.changed:
            self.changed.wait_for(lambda: self.version != version, LONGEST_WATCH)
            return self.version, self.ports


class Consul(Registry):
    def serve(self, request):
        version, ports = self.news_since(int(query(request)["index"]))
        instances = [{"Service": {"Address": "127.0.0.1", "Port": port}} for port in ports]
        request.respond(200, json.dumps(instances), {"X-Consul-Index": version})


class Kubernetes(Registry):
    """Each server has a slice of its own. One that is not announced is terminating."""

    def __init__(self, upstream, servers):
        self.all_ports = [server.port for server in servers]
        super().__init__(upstream, servers)

    def slices(self, version, ready):
        return [endpoint_slice(f"app-{port}", port, ("127.0.0.1", {
            "ready": port in ready, "serving": True, "terminating": port not in ready}),
            version=str(version)) for port in self.all_ports]

    def serve(self, request):
        if "watch" not in query(request):
            version, ports = self.news_since(None)
            return request.respond(200, page(*self.slices(version, ports), version=str(version)))
        request.start()
        known = int(query(request)["resourceVersion"])
        while (news := self.news_since(known))[0] != known:
            known = news[0]
            request.write("".join(event("MODIFIED", each) for each in self.slices(*news)))
        return request.end()


class Dns:
    def __init__(self, hosts, servers):
        self.hosts = hosts
        self.announce(servers)

    def announce(self, servers):
        records = [srv(server.port, "localhost", ttl=1) for server in servers]
        self.hosts.answer(SERVICE, dns_message(*records))
