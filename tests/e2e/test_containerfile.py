"""Follows the Containerfile without a container engine: each stage is a root folder."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import ROOT, one_route
from harness.programs import run

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def instructions():
    text = re.sub(r"^#.*\n|\\\n", "", (ROOT / "Containerfile").read_text(), flags=re.M)
    return [line.split(" ", 1) for line in text.splitlines() if line]


def make_base(root):
    """From the mirror that this machine uses, and in the way that it reaches it."""
    targets = run("apt-get", "indextargets", "--format", "$(RELEASE) $(REPO_URI)").stdout
    mirror = re.search(r"^bookworm (\S+)", targets, re.M)
    if not mirror:
        pytest.skip("this is not Debian 12")
    run("debootstrap", "--variant=minbase", "bookworm", root, mirror[1])


def build(folder, context):
    """Gives the image's root folder, and its other instructions."""
    stages, settings = {"": context}, {}
    for word, rest in instructions():
        if word == "FROM":
            base, *_ = rest.split()
            root = stages[rest.split()[-1]] = folder / f"stage-{len(stages)}"
            {"debian:12-slim": make_base, "scratch": Path.mkdir}[base](root)
            settings = {"WORKDIR": "/"}
        elif word == "COPY":
            stage, source, target = re.fullmatch(r"(?:--from=(\w+) )?(\S+) (\S+)", rest).groups("")
            target = root / Path(settings["WORKDIR"], target).relative_to("/")
            target.mkdir(parents=True, exist_ok=True)
            run("cp", "--archive", f"{stages[stage]}/{source}", target)
        elif word == "RUN":
            run("unshare", "--mount-proc", "--root", root, "--wd", settings["WORKDIR"],
                "sh", "-c", rest, env={"PATH": PATH}, timeout=1200)
        else:
            settings[word] = rest
    return root, settings


@pytest.mark.extended
@pytest.mark.skipif(os.geteuid() != 0, reason="only root may make a Debian root folder")
def test_the_image_serves_as_an_ordinary_user(tmp_path, gateway, upstream):
    ignored = [line.strip("/") for line in (ROOT / ".dockerignore").read_text().splitlines()]
    shutil.copytree(ROOT, tmp_path / "context", ignore=shutil.ignore_patterns(*ignored))
    root, settings = build(tmp_path, tmp_path / "context")
    print(run("du", "--summarize", "--human-readable", root).stdout)
    shutil.rmtree(tmp_path / "stage-1")

    # What an engine would provide.
    for folder in ("proc", "dev", "etc/linkd"):
        (root / folder).mkdir()
    (root / "etc/hosts").write_text("127.0.0.1 app.test\n")
    (root / "etc/nsswitch.conf").write_text("hosts: files\n")
    engine = 'cp linkd.conf "$0/etc/linkd/" && mount --rbind /dev "$0/dev" && exec "$@"'
    user, group = settings["USER"].split(":")
    program, *args = json.loads(settings["ENTRYPOINT"]) + json.loads(settings["CMD"])

    config = one_route(f"http://app.test:{upstream().port}")
    config["upstreams"]["needs_authorities"] = "https://127.0.0.1:1"
    gw = gateway(config=config, program=program, args=args, wait=False, wrapper=[
        "unshare", "--mount", "sh", "-c", engine, root, "env", "--ignore-environment", "unshare",
        "--mount-proc", "--root", root, "--setuid", user, "--setgid", group])
    gw.wait_for_stderr("is ready")
    assert gw.get().status == 200 and gw.wait_for_stats(completed=1)
    assert os.stat(f"/proc/{gw.pid}").st_uid == int(user) != 0
