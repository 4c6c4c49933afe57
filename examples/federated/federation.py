"""Runs a Flower app on a SuperLink and SuperNodes that listen on 127.0.0.1 only. POSIX only."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

HOST = "127.0.0.1"
# Its input closes when this process leaves `process_group` or dies, even by SIGKILL.
GUARD = "import os, signal, sys; sys.stdin.read(); os.killpg(0, signal.SIGKILL)"


class FederationError(RuntimeError):
    pass


@contextlib.contextmanager
def process_group():
    """Yields the id of a new process group, whose members do not outlive the block."""
    command = [sys.executable, "-c", GUARD]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as guard:
        yield guard.pid


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def environment(folder):
    return {
        **os.environ,
        # Flower starts its own programs by name.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "FLWR_HOME": str(folder),
        "TMPDIR": str(folder),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25",
        "no_proxy": HOST,
        "NO_PROXY": HOST,
    }


def log_tails(folder):
    """The end of what each process printed."""
    logs = sorted(folder.glob("*/log"))
    return "\n".join(
        f"--- {log.parent.name}\n{log.read_text(errors='replace')[-2500:]}" for log in logs
    )


def run_federation(app, folder, clients, run_config, timeout):
    """Runs `app` to its end, with the settings in the TOML file `run_config`.

    All state and logs are in `folder`. Each SuperNode has its number as "client" in its config.
    """
    deadline = time.monotonic() + timeout
    link_port, *node_ports = free_ports(1 + clients)
    link = f"{HOST}:{link_port}"
    processes = {}

    def start(name, *command):
        home = folder / name
        home.mkdir(exist_ok=True)
        with open(home / "log", "w") as log:
            processes[name] = subprocess.Popen(
                list(map(str, command)),
                cwd=home,
                env=environment(home),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                process_group=group,
            )

    def wait_until(is_done):
        while not is_done():
            for name, process in processes.items():
                if name != "run" and process.poll() is not None:
                    raise FederationError(f"{name} stopped.\n{log_tails(folder)}")
            if time.monotonic() > deadline:
                raise FederationError(f"Not done after {timeout:g} s.\n{log_tails(folder)}")
            time.sleep(0.1)

    # Without TLS, which is safe only because nothing leaves this machine.
    local = ["--insecure", "--host", HOST, "--port"]
    try:
        with process_group() as group:
            # A SuperExec that the SuperLink started itself would leave the process group.
            start("superlink", "flower-superlink", *local, link_port, "--isolation", "process")
            wait_until(lambda: is_listening(link_port))
            start("superexec", "flower-superexec", "--insecure", "--runtime-api-address", link)
            for client, port in enumerate(node_ports):
                node = ["--superlink", link, "--node-config", f"client={client}"]
                start(f"supernode-{client}", "flower-supernode", *local, port, *node)
            (folder / "run").mkdir()
            (folder / "run" / "config.toml").write_text(
                '[superlink]\ndefault = "loopback"\n\n'
                f'[superlink.loopback]\naddress = "{link}"\ninsecure = true\n'
            )
            start("run", "flwr", "run", app, "loopback", "--stream", "--run-config", run_config)
            wait_until(lambda: processes["run"].poll() is not None)
    finally:
        for process in processes.values():
            process.kill()
            process.wait()
    if processes["run"].returncode:
        raise FederationError(f"flwr run failed.\n{log_tails(folder)}")
