"""The chart renders, a real API server takes it, and what it describes starts the gateway."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest
from ruamel.yaml import YAML

from gateway import __version__
from tests.support.gateway import eventually
from tests.support.hosts import RawHost
from tests.support.kubernetes import CHART, ControlPlane, Helm, LocalPod
from tests.support.servers import ROOT

load = YAML(typ="safe").load
MANUAL = (ROOT / "docs/kubernetes.md").read_text()
VALUE_SETS = {
    "default": {},
    **{path.stem: load(path) for path in sorted(CHART.glob("ci/*.yaml"))},
    **{f"manual-{n}": load(text) for n, text in enumerate(re.findall(r"```yml\n(.*?)```", MANUAL, re.DOTALL))},
}
CLUSTER = {"cluster": {"database": {"secretName": "shared"}, "key": {"secretName": "shared"}}}
ADMIN = {"admin": {"persona": "admin", "key": "${ADMIN_KEY}", "roles": ["auditor", "approver"]}}
# A bare API server does not know these kinds.
CUSTOM_RESOURCES = ("httpRoute", "serviceMonitor", "prometheusRule")


@pytest.fixture
def helm(tmp_path):
    return Helm(tmp_path)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("kubernetes"))
    with plane.cleanup:
        plane.start()
        yield plane


@pytest.fixture
def namespace(plane):
    return plane.namespace()


def pod_of(manifests):
    return manifests["StatefulSet", "wicket"]["spec"]["template"]


def variables(manifests):
    env = pod_of(manifests)["spec"]["containers"][0]["env"]
    return {item["name"]: item.get("value", item.get("valueFrom")) for item in env}


def files_of(wicket):
    return "--set-file", f"config={wicket.path}", "--set-file", f"lock={wicket.path.with_suffix('.lock')}"


def host_of(pod):
    return closing(RawHost(pod.url("http") + "/mcp", pod.namespace.secret("wicket-admin")["key"]))


@pytest.mark.parametrize("name", VALUE_SETS)
def test_each_set_of_values_lints_and_is_admitted_under_the_restricted_profile(name, namespace):
    values = VALUE_SETS[name]
    namespace.helm.run("lint", "--strict", CHART, values=values)
    test_pod = namespace.helm.render(values)["Pod", "wicket-test"]
    namespace.deploy(*(f"--set={kind}.enabled=false" for kind in CUSTOM_RESOURCES), values=values)
    for number in range(values.get("replicaCount", 1)):
        namespace.awaited("pods", f"wicket-{number}")
    del test_pod["metadata"]["namespace"]
    response = namespace.http.post(namespace.path("pods"), json=test_pod, params={"fieldValidation": "Strict"})
    assert response.is_success, response.text


def test_the_profile_is_really_enforced(namespace):
    namespace.deploy("--set=podSecurityContext.seccompProfile.type=Unconfined")
    eventually(lambda: 'violates PodSecurity \\"restricted' in json.dumps(namespace.get("events")))
    assert not namespace.get("pods", "wicket-0")


def test_the_default_values_give_a_gateway_that_its_key_opens(namespace, tmp_path):
    notes = namespace.deploy()
    assert "get secret wicket-admin" in notes
    key = namespace.secret("wicket-admin")["key"]
    with LocalPod(namespace, namespace.current_pod(), tmp_path / "pod") as pod, ThreadPoolExecutor() as pool:
        url = pod.url("http")
        service = f"wicket.{namespace.name}.svc"
        for name, status in (("wicket", 200), (service, 200), (f"{service}.cluster.local", 200), ("other", 403)):
            headers = {"Authorization": f"Bearer {key}", "Host": f"{name}:8300"}
            assert httpx2.get(f"{url}/api/status", headers=headers, trust_env=False).status_code == status
        assert "wicket_build_info" in httpx2.get(pod.url("metrics") + "/metrics", trust_env=False).text
        assert all(json.loads(line) for line in pod.log.splitlines())

        testing = pool.submit(namespace.helm.run, "test", "wicket", "--namespace", namespace.name, "--timeout=60s")
        test = LocalPod(namespace, namespace.awaited("pods", "wicket-test"), tmp_path / "test")
        address = url.removeprefix("http://")
        done = test.run(ADDRESS=address)
        namespace.report("wicket-test", "Failed" if done.returncode else "Succeeded")
        assert done.stdout == f"{address} lists 0 tools.\n", done.stderr
        assert "Succeeded" in testing.result()
        assert "The key was refused" in test.run(ADDRESS=address, ADMIN_KEY="nobody-has-this-key").stderr


def test_an_upgrade_keeps_the_key_and_changes_policy_without_a_restart(namespace, wicket, tmp_path):
    wicket.configure({"p": wicket.puppet()}, callers=ADMIN).lock()
    namespace.deploy(*files_of(wicket))
    secret, before = namespace.secret("wicket-admin"), namespace.current_pod()
    with LocalPod(namespace, before, tmp_path / "pod") as pod, host_of(pod) as host:
        assert not host.call("p__echo").get("isError")
        wicket.config["servers"]["p"]["deny"] = ["echo"]
        wicket.save()
        namespace.deploy(*files_of(wicket))
        assert namespace.secret("wicket-admin") == secret
        assert namespace.current_pod()["metadata"]["uid"] == before["metadata"]["uid"]
        pod.mount()
        eventually(lambda: "p__echo" not in host.tools())
    assert list((tmp_path / "pod/var/lib/wicket").glob("*/audit/*.jsonl"))


def test_a_release_becomes_a_cluster_one_replica_first_and_keeps_its_volumes(namespace):
    namespace.deploy()
    assert "replicaCount 1" in namespace.deploy(values=CLUSTER | {"replicaCount": 2}, fails=True)
    namespace.deploy(values=CLUSTER)
    assert namespace.current_pod()["spec"]["initContainers"][0]["args"] == ["migrate"]
    namespace.deploy(values=CLUSTER | {"replicaCount": 2})
    namespace.awaited("pods", "wicket-1")
    namespace.deploy(values=CLUSTER)
    eventually(lambda: not namespace.get("pods", "wicket-1"))
    assert "ownerReferences" not in namespace.get("persistentvolumeclaims", "state-wicket-1")["metadata"]
    assert "would lose them" in namespace.deploy("--reset-values", fails=True)


def test_a_pod_takes_its_state_into_a_cluster_and_a_second_joins_it(namespace, wicket, postgres, tmp_path):
    wicket.configure({"p": wicket.puppet()}, callers=ADMIN).lock()
    namespace.add_secret("shared", database=postgres.new_database(), key="k" * 32)

    def pod(number):
        return LocalPod(namespace, namespace.current_pod(f"wicket-{number}"), tmp_path / f"pod{number}")

    namespace.deploy(*files_of(wicket))
    with pod(0) as single, host_of(single) as host:
        host.text("p__echo")
    for count in (1, 2):
        namespace.deploy(*files_of(wicket), values=CLUSTER | {"replicaCount": count})
    with pod(0) as first, pod(1) as second, host_of(first) as one, host_of(second) as two:
        one.text("p__remember", value="shared")
        assert two.text("p__recall") == "shared"
        eventually(
            lambda: two.http.get(second.url("http") + "/api/audit?tool=p__echo", headers=two.headers).json()["records"]
        )


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replicaCount": 2}, "need cluster: without a shared database"),
        ({"autoscaling": {"enabled": True}}, "need cluster: without a shared database"),
        ({"cluster": {"database": {"secretName": "s"}}}, "set cluster.key.secretName"),
        ({"cluster": {"redis": {"secretName": "s"}}}, "Set cluster.database.secretName"),
        ({"config": "cluster: {database: x}"}, "Set cluster.database.secretName"),
        ({"config": "servers: {a: {command: a}}"}, "there is no lock"),
        ({"config": "personas: {}", "existingConfigMap": "mine"}, "one or the other"),
        (CLUSTER | {"autoscaling": {"enabled": True, "minReplicas": 9}}, "above autoscaling.maxReplicas"),
        ({"ingress": {"enabled": True}}, "Set ingress.host"),
        ({"ingress": {"enabled": True, "host": "a.example"}}, "Set publicUrl"),
        ({"httpRoute": {"enabled": True, "hostnames": ["a.example"]}}, "Set httpRoute.parentRefs"),
        ({"replicas": 2}, "replicas"),
        ({"cluster": {"database": "postgresql://db/wicket"}}, "database"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_reason(values, complaint, helm):
    assert complaint in helm.run("template", CHART, values=values, fails=True)


@pytest.mark.parametrize("text", ["a: 1", "  # é \t\n---\nb: '{{ .x }}'\n\n\n", "a: 1\r\nb: 12345678901234567890\r\n"])
def test_the_configuration_and_lock_arrive_unchanged(text, helm):
    manifests = helm.render({"config": text, "lock": text})
    [data] = [item["data"] for (kind, _), item in manifests.items() if kind == "ConfigMap"]
    assert data == {"wicket.yaml": text, "wicket.lock": text}


def test_pods_restart_for_a_setting_that_is_fixed_at_start(helm):
    assert pod_of(helm.render({"config": "audit: {retention: 90d}"})) != pod_of(helm.render())


def test_a_new_image_gets_a_configuration_of_its_own(helm):
    old, new = (pod_of(helm.render({"image": {"tag": tag}}))["spec"]["volumes"][0] for tag in ("old", "new"))
    assert old["configMap"] != new["configMap"]


@pytest.mark.parametrize(("drain", "seconds"), [(None, 50), ("2m", 145), (40, 65), ("${DRAIN}", 50)])
def test_the_grace_period_follows_the_drain(drain, seconds, helm):
    manifests = helm.render({"config": json.dumps({"limits": {"drain": drain}})})
    assert pod_of(manifests)["spec"]["terminationGracePeriodSeconds"] == seconds


def test_the_gateway_answers_to_the_names_that_are_routed_to_it(helm):
    route = {"enabled": True, "parentRefs": [{"name": "public"}], "hostnames": ["b.example"]}
    manifests = helm.render(
        {"publicUrl": "https://a.example", "ingress": {"enabled": True, "host": "a.example"}, "httpRoute": route}
    )
    assert {"a.example", "b.example"} < set(variables(manifests)["WICKET_ALLOWED_HOSTS"].split(","))
    assert manifests["HTTPRoute", "wicket"]["spec"]["rules"][0]["timeouts"] == {"request": "0s"}


def test_with_existing_secrets_each_rendering_is_the_same(helm):
    values = VALUE_SETS["existing-values"] | CLUSTER
    assert (manifests := helm.render(values)) == helm.render(values)
    assert variables(manifests)["WICKET_LOG_FORMAT"] == "text"


def test_a_network_policy_with_no_sources_admits_only_the_release_itself(helm):
    policy = helm.render(VALUE_SETS["existing-values"])["NetworkPolicy", "wicket"]["spec"]
    for rule in policy["ingress"]:
        assert [peer["podSelector"]["matchLabels"]["app.kubernetes.io/instance"] for peer in rule["from"]] == ["wicket"]


def test_the_packaged_chart_holds_the_projects_alerts_and_dashboard(helm):
    helm.run("package", CHART, "--destination", helm.folder)
    manifests = helm.render(VALUE_SETS["operators-values"], helm.folder / f"wicket-{__version__}.tgz")
    assert manifests["PrometheusRule", "wicket"]["spec"] == load(ROOT / "config/prometheus-alerts.yaml")
    dashboard = manifests["ConfigMap", "wicket-dashboard"]["data"]["wicket.json"]
    assert json.loads(dashboard) == json.loads((ROOT / "config/grafana-dashboard.json").read_bytes())
    monitor, labels = (
        manifests["ServiceMonitor", "wicket"]["spec"],
        manifests["Service", "wicket-pods"]["metadata"]["labels"],
    )
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    assert labels[monitor["jobLabel"]] == "wicket"
    assert pod_of(manifests)["spec"]["containers"][0]["image"] == f"wicket:{__version__}"


def test_the_chart_and_the_image_agree_on_paths_and_user(helm):
    dockerfile, manifests = (ROOT / "Dockerfile").read_text(), helm.render()
    assert set(re.findall(r"(WICKET_\w+)=(\S+)", dockerfile)) <= {(k, str(v)) for k, v in variables(manifests).items()}
    assert "\nUSER {runAsUser}:{runAsGroup}\n".format(**pod_of(manifests)["spec"]["securityContext"]) in dockerfile
