"""The manual's walk-through and examples, as they are written."""

import os
import re
import subprocess
from pathlib import Path

from conftest import BINARY, ROOT, Daemon, run_page, wakecast


def test_the_walk_through_alerts_once_and_ends_with_a_better_model(tmp_path):
    printed = run_page("first-rig.md", tmp_path)
    quiet, drifting = re.findall(r"^alerts: (.*)", printed, re.MULTILINE)
    assert "drift" not in quiet and "drift" in drifting
    before, after = (
        wakecast("eval", tmp_path / f"{name}.safetensors", tmp_path / "later/lab") for name in ("model", "tuned")
    )
    assert after["rmse"] < 0.8 * before["rmse"]
    assert (tmp_path / "report.html").stat().st_size > 0


def test_the_embedded_monitor_scores():
    command = [BINARY.parent / "examples/embed", ROOT / "models/cylinder.safetensors"]
    *scores, total = subprocess.check_output(command, text=True).splitlines()
    assert total == f"{len(scores)} windows" and len(scores) > 1 and "NaN" not in scores[0]


def test_bash_completes_a_command():
    script = 'source <("$0" completions bash); COMP_WORDS=(wakecast cal); COMP_CWORD=1; _wakecast wakecast cal wakecast'
    assert subprocess.check_output(["bash", "-c", script + '; echo "$COMPREPLY"', BINARY], text=True) == "calibrate\n"


def addresses_of(pid):
    """The local address of each of the process's internet sockets, as the kernel writes it."""
    inodes = {os.readlink(link).removeprefix("socket:[").rstrip("]") for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6", "udp", "udp6", "raw", "raw6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    return [row[1].split(":")[0] for row in rows if row[9] in inodes]


def test_by_default_every_socket_is_on_loopback(start, tmp_path):
    rig = f"model = '{ROOT}/models/cylinder.safetensors'\n[[source]]\nkind = 'tcp'"
    for begin in (lambda: start(rig), lambda: Daemon("demo", f"--dir={tmp_path}", "--seconds=30")):
        daemon = begin()
        daemon.wait_for("status")
        addresses = addresses_of(daemon.process.pid)
        daemon.stop()
        assert len(addresses) >= 3 and set(addresses) == {"0100007F"}
