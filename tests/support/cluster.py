"""Real PostgreSQL, Redis and nginx on free loopback ports, and replicas that share them."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import redis

from tests.support.gateway import Gateway, eventually
from tests.support.servers import program

KEY = "the-key-of-this-cluster-0123456789"
_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log nginx.log;
events {{}}
http {{
  access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream replicas {{ {servers} keepalive 16; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://replicas; proxy_http_version 1.1;
      proxy_set_header Connection ""; proxy_set_header Host $http_host;
    }}
  }}
}}
"""
_reserved = []


def free_port():
    """It stays bound, though not listening, so that no other test takes it while its server restarts."""
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Service:
    process = None
    stop_signal = signal.SIGTERM

    def run(self, command, is_ready, **options):
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
        eventually(lambda: self.process.poll() is not None or is_ready())
        assert self.process.poll() is None, f"{command[0]} did not start"
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
            self.process.wait(30)


class Postgres(Service):
    stop_signal = signal.SIGINT

    def __init__(self):
        initdb = program("initdb")
        self.port, self.folder, self._names = free_port(), Path(tempfile.mkdtemp()), itertools.count(1)
        # It refuses to run as root.
        self._user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        if self._user:
            shutil.chown(self.folder, "nobody")
        making = [
            initdb,
            self.folder,
            "--username=wicket",
            "--auth=trust",
            "--no-sync",
            "--encoding=UTF8",
            "--locale=C",
        ]
        subprocess.run(making, check=True, capture_output=True, **self._user)
        self.start()

    def start(self):
        command = [program("postgres"), "-D", self.folder, "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        return self.run(command, self._answers, **self._user)

    @contextmanager
    def frozen(self):
        (server := psutil.Process(self.process.pid)).suspend()
        processes = [server, *server.children()]
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def new_database(self):
        self.query(self._url("postgres"), f"CREATE DATABASE {(name := f'wicket{next(self._names)}')}")
        return self._url(name)

    def query(self, url, statement, *values):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def _url(self, name):
        return f"postgresql://wicket:password-0f-the-database@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        with suppress(psycopg.OperationalError):
            return self.query(self._url("postgres"), "SELECT 1")


class Redis(Service):
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return self.run(command, lambda: listens(self.port) and redis.Redis(port=self.port).ping())


class Cluster(Gateway):
    """As a `Gateway`, it is the load balancer, and a machine with the configuration and no replica of its own."""

    def __init__(self, folder, database, redis=None, size=3):
        super().__init__(folder)
        self.database, self.ports = database, [free_port() for _ in range(size)]
        self.settings = {"database": database, "key": KEY} | ({"redis": redis} if redis else {})
        self.replicas = [Gateway(folder / f"r{number}") for number in range(size)]
        for replica, port in zip(self.replicas, self.ports, strict=True):
            replica.folder.mkdir()
            replica.env |= {
                "WICKET_CONFIG": str(self.path),
                "WICKET_LISTEN": f"127.0.0.1:{port}",
                "WICKET_STATE_DIR": str(replica.state),
                "WICKET_CLUSTER_NAME": replica.folder.name,
            }
            self.cleanup.callback(replica.close)

    def configure(self, servers, cluster=None, **settings):
        return super().configure(servers, cluster=self.settings | (cluster or {}), **settings)

    def start(self):
        self.each(Gateway.start)
        port, servers = free_port(), "".join(f"server 127.0.0.1:{port} max_fails=0;" for port in self.ports)
        (self.folder / "nginx.conf").write_text(_NGINX.format(port=port, servers=servers))
        nginx = Service().run([program("nginx"), "-p", self.folder, "-c", "nginx.conf"], lambda: listens(port))
        self.cleanup.callback(nginx.stop)
        self.url = f"http://127.0.0.1:{port}"
        return self.until_whole()

    def stop(self):
        self.each(Gateway.stop)

    def each(self, act):
        with ThreadPoolExecutor(len(self.replicas)) as pool:
            return list(pool.map(act, self.replicas))

    def standing(self):
        return [replica.get("/api/status").json()["cluster"] for replica in self.replicas]

    def until_whole(self):
        whole = {"replicas": len(self.replicas), "database_error": None}
        eventually(
            lambda: all(whole.items() <= one.items() and one["redis_up"] is not False for one in self.standing())
        )
        return self

    def records(self, type="outcome", **fields):
        return [record for replica in self.replicas for record in replica.records(type, **fields)]

    def home_of(self, caller):
        """Where their latest request was served."""
        seen = [(r["time"], replica) for replica in self.replicas for r in replica.records(caller=caller)]
        return max(seen, key=lambda pair: pair[0])[1]

    def kill(self, replica):
        replica.process.kill()
        replica.process.wait()
