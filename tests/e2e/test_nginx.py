"""The site in docs/migrating.md, as nginx and as linkd serve it."""

import base64
import collections
import contextlib
import hashlib
import re
import shutil
import socket
import subprocess

import pytest
from harness import PATIENCE, ROOT, wait_until

SHOP, API, OFFICE = "www.example.com", "api.example.com", "office.example.com"
SERVERS = {"stable1": 8081, "stable2": 8082, "canary": 8083, "api": 8084, "office": 8085}
MAINTENANCE = "<h1>Back soon</h1>\n"
STAFF, CONTRACTOR = "127.10.0.1", "127.10.9.1"
PAGE = {"Origin": f"https://{SHOP}"}

# One process, which stays the test's user and keeps its files in the test's folder.
NGINX_MAIN = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; types { text/html html; }
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    include site.conf;
}
"""


def login(password):
    return {"Authorization": "Basic " + base64.b64encode(f"alice:{password}".encode()).decode()}


def site_file(language, servers, plain, tls):
    page = (ROOT / "docs/migrating.md").read_text()
    [text] = re.findall(rf"^```{language}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    local = {"listen 80": f"listen {plain}", '":80"': f'"{plain}"',
             "listen 443": f"listen {tls}", '":443"': f'"{tls}"',
             "10.0.0.0/8": "127.10.0.0/16", "10.9.0.0/16": "127.10.9.0/24",
             **{f"127.0.0.1:{SERVERS[name]}": address for name, address in servers.items()}}
    return re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], text)


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0


@contextlib.contextmanager
def nginx(folder, site, address):
    (folder / "nginx.conf").write_text(NGINX_MAIN)
    (folder / "site.conf").write_text(site)
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"],
                          cwd=folder) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(address), "nginx")
            assert process.poll() is None
            yield
        finally:
            process.terminate()
            process.wait(PATIENCE)


class Proxy:
    def __init__(self, gw, plain, tls):
        self.gw, self.plain, self.tls = gw, plain, tls

    def ask(self, url, method="GET", headers=None, source="127.0.0.1"):
        scheme, host, target = re.fullmatch(r"(https?)://([^/]+)(.*)", url).groups()
        place = ("tls", self.tls) if scheme == "https" else ("http1", self.plain)
        with self.gw.connect(*place, server_name=host, source=source) as client:
            return client.request(method, target, {"Host": host, **(headers or {})})


@pytest.fixture
def proxies(gateway, upstream, certificates, free_port, tmp_path):
    """Gives a function that starts both, in front of servers that are up or down."""
    def telling(name):
        def handler(request):
            headers = "Host", "X-Forwarded-For", "X-Forwarded-Proto", "Authorization"
            seen = [request.method, request.target, *(request.headers.get(h, "-") for h in headers)]
            request.respond(200, " ".join(seen), {"X-Server": name})
        return handler

    def start(are_up=True):
        servers = {name: upstream(telling(name)).url.removeprefix("http://") if are_up
                   else f"127.0.0.1:{free_port()}" for name in SERVERS}
        leaf = certificates.issue(SHOP, API, OFFICE)
        files = {"site.pem": leaf.cert.read_text(), "site.key": leaf.key.read_text(),
                 "maintenance.html": MAINTENANCE, "htpasswd": "alice:{SHA}%s\n" % (
                     base64.b64encode(hashlib.sha1(b"secret").digest()).decode())}
        for name, text in files.items():
            (tmp_path / name).write_text(text)

        theirs, ours = ([f"127.0.0.1:{free_port()}" for _ in range(2)] for _ in range(2))
        stack.enter_context(nginx(tmp_path, site_file("nginx", servers, *theirs), theirs[1]))
        (tmp_path / "site.yaml").write_text(site_file("yaml", servers, *ours))
        gw = gateway(args=["-c", tmp_path / "site.yaml"], address=ours[0])
        return Proxy(gw, *theirs), Proxy(gw, *ours)

    with contextlib.ExitStack() as stack:
        yield start


def outcome(response):
    """All that a client acts on. Each proxy words its own errors, and hashes in its own way."""
    server = response.headers.get("X-Server")
    return {
        "status": response.status,
        "server": "shop" if server in ("stable1", "stable2", "canary") else server,
        "upstream saw": server and response.text,
        "realm": response.headers.get("WWW-Authenticate", "").partition(",")[0],
        "varies by origin": "Origin" in response.headers.all("Vary"),
        **{name: response.headers.all(name) for name in (
            "Location", "Strict-Transport-Security", "X-Content-Type-Options",
            "Access-Control-Allow-Origin", "Access-Control-Allow-Methods")},
    }


REQUESTS = [
    (308, f"http://{SHOP}/books/a%20b?x=1", {}),
    (308, f"http://{OFFICE}/", {"method": "POST"}),
    (200, f"https://{SHOP}/", {}),
    (200, f"https://{SHOP}/books/a%2Fb?x=1&y", {"headers": {"X-Forwarded-For": "192.0.2.1"}}),
    (200, f"https://{SHOP}/search?q=x.php", {"headers": {"Authorization": "Bearer x"}}),
    (302, f"https://{SHOP}/help?from=menu", {}),
    (403, f"https://{SHOP}/wp-login.php", {}),
    (403, f"https://{SHOP}//a/./b.%70hp?x", {}),
    *[(200, f"https://{SHOP}/login", {"method": "POST"})] * 5,
    (429, f"https://{SHOP}/login", {"method": "POST"}),
    (429, f"https://{SHOP}//%6cogin", {"method": "POST"}),
    (200, f"https://{SHOP}/login", {"method": "POST", "source": STAFF}),
    (200, f"https://{API}/books/7?fields=title", {"headers": PAGE}),
    (200, f"https://{API}/books/7/cover", {"headers": {"Origin": "https://other.example"}}),
    (200, f"https://{API}/authors", {"method": "DELETE"}),
    (204, f"https://{API}/books/7",
     {"method": "OPTIONS", "headers": PAGE | {"Access-Control-Request-Method": "PUT"}}),
    (403, f"https://{OFFICE}/", {"headers": login("secret")}),
    (403, f"https://{OFFICE}/", {"headers": login("secret") | {"X-Forwarded-For": STAFF}}),
    (403, f"https://{OFFICE}/", {"headers": login("secret"), "source": CONTRACTOR}),
    (401, f"https://{OFFICE}/", {"source": STAFF}),
    (401, f"https://{OFFICE}/", {"headers": login("wrong"), "source": STAFF}),
    (200, f"https://{OFFICE}/orders", {"headers": login("secret"), "source": STAFF}),
]


def test_the_same_requests_have_the_same_outcomes(proxies):
    theirs, ours = proxies()
    for status, url, options in REQUESTS:
        expected = outcome(theirs.ask(url, **options))
        assert outcome(ours.ask(url, **options)) == expected, (url, options)
        assert expected["status"] == status, (url, options)
        assert expected["Strict-Transport-Security"] == ["max-age=31536000"]


def test_both_keep_each_client_on_one_server_and_a_twentieth_on_the_canary(proxies):
    clients = [f"127.20.{number // 200}.{number % 200 + 1}" for number in range(300)]
    for proxy in proxies():
        def server_of(client, path):
            return proxy.ask(f"https://{SHOP}{path}", source=client).headers["X-Server"]

        homes = {client: server_of(client, "/") for client in clients}
        shares = collections.Counter(homes.values())
        assert 4 <= shares["canary"] <= 26, shares  # 15, within three standard deviations
        assert min(shares["stable1"], shares["stable2"]) >= 75, shares
        for client in clients[:20] + [each for each in clients if homes[each] == "canary"]:
            assert server_of(client, "/login") == homes[client]


def test_both_show_the_maintenance_page_while_the_shop_is_down(proxies):
    theirs, ours = (proxy.ask(f"https://{SHOP}/books") for proxy in proxies(are_up=False))
    assert outcome(ours) == outcome(theirs)
    for response in theirs, ours:
        assert (response.status, response.text) == (503, MAINTENANCE)
        assert response.headers["Content-Type"].startswith("text/html")
