"""Files of release 0.1.0 load, and keep every value that they state.

released/sample.conf is that release's conf/linkd.conf, and released/printed.conf is what its -T
made of a file that uses every key. Never edit them to make a test pass.
"""

import hashlib
from pathlib import Path

import yaml

from harness import ROOT

RELEASED = Path(__file__).with_name("released")
SMALLEST = "{upstreams: {app: 127.0.0.1:8080}, routes: [{path: /*, upstream: app, compress: true}]}"


def values(node, path=""):
    """Each single value in a document, by the way to it."""
    if isinstance(node, str):
        return {path: node}
    children = node.items() if isinstance(node, dict) else enumerate(node)
    return {where: value for label, child in children
            for where, value in values(child, f"{path}/{label}").items()}


def values_in(text):
    return values(yaml.load(text, yaml.BaseLoader))


def assert_kept(stated, result):
    assert result.returncode == 0, result.stderr
    printed = values_in(result.stdout)
    assert {path: printed.get(path) for path in stated} == stated


def test_the_released_sample(linkd):
    sample = RELEASED / "sample.conf"
    stated = values_in(sample.read_text())
    for short, full in {"/listen": "/0/address", "/upstreams/libraryd/servers/0": "/url"}.items():
        stated[short + full] = stated.pop(short)
    assert_kept(stated, linkd("-c", sample, "-T"))


def test_every_changed_default_has_its_upgrade_step(linkd):
    """released/defaults.conf is what that release's -T made of SMALLEST."""
    released = values_in((RELEASED / "defaults.conf").read_text())
    current = values_in(linkd("-T", config=SMALLEST).stdout)
    changed = {f"`{path.rpartition('/')[2]}: {value}`" for path, value in released.items()
               if current[path] != value}
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert changed and {step for step in changed if step not in changelog} == set()


def test_a_file_that_the_release_printed(linkd, certificates, tmp_path):
    (tmp_path / "keys").write_text(f"alice {hashlib.sha256(b'a key').hexdigest()}\n")
    site = certificates.issue()
    env = {"CERT": site.cert, "KEY": site.key, "CA": certificates.ca, "TOKEN": "a token",
           "API_KEYS": tmp_path / "keys"}
    printed = RELEASED / "printed.conf"
    assert_kept(values_in(printed.read_text()), linkd("-c", printed, "-T", env=env))
