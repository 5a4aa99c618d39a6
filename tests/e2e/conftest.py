"""The fixtures that harness/__init__.py describes."""

import contextlib
import itertools
import resource
import socket

import pytest

pytest.register_assert_rewrite("harness", "soak")

from harness import Authority, Gateway, Upstream, one_route, run_linkd  # noqa: E402
from harness.backends import BACKENDS, PAIRS  # noqa: E402
from harness.browser import start_chromium  # noqa: E402
from harness.gateway import config_text  # noqa: E402
from harness.upgrades import upgrading  # noqa: E402

LAUNCH_OPTIONS = ("args", "address", "env", "wrapper", "program", "wait", "stdout", "preexec_fn")


def pytest_configure():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


def pytest_generate_tests(metafunc):
    """Gives values to `protocol` and `backend`, unless the test has its own for one of them."""
    own = {name.strip() for mark in metafunc.definition.iter_markers("parametrize")
           for name in mark.args[0].split(",")}
    wanted = set(metafunc.fixturenames) - own
    backends = [name for name, backend in BACKENDS.items() if "protocol" not in backend.keys or
                not metafunc.definition.get_closest_marker("http1_upstream")]
    if {"protocol", "backend", "gateway"} <= wanted:
        metafunc.parametrize("protocol, backend", [pair for pair in PAIRS if pair[1] in backends],
                             indirect=["backend"])
    elif {"backend", "gateway"} <= wanted:
        metafunc.parametrize("backend", backends, indirect=True)
    elif "protocol" in wanted:
        metafunc.parametrize("protocol", ["http1", "tls", "http2"])


@pytest.fixture
def backend(request):
    return BACKENDS[getattr(request, "param", "native")]


@pytest.fixture
def free_port():
    """A port stays bound, so the kernel gives it to nobody else. As it is not listening, a server
    that asks for it with SO_REUSEADDR can still have it. It is held on every address, since a
    client that is bound to another of them would keep a wildcard listener off it."""
    with contextlib.ExitStack() as held:
        def reserve(host="127.0.0.1"):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            sock = held.enter_context(socket.socket(family))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind(("", 0))
            return sock.getsockname()[1]
        yield reserve


@pytest.fixture
def upstreams_started():
    started = []
    yield started
    for app in started:
        app.stop()
    for app in started:
        if app.errors:
            raise app.errors[0]


@pytest.fixture
def upstream(upstreams_started, free_port):
    def start(*args, **options):
        # A reserved port keeps refusing after stop(), where another test might have taken it.
        options.setdefault("port", free_port(options.get("host", "127.0.0.1")))
        upstreams_started.append(Upstream(*args, **options))
        return upstreams_started[-1]
    return start


@pytest.fixture
def gateway(request, tmp_path, free_port, certificates, upstreams_started):
    numbers = itertools.count(1)
    own_protocol = request.getfixturevalue("protocol") if "protocol" in request.fixturenames \
        else "http1"
    backend = request.getfixturevalue("backend") if "backend" in request.fixturenames else None

    def start(app=None, *, config=None, protocol=own_protocol, **settings):
        listen = [f"127.0.0.1:{free_port()}"]
        if protocol in ("tls", "http2"):
            listen.append({"address": f"127.0.0.1:{free_port()}",
                           "tls": certificates.issue().config})
        folder = tmp_path / f"linkd-{next(numbers)}"
        folder.mkdir()
        gw = Gateway(folder, listen, certificates, protocol, backend)
        gateways.callback(gw.finish)

        options = {name: settings.pop(name) for name in LAUNCH_OPTIONS if name in settings}
        if app is not None:
            gw.write_config(one_route(app, **settings))
        elif config is not None:
            gw.write_config(config | settings if settings else config)
        gw.launch(**options)
        return gw

    with contextlib.ExitStack() as gateways:
        yield start
        # With its upstreams gone, linkd has no held request to wait for as it drains.
        for app in upstreams_started:
            app.stop()


@pytest.fixture
def linkd(tmp_path):
    def run(*args, config=None, **options):
        if config is not None:
            path = tmp_path / "linkd.conf"
            path.write_bytes(config if isinstance(config, bytes) else config_text(config).encode())
            args = ("-c", path, *args)
        return run_linkd(*args, **options)
    return run


@pytest.fixture
def upgrade():
    with upgrading() as step:
        yield step


@pytest.fixture
def browser():
    with start_chromium() as driver:
        yield driver
