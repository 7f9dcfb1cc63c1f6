"""Hosts in network namespaces of their own, which reach each other and nothing else. Linux only."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[1]
_PORT = 6379


class Host:
    def __init__(self, address: str, variables: dict[str, str], beside: "Host | None") -> None:
        """Hosts that are `beside` each other can be linked without being root."""
        self.address, self._variables = address, variables
        self._started: list[subprocess.Popen[Any]] = []
        unshare = [*beside.enter, "unshare", "-n"] if beside else ["unshare", "-rn"]
        # It holds the namespace until its input closes, so it cannot outlive this process.
        self._holder = subprocess.Popen([*unshare, "cat"], stdin=subprocess.PIPE)
        while psutil.Process(self._holder.pid).name() != "cat":
            if self._holder.poll() is not None:
                raise OSError("This system does not allow `unshare -rn`.")
            time.sleep(0.01)
        self.pid = self._holder.pid
        self.enter: list[str] = ["nsenter", f"-t{self.pid}", "-U", "-n", "--preserve-credentials"]
        self.ip("link set lo up")

    def ip(self, words: str) -> None:
        subprocess.run([*self.enter, "ip", *words.split()], check=True)

    def start(self, *command: object, **options: Any) -> subprocess.Popen[Any]:
        words = [*self.enter, *map(str, command)]
        self._started.append(subprocess.Popen(words, env=self._variables, **options))
        return self._started[-1]

    def train(self, arguments: Sequence[str], **options: Any) -> subprocess.Popen[Any]:
        from scripts.arguments import overridden  # By now, the clone is on the path.

        script = ROOT / "scripts" / "train_sim.py"
        return self.start(sys.executable, script, *overridden(arguments), **options)

    def start_ray(self, head: "Host", cores: int = 1, gpus: int = 0) -> None:
        """Make it a node of the cluster whose head is `head`. It returns once the node is up."""
        for _ in range(2):  # Ray draws its ports at random, and now and then one twice.
            try:
                return self._start_node(head, cores, gpus)
            except OSError:
                self.crash()
        return self._start_node(head, cores, gpus)

    def _start_node(self, head: "Host", cores: int, gpus: int) -> None:
        own = [f"--port={_PORT}", "--head", "--include-dashboard=false"]
        node = self.start(
            *(sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block"),
            *(own if head is self else [f"--address={head.ray_address}"]),
            f"--node-ip-address={self.address}",
            f"--num-cpus={cores}",
            f"--num-gpus={gpus}",
            "--object-store-memory=500000000",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        said = ""
        while "--block" not in said:
            if not node.stdout or not (line := node.stdout.readline()):
                raise OSError(f"Ray did not start:\n{said}")
            said += line

    @property
    def ray_address(self) -> str:
        return f"{self.address}:{_PORT}"

    def processes(self) -> list[psutil.Process]:
        """All that runs on it: what was started here, and whatever that started."""
        mine, found = os.readlink(f"/proc/{self.pid}/ns/net"), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if process.pid != self.pid and os.readlink(f"/proc/{process.pid}/ns/net") == mine:
                    found.append(process)
        return found

    def workers(self, role: str) -> list[psutil.Process]:
        """Its Ray actors of the class `role`."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                if "".join(process.cmdline()[:1]).startswith(f"ray::{role}"):
                    found.append(process)
        return found

    def crash(self) -> None:
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
        while self._started:
            self._started.pop().wait()

    def close(self) -> None:
        self.crash()
        self._holder.communicate()


@contextmanager
def network(*, pair: bool = False) -> Iterator[list[Host]]:
    """One host, or a pair on one cable. They share the disk. Models must be on it already."""
    with ExitStack() as stack:
        home = stack.enter_context(TemporaryDirectory(prefix="ray"))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray asks which cloud this is.
        variables = {
            "HF_HOME": str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")),
            **{
                k: v for k, v in os.environ.items() if k not in ("PYOPENGL_PLATFORM", "RAY_ADDRESS")
            },
            **dict.fromkeys(["HOME", "RAY_TMPDIR"], home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # Or whatever else runs here could starve the workers.
            "HF_HUB_OFFLINE": "1",
        }
        variables["HF_HOME"] = os.path.expanduser(variables["HF_HOME"])
        hosts = [Host("10.99.0.1" if pair else "127.0.0.1", variables, None)]
        stack.callback(hosts[0].close)
        if pair:
            hosts.append(Host("10.99.0.2", variables, hosts[0]))
            stack.callback(hosts[1].close)
            hosts[0].ip(f"link add cable type veth peer name cable netns {hosts[1].pid}")
            for host in hosts:
                host.ip(f"address add {host.address}/24 dev cable")
                host.ip("link set cable up")
        yield hosts
