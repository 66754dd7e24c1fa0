"""What happens to the servers, the configuration, the state and the disk meanwhile. `pause` lets one last."""

import hashlib
import json
import resource
from contextlib import suppress

import psutil

from tests.support.gateway import eventually, key_of


def kill_a_child(stage, random, _pause):
    if children := psutil.Process(stage.wicket.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            random.choice(children).kill()


def restart_a_remote_server(stage, random, pause):
    puppet = random.choice([puppet for puppet in stage.puppets.values() if puppet.process])
    puppet.stop()
    pause(0.5)
    puppet.start()


def freeze_a_server(stage, random, pause):
    remote = [psutil.Process(puppet.process.pid) for puppet in stage.puppets.values() if puppet.process]
    process = random.choice(remote + psutil.Process(stage.wicket.process.pid).children())
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        pause(3)
        process.resume()


def change_a_persona(stage, random, _pause):
    stage.wicket.config["personas"]["writer"]["deny"] = [f"{random.choice(list(stage.puppets))}__recall"]
    _reload(stage)


def replace_a_server(stage, random, _pause):
    entry = stage.wicket.config["servers"][random.choice(list(stage.puppets))]
    entry["headers" if "url" in entry else "env"] = {"Edition": str(random.randrange(10**5))}
    _reload(stage)


def break_the_configuration(stage, _random, _pause):
    stage.wicket.path.write_text("servers: [")
    eventually(lambda: stage.status()["config_error"])
    _reload(stage)


def remove_a_caller_in_a_bad_edit(stage, random, pause):
    wicket, name = stage.wicket, f"leaver-{len(stage.outcasts)}"
    wicket.config["callers"][name] = {"persona": "admin", "key": key_of(name)}
    _reload(stage)
    assert wicket.get("/api/status", name).status_code == 403, f"{name} was never let in"
    del wicket.config["callers"][name]
    servers = wicket.config["servers"]
    first = next(iter(servers))
    fault = random.choice(
        [
            {"nonsense": True},
            {"servers": servers | {"unlocked": servers[first]}},
            {"servers": servers | {first: servers[first] | {"roots": ["~nobody-has-this-name/reports"]}}},
        ]
    )
    content = (json.dumps(wicket.config | fault, indent=2) + random.choice(["", "]"])).encode()
    wicket.path.write_bytes(content)
    eventually(lambda: hashlib.sha256(content).hexdigest().startswith(stage.status()["applied"]["keys"]))
    stage.outcasts.append(name)
    pause(1)
    _reload(stage)


def pause_while_saving(stage, random, pause):
    content = stage.wicket.path.read_bytes()
    with stage.wicket.path.open("wb", buffering=0) as file:
        file.write(content[: (cut := random.randrange(len(content)))])
        pause(1.5)
        file.write(content[cut:])
    _reload(stage)


def delete_state_files(stage, random, pause):
    """The journal's files stay, as they are one of the accounts that are compared afterwards."""
    wicket = stage.wicket
    stage.disk_changes += 1
    for pattern in ("control.db*", *random.sample(["index.db*", "secret.key", "witness/*", "run/*.json"], 2)):
        for path in wicket.state.glob(pattern):
            path.unlink(missing_ok=True)
    eventually(lambda: stage.status()["control_error"])
    pause(1)
    wicket.run("recover")
    eventually(lambda: wicket.get("/readyz").status_code == 200)
    stage.disk_changes += 1


def fill_the_disk(stage, random, pause):
    wicket, unlimited = stage.wicket, resource.RLIM_INFINITY
    process, room = psutil.Process(wicket.process.pid), random.randrange(2000)
    stage.disk_changes += 1
    process.rlimit(resource.RLIMIT_FSIZE, (wicket.journal_files()[-1].stat().st_size + room, unlimited))
    try:
        pause(1.5)
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    eventually(lambda: wicket.get("/readyz").status_code == 200)
    stage.disk_changes += 1


def _reload(stage):
    stage.wicket.save()
    digest = hashlib.sha256(stage.wicket.path.read_bytes()).hexdigest()
    eventually(lambda: digest.startswith((status := stage.status())["config"]) and not status["config_error"])


# The groups run side by side. Each has the longest calm between its mishaps, in seconds.
MISHAPS = {
    (kill_a_child, restart_a_remote_server, freeze_a_server): 2,
    (change_a_persona, replace_a_server, break_the_configuration, remove_a_caller_in_a_bad_edit, pause_while_saving): 3,
    (fill_the_disk, delete_state_files): 20,
}


def keep_causing(stage, ledger, random, ended, group):
    """In whole rounds, so that even a short soak has every mishap."""

    def pause(longest):
        ended.wait(random.uniform(0.2, 1) * longest)

    ended.wait(random.uniform(0.5, 1.5))
    while True:
        for mishap in random.sample(group, len(group)):
            ledger.count(mishap.__name__)
            mishap(stage, random, pause)
            pause(MISHAPS[group])
        if ended.is_set():
            return
