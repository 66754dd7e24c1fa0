"""What can be checked of the Dockerfile and the Compose file without a container engine."""

import json
import re
import shutil
import subprocess
import sys

from tests.support.servers import ROOT, program


def compose(**env):
    command = [program("docker-compose"), "--file", ROOT / "compose.yaml", "config", "--format=json"]
    return json.loads(subprocess.check_output(command, env=env))["services"]["wicket"]


def test_compose_builds_from_the_configuration_that_it_serves(tmp_path):
    service = compose(CONFIG_DIR=str(tmp_path), ADMIN_KEY="a-key")
    assert service["build"]["additional_contexts"] == {"config": str(tmp_path)}
    assert service["tmpfs"] == ["/tmp:mode=1777,exec"]
    assert {mount["target"]: mount["source"] for mount in service["volumes"]}["/etc/wicket"] == str(tmp_path)
    assert service["environment"]["ADMIN_KEY"] == "a-key"


def test_the_default_configuration_installs_without_a_key_and_passes_the_health_check(wicket):
    service = compose()
    shutil.copy(f"{service['build']['additional_contexts']['config']}/wicket.yaml", wicket.path)
    wicket.run("install")
    wicket.env |= {"ADMIN_KEY": "a-key-for-the-admin-0123456789", "WICKET_LISTEN": "127.0.0.1:0"}
    check = service["healthcheck"]["test"][-1].replace("http://127.0.0.1:8300", wicket.start().url)
    assert wicket.url in check
    subprocess.run([sys.executable, "-c", check], check=True)


def test_what_the_dockerfile_copies_is_in_the_build_context():
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    sent = [path for pattern in allowed for path in ROOT.glob(pattern)]
    sources = " ".join(
        re.findall(r"^COPY (?!--from)(.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    ).split()
    assert sources
    assert [name for name in sources if not any(path.is_relative_to(ROOT / name) for path in sent)] == []
