"""A real Kubernetes API server with no nodes, and a stand-in for the kubelet that runs a Pod's commands here."""

import base64
import json
import os
import re
import ssl
import subprocess
from contextlib import ExitStack, suppress
from itertools import count

import httpx2
import trustme
from ruamel.yaml import YAML

from tests.support.cluster import free_port
from tests.support.gateway import eventually
from tests.support.servers import BIN, ROOT, program

CHART = ROOT / "helm/wicket"
_TOKEN = "token-of-the-tests"
_GROUPS = {"statefulsets": "apis/apps/v1"}


class Helm:
    """Sees only its own folder, and so never a developer's cluster."""

    def __init__(self, folder):
        self.folder, self.kubeconfig = folder, folder / "kubeconfig"
        self.program = program("helm")
        self.env = {"HOME": str(folder), "KUBECONFIG": str(self.kubeconfig)}

    def run(self, *args, values=None, fails=False):
        """What it printed, or with `fails`, its complaint."""
        command = [self.program, *map(str, args), *(["--values", "-"] if values else [])]
        done = subprocess.run(command, env=self.env, input=json.dumps(values), capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stderr if fails else done.stdout

    def render(self, values=None, chart=CHART):
        """The manifests, by kind and name."""
        found = YAML(typ="safe").load_all(self.run("template", "wicket", chart, values=values))
        return {(item["kind"], item["metadata"]["name"]): item for item in found if item}


class ControlPlane:
    def __init__(self, folder):
        self.folder, self.helm = folder, Helm(folder)
        self.cleanup, self._processes, self._numbers = ExitStack(), {}, count()

    def start(self):
        folder, port = self.folder, free_port()
        storage, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        authority, url = trustme.CA(), f"https://127.0.0.1:{port}"
        authority.cert_pem.write_to_path(folder / "ca.pem")
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(cert := folder / "cert.pem")
        issued.private_key_pem.write_to_path(key := folder / "key.pem")
        (folder / "tokens.csv").write_text(f"{_TOKEN},tests,tests,system:masters\n")
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": url, "certificate-authority": "ca.pem"}}],
            "users": [{"name": "u", "user": {"token": _TOKEN}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        self.helm.kubeconfig.touch(0o600)
        self.helm.kubeconfig.write_text(json.dumps(kubeconfig))
        self._spawn(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=storage,
            advertise_client_urls=storage,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        self._spawn(
            "kube-apiserver",
            etcd_servers=storage,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.96.0.0/24",
            tls_cert_file=cert,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=url,
            service_account_key_file=cert,
            service_account_signing_key_file=key,
        )
        self.http = self.cleanup.enter_context(
            httpx2.Client(
                base_url=url,
                verify=ssl.create_default_context(cafile=folder / "ca.pem"),
                headers={"Authorization": f"Bearer {_TOKEN}"},
                trust_env=False,
                timeout=30,
            )
        )
        eventually(self._is_ready, 120)
        self._spawn(
            "kube-controller-manager",
            kubeconfig=self.helm.kubeconfig,
            controllers="statefulset,serviceaccount",
            leader_elect="false",
            secure_port=0,
        )

    def _spawn(self, name, **flags):
        command = [program(name), *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]
        with (self.folder / f"{name}.log").open("w") as log:
            process = self._processes[name] = subprocess.Popen(command, env={}, stdout=log, stderr=log)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)

    def _is_ready(self):
        for name, process in self._processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()
        with suppress(httpx2.TransportError):
            return self.http.get("/readyz").is_success

    def namespace(self):
        """A new one that enforces the restricted Pod Security profile."""
        name = f"test-{next(self._numbers)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.http.post("/api/v1/namespaces", json={"metadata": {"name": name, "labels": labels}}).raise_for_status()
        namespace = Namespace(self, name)
        namespace.awaited("serviceaccounts", "default")
        return namespace


class Namespace:
    def __init__(self, plane, name):
        self.name, self.http, self.helm = name, plane.http, plane.helm

    def path(self, kind, name=""):
        return f"/{_GROUPS.get(kind, 'api/v1')}/namespaces/{self.name}/{kind}/{name}"

    def get(self, kind, name=""):
        response = self.http.get(self.path(kind, name))
        return None if response.status_code == 404 else response.raise_for_status().json()

    def awaited(self, kind, name):
        return eventually(lambda: self.get(kind, name), 60)

    def secret(self, name):
        return {key: base64.b64decode(value).decode() for key, value in self.get("secrets", name)["data"].items()}

    def add_secret(self, name, **data):
        self.http.post(self.path("secrets"), json={"metadata": {"name": name}, "stringData": data}).raise_for_status()

    def deploy(self, *args, **options):
        return self.helm.run("upgrade", "--install", "wicket", CHART, "--namespace", self.name, *args, **options)

    def current_pod(self, name="wicket-0"):
        """Once the controller has made it from the StatefulSet as that is now."""

        def current():
            owner, pod = self.get("statefulsets", "wicket"), self.get("pods", name)
            status = owner["status"]
            is_seen = status.get("observedGeneration") == owner["metadata"]["generation"]
            revision = pod and pod["metadata"]["labels"]["controller-revision-hash"]
            return is_seen and revision == status["updateRevision"] and pod

        return eventually(current, 60)

    def report(self, pod, phase):
        self.http.patch(
            self.path("pods", f"{pod}/status"),
            json={"status": {"phase": phase}},
            headers={"Content-Type": "application/merge-patch+json"},
        ).raise_for_status()


class LocalPod:
    """Runs a Pod's containers as processes, with its paths under `root`, and its ports on free ones of loopback."""

    def __init__(self, namespace, pod, root):
        self.namespace, self.pod, self.root = namespace, pod, root
        self.container = pod["spec"]["containers"][0]
        self.ports = {port["containerPort"]: free_port() for port in self.container.get("ports", ())}
        self.process = None
        root.mkdir(exist_ok=True)

    def url(self, port_name):
        port = next(port for port in self.container["ports"] if port["name"] == port_name)
        return f"http://127.0.0.1:{self.ports[port['containerPort']]}"

    def mount(self):
        """A ConfigMap is updated as the kubelet does it: by swapping the link that its files lead through."""
        volumes = {volume["name"]: volume for volume in self.pod["spec"].get("volumes", ())}
        for mount in self.container.get("volumeMounts", ()):
            (folder := self.root / mount["mountPath"].lstrip("/")).mkdir(parents=True, exist_ok=True)
            if source := volumes[mount["name"]].get("configMap"):
                found = self.namespace.get("configmaps", source["name"])
                (version := folder / f"..{found['metadata']['resourceVersion']}").mkdir(exist_ok=True)
                for name, text in found["data"].items():
                    (version / name).write_text(text, "utf-8")
                (folder / "..next").symlink_to(version.name)
                (folder / "..next").replace(folder / "..data")
                for name in found["data"]:
                    with suppress(FileExistsError):
                        (folder / name).symlink_to(f"..data/{name}")

    def _value(self, variable):
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            return self.namespace.secret(secret["name"])[secret["key"]]
        if field := source.get("fieldRef"):
            return {"metadata.name": self.pod["metadata"]["name"], "status.podIP": "127.0.0.1"}[field["fieldPath"]]
        value = re.sub(r"^0\.0\.0\.0:(\d+)$", lambda port: f"127.0.0.1:{self.ports[int(port[1])]}", variable["value"])
        return f"{self.root}{value}" if value.startswith("/") else value

    def _launch(self, container, **overrides):
        env = {variable["name"]: self._value(variable) for variable in container["env"]}
        env |= {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "HOME": str(self.root / "tmp"), **overrides}
        return {"args": [*container.get("command", ["wicket"]), *container.get("args", ())], "env": env}

    def run(self, container=None, **overrides):
        launch = self._launch(container or self.container, **overrides)
        return subprocess.run(**launch, cwd=self.root, capture_output=True, text=True, timeout=120)

    def passes(self, probe):
        assert self.process.poll() is None, self.log
        request = self.container[probe]["httpGet"]
        with suppress(httpx2.TransportError):
            return httpx2.get(self.url(request["port"]) + request["path"], trust_env=False).is_success

    @property
    def log(self):
        return (self.root / "log").read_text("utf-8")

    def __enter__(self):
        self.mount()
        for container in self.pod["spec"].get("initContainers", ()):
            done = self.run(container)
            assert done.returncode == 0, done.stderr
        with (self.root / "log").open("w") as log:
            self.process = subprocess.Popen(**self._launch(self.container), cwd=self.root, stdout=log, stderr=log)
        try:
            eventually(lambda: all(map(self.passes, ("startupProbe", "livenessProbe", "readinessProbe"))), 60)
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.process.wait(self.pod["spec"]["terminationGracePeriodSeconds"]) == 0, self.log
        finally:
            self.process.kill()
