"""The gateway under test, and the servers behind it."""

from tests.support.gateway import Gateway, eventually
from tests.support.servers import DIALECTS, program, tool

CALLERS = ("admin", "other", "writer")
REPLY_SIZE = 2 * 2**20
# Short, so that whatever a vanished host leaves has expired soon after the load ends.
LIMITS = {"reply_size": REPLY_SIZE, "session_idle": "2s", "connection_idle": "1s", "answer": "2s", "listing": "1s"}


class Stage:
    def __init__(self, folder):
        self.wicket = Gateway(folder)
        self.puppets = {}
        # Those whose access has ended.
        self.outcasts = ["blocked"]
        # Odd from when the disk fills, or state is deleted, until the gateway has recovered.
        self.disk_changes = 0

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self.wicket.cleanup:
            self.wicket.stop()

    def _start(self):
        servers = {}
        for era, transport in DIALECTS:
            name = f"{era}-{transport.replace('+', '-')}"
            puppet = self.puppets[name] = self.wicket.puppet(name, era, transport, [tool("babble")], quiet=True)
            # A child would inherit the limit that stands for the gateway's full disk.
            unlimited = {"command": program("prlimit"), "args": ["--fsize=unlimited", *puppet.command]}
            servers[name] = (unlimited if transport == "stdio" else puppet.entry) | {"timeout": "1s"}
        audit = {"file_size": "4MiB", "compress_after": None}
        self.wicket.serve(servers, callers={"blocked": {"persona": "admin"}}, limits=LIMITS, audit=audit)
        self.wicket.run("block", "caller", "blocked")
        # What the gateway opens once and keeps is to be open before its levels are first read.
        self.wicket.get("/api/approvals").raise_for_status()
        for name, puppet in self.puppets.items():
            if puppet.era == "stateless" and puppet.process:
                eventually(lambda name=name: self.wicket.status_of(name)["connections"])

    def status(self):
        return self.wicket.get("/api/status").json()
