"""docker-compose.yml, with no Docker engine: Compose itself reads it, and its very commands run in namespaces."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.network.lan import inner
from tests.processes import wait_until

ROOT = Path(__file__).parents[2]
pytestmark = [
    pytest.mark.extras,
    pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed"),
]


def configured(**variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("FEEDLINE_", "AWS_"))}
    command = ["docker-compose", "config", "--format", "json"]
    text = subprocess.check_output(command, cwd=ROOT, env=environment | variables, text=True)
    return json.loads(text.replace("$$", "$"))["services"]


def test_the_users_data_is_read_only_and_no_container_is_root():
    services, dockerfile = configured(FEEDLINE_DATA="/mine"), (ROOT / "Dockerfile").read_text()
    mounts = [(name, each) for name, service in services.items() for each in service["volumes"]]
    assert {(name, each["read_only"]) for name, each in mounts if each["source"] == "/mine"} == {
        ("loader", True),
        ("worker", True),
    }
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["10001"]
    assert not any("user" in service for service in services.values())
    assert not {"ports", "container_name"} & services["worker"].keys(), "those would keep it from being scaled"
    owned = " ".join(re.findall(r"install -d -o feedline .*", dockerfile)).split()
    assert all(each["target"] in owned for _, each in mounts)


def test_a_url_is_served_with_credentials_that_the_trainer_does_not_get():
    services = configured(FEEDLINE_SOURCE="s3://bucket/photos", FEEDLINE_EXTRAS="s3", AWS_ACCESS_KEY_ID="mine")
    assert "images=s3://bucket/photos" in services["loader"]["command"]
    assert all(each["build"]["args"] == {"EXTRAS": "s3"} for each in services.values())
    given = {name: each.get("environment", {}).get("AWS_ACCESS_KEY_ID") for name, each in services.items()}
    assert given == {"setup": None, "loader": "mine", "worker": "mine", "trainer": None}


def test_the_image_can_be_built_from_what_is_not_ignored(tmp_path):
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        for path in ROOT.glob(line[1:]) if line.startswith("!") else ():
            (tmp_path / "source" / path.parent.relative_to(ROOT)).mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / "source" / path.relative_to(ROOT))
    [extras] = re.findall(r"/source\[(\w+)", (ROOT / "Dockerfile").read_text())
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", "built", f"./source[{extras}]"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "does not provide" not in done.stderr, done.stderr
    assert (tmp_path / "built/feedline/worker/supervisor/ray/driver.py").exists() and (
        tmp_path / "built/bin/feedline"
    ).exists()


@pytest.mark.slow
def test_its_commands_train_a_model_with_two_workers(lan, tmp_path):
    services, path = configured(FEEDLINE_WORKERS="1"), f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    hosts = {name: lan.host(name) for name in ("setup", "loader", "worker-1", "worker-2", "trainer")}
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n{hosts['loader'].ip} loader\n")

    def inside(name, command):
        """As the image would run it."""
        variables = {"PATH": path} | services[name.partition("-")[0]].get("environment", {})
        return ["env", "--chdir=/srv", *(f"{key}={value}" for key, value in variables.items() if value), *command]

    def start(name):
        host, service = hosts[name], services[name.partition("-")[0]]
        host.run("mount", "--bind", tmp_path / "hosts", "/etc/hosts")
        host.run("mount", "-t", "tmpfs", "none", "/srv")
        mounts = [(tmp_path / each["source"], each["target"], each.get("read_only")) for each in service["volumes"]]
        for source, target, is_read_only in [*mounts, (ROOT / "examples", "/srv/examples", True)]:
            source.mkdir(exist_ok=True)
            host.run("mkdir", "-p", target)
            host.run("mount", "--bind", "-o", "ro" if is_read_only else "rw", source, target)
        return host.start(*inside(name, service["command"]), stdout=subprocess.PIPE)

    def is_healthy(name):
        kind, *command = services[name.partition("-")[0]]["healthcheck"]["test"]
        assert kind == "CMD"
        return hosts[name].run(*inside(name, command), check=False).returncode == 0

    assert start("setup").wait(120) == 0
    hosts["setup"].run(*inside("setup", services["setup"]["command"]))  # As at the next `up`.
    secrets = sorted(str(each.relative_to(tmp_path)) for each in tmp_path.glob("*/*.key"))
    assert secrets == ["client-keys/client.key", "loader-keys/loader.key", "worker-keys/worker.key"]
    running = {}
    for name in ("loader", "worker-1", "worker-2"):
        running[name] = start(name)
        wait_until(lambda name=name: is_healthy(name), 120)
    trainer = start("trainer")
    last = trainer.communicate(timeout=120)[0].splitlines()[-1]
    assert trainer.returncode == 0 and "768 images" in last and float(last.split()[-1]) > 0.7
    fetch = f"import urllib.request as r; print(r.build_opener(r.ProxyHandler({{}})).open('http://loader:{services['loader']['ports'][0]['target']}').read())"
    assert "feedline_workers 2.0" in hosts["trainer"].run(sys.executable, "-c", fetch).stdout
    for name in ("worker-2", "worker-1", "loader"):
        inner(running[name]).terminate()
        assert running[name].wait(10) == 0
        wait_until(lambda name=name: not is_healthy(name))
