"""linkd.conf as people save it, what -t and -T make of it, and `linkd size`."""

import re
import resource

import pytest
import yaml

from harness import ROOT, echo, one_route

SAMPLE = (ROOT / "conf/linkd.conf").read_text()
NOWHERE = "http://127.0.0.1:1"


def with_descriptors(count):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))}


@pytest.mark.parametrize("saved", [
    ("\ufeff" + SAMPLE.replace("\n", "\r\n")).encode(),
    SAMPLE.encode("utf-16"),
    SAMPLE.rstrip().encode(),
    ("---\n" + SAMPLE + "...\n").encode(),
    SAMPLE.replace("[GET]", "get").replace("2s", "2000 ms").replace(":8080", ":8080/").encode(),
], ids=["windows", "utf-16", "no final newline", "document markers", "other spellings"])
def test_a_file_means_the_same_however_it_was_saved(linkd, saved):
    clean = linkd("-T", config=SAMPLE)
    assert "deadline: 2s" in clean.stdout
    assert linkd("-T", config=saved).stdout == clean.stdout


def test_the_print_is_yaml_that_prints_the_same_from_another_folder(linkd, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/first.conf").write_text(SAMPLE + "access_log: access.log\n")
    printed = linkd("-c", "etc/first.conf", "-T", cwd=tmp_path).stdout
    assert yaml.safe_load(printed)["access_log"] == str(tmp_path / "etc/access.log")
    assert linkd("-T", config=printed).stdout == printed


def test_an_error_gives_the_line_and_the_nearest_key(linkd):
    line = SAMPLE[:SAMPLE.index("deadline:")].count("\n") + 1
    result = linkd("-t", config=SAMPLE.replace("deadline:", "dedline:"))
    assert (result.returncode, result.stdout) == (78, "")
    assert re.match(rf'\S+linkd\.conf:{line}: .*"dedline"; did you mean "deadline"', result.stderr)


@pytest.mark.parametrize("path, words", [("/dev/zero", "16 MiB"), ("/", "Is a directory"),
                                         ("/no/such.conf", "No such file")])
def test_what_is_no_configuration_file_is_refused(linkd, path, words):
    result = linkd("-c", path, "-t")
    assert result.returncode == 78 and result.stderr.startswith(path) and words in result.stderr


def test_a_secret_reaches_the_upstream_and_no_output(linkd, gateway, upstream):
    def config(literal):
        headers = {"X-Sender": "id ${SENDER}", "Authorization": literal}
        return one_route(app, route={"request_headers": {"set": headers}})

    app, env = upstream(echo), {"SENDER": "hunter1"}
    gw = gateway(config=config("hunter2"), env=env)
    gw.reload(config("hunter3"))
    gw.get("/")
    headers = app.next_request().headers
    assert (headers["X-Sender"], headers["Authorization"]) == ("id hunter1", "hunter3")

    gw.wait_for_stderr("request_headers.set.Authorization")
    printed = linkd("-c", gw.config_path, "-T", env=env).stdout
    assert "id ${SENDER}" in printed and "hunter" not in printed + gw.stderr()


@pytest.mark.parametrize("limit, pool, least, most", [
    (256, {}, 128, 128),
    (1024, {}, 512, 512),
    (1024, {"threads": 1, "max_in_flight": 10, "max_streams": 10}, 600, 1024 - 20 - 256),
])
def test_auto_connections_are_what_the_descriptor_limit_leaves(linkd, limit, pool, least, most):
    printed = linkd("-T", config=one_route(NOWHERE, pool=pool), **with_descriptors(limit)).stdout
    assert least <= int(re.search(r"max_connections: auto +# (\d+)", printed)[1]) <= most


def test_the_check_adds_up_the_budget(linkd):
    config = one_route(NOWHERE, upstream={"max_idle_connections": 2}, max_connections=100, pool={
        "threads": 2, "max_threads": 5, "requests_per_thread": 2, "max_streams": 30})
    config["routes"].append({"path": "/same/pool", "upstream": "app"})
    roomy = linkd("-t", config=config, **with_descriptors(1024)).stdout
    assert "= 5 workers" in roomy and "100 for clients + 50 for upstreams" in roomy
    assert "app: 50 connections = 10 slots + 30 streams + 10 idle" in roomy
    assert "warning" not in roomy

    config["limits"] = {"buffer_memory": "1024GiB"}
    tight = linkd("-t", config=config, **with_descriptors(128))
    assert tight.returncode == 0
    assert "exceeds the limit of 128 descriptors" in tight.stdout
    assert "lower limits.buffer_memory" in tight.stdout


@pytest.mark.parametrize("flags, threads, in_flight, warns", [
    ("--rate 500 --wait 45ms --cpu 5ms --cores 10", 80, 50, False),
    ("--rate=0.5 --wait=0s --cpu=100ms --cores=0.5", 1, 1, False),
    ("--rate 1000000 --wait 2s --cpu 0.1ms --cores 4", 1000, 1000000, True),
])
def test_size_gives_pools_to_paste(linkd, flags, threads, in_flight, warns):
    printed = linkd("size", *flags.split()).stdout
    pools = yaml.safe_load(printed)["pools"]
    assert (pools["classic"]["threads"], pools["shared"]["max_in_flight"]) == (threads, in_flight)
    assert 2 * threads <= pools["classic"]["queue"] <= 4 * threads
    assert ("Warning" in printed) == warns
    assert linkd("-t", config=yaml.safe_dump(one_route(NOWHERE)) + printed).returncode == 0


@pytest.mark.parametrize("flags, words", [
    ("", "--rate, --wait and --cpu"),
    ("--rate 5 --wait 45 --cpu 5ms", "--wait"),
    ("--rate nan --wait 45ms --cpu 5ms", "--rate"),
    ("--rate 5 --wait 45ms --cpu 0ms", "--cpu"),
    ("--rate 5 --wait 45ms --cpu 5ms --cores", "--cores needs a value"),
    ("--speed 5", "unknown option --speed"),
])
def test_size_says_what_is_wrong_with_its_flags(linkd, flags, words):
    result = linkd("size", *flags.split())
    assert (result.returncode, result.stdout) == (64, "") and words in result.stderr


def with_route(**keys):
    return {"upstreams": {"app": "127.0.0.1:1"},
            "routes": [{"path": "/*", "upstream": "app", **keys}]}


def test_rare_methods_are_not_taken_for_slips(linkd):
    methods = """GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PURGE BAN PROPFIND PROPPATCH
        MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH ACL BIND LINK MERGE LABEL UPDATE MKCALENDAR
        VERSION-CONTROL M-SEARCH LIST BDELETE BATCH WATCH""".split()
    assert linkd("-t", config=with_route(methods=methods)).returncode == 0


def test_an_endless_list_is_refused_before_its_items_are_read(linkd):
    result = linkd("-t", config="listen: [" + "x," * 100001 + "]\n")
    assert result.returncode == 78
    assert "the limit is 100000 entries" in result.stderr


def test_a_secret_that_a_rewrite_adds_is_not_printed(linkd):
    route = {"path": "/{id}", "upstream": "app", "rewrite": "/v2?key={id}&api_key=hunter2"}
    result = linkd("-T", config={"upstreams": {"app": "127.0.0.1:1"}, "routes": [route]})
    assert '"/v2?key={id}&api_key=REDACTED"' in result.stdout


def test_braces_make_a_secret_no_placeholder_where_a_url_has_none(linkd):
    jwks = "https://user:{hunter2}@127.0.0.1:1/keys?token={hunter2}"
    route = {"path": "/*", "upstream": "app", "auth": {"jwt": {"jwks": jwks}}}
    result = linkd("-T", config={"upstreams": {"app": "127.0.0.1:1"}, "routes": [route]})
    assert "token=REDACTED" in result.stdout and "hunter2" not in result.stdout
