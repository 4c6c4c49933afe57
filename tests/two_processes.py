"""Runs a script as two worker processes that can reach only each other."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from support import ROOT

TIMEOUT = 180

# TensorFlow's server listens on every interface, and JAX's collectives on the host name's. So the
# workers get Linux namespaces in which there is only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-ec"]
LOOPBACK = "ip link set lo up; hostname 127.0.0.1"
# `timeout` ends the workers even if pytest is killed. The first to fail ends the other.
START_BOTH = f"""{LOOPBACK}
for index in 0 1; do
    (timeout --foreground -s KILL {TIMEOUT} "$0" "$1" $index $index.json || kill -s KILL 0) &
done
wait"""


def run_two(script, folder):
    """Each gets its index and the path of a JSON file to write. Returns what they wrote."""
    environment = {key: x for key, x in os.environ.items() if "_proxy" not in key.lower()}
    environment |= {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    environment["PATH"] += ":/usr/sbin:/sbin"
    if not shutil.which("unshare"):
        pytest.skip("a private network needs Linux's unshare")
    trial = subprocess.run(
        [*ISOLATED, LOOPBACK], env=environment, capture_output=True, text=True, timeout=TIMEOUT
    )
    if trial.returncode:
        pytest.skip(f"this system allows no private network: {trial.stderr}")

    with (folder / "log").open("w") as log:
        command = [*ISOLATED, START_BOTH, sys.executable, script]
        group = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            group.wait(TIMEOUT + 10)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group.pid, signal.SIGKILL)
            group.wait()
    assert group.returncode == 0, (folder / "log").read_text()[-3000:]
    return [json.loads((folder / f"{index}.json").read_text()) for index in range(2)]
