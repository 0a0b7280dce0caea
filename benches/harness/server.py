"""A Redis for one measurement."""

import os
import resource
import shutil
import socket
import statistics
import subprocess
import time

from .drivers import PATIENCE_S, WORK, BenchError

# Linux takes milliseconds to find a free port once 14,000 lead to one address. A real crowd has many
# hosts, so this one spreads over several addresses.
HOSTS = [f"127.0.0.{number}" for number in range(1, 9)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def redis_url(port: int) -> str:
    return f"redis://127.0.0.1:{port}"


class Connection:
    """Enough of a client for commands whose reply is one string or number."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")

    def ask(self, command: str) -> str:
        self.socket.sendall(command.encode() + b"\r\n")
        line = self.replies.readline().decode().strip()
        if line.startswith("$"):
            return self.replies.read(int(line[1:]) + 2).decode()
        if not line.startswith(("+", ":")):
            raise BenchError(f"Redis answered {command} with {line!r}")
        return line[1:]

    def round_trip_us(self) -> float:
        times = []
        for _ in range(300):
            began = time.perf_counter()
            self.ask("PING")
            times.append(time.perf_counter() - began)
        return statistics.median(times) * 1e6


class Redis:
    def __init__(self) -> None:
        program = os.environ.get("REDIS_SERVER", "redis-server")
        if not shutil.which(program):
            raise BenchError(
                f"{program} is missing; install Redis, or set REDIS_SERVER"
            )
        self.port = free_port()
        self.url = redis_url(self.port)
        options = ["--bind", *HOSTS, "--port", str(self.port), "--save", ""]
        # Redis keeps 32 files for itself.
        most_clients = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 32, 100_000)
        options += ["--maxclients", str(most_clients)]
        self.process = subprocess.Popen(
            [program, *options], cwd=WORK, stdout=subprocess.DEVNULL
        )
        for _ in range(200):
            try:
                self.connection = Connection(self.port)
                return
            except ConnectionRefusedError:
                time.sleep(0.05)
        self.stop()
        raise BenchError(f"{program} did not start")

    def info(self, section: str) -> dict[str, str]:
        lines = self.connection.ask(f"INFO {section}").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def cpu_seconds(self) -> float:
        cpu = self.info("cpu")
        return float(cpu["used_cpu_sys"]) + float(cpu["used_cpu_user"])

    def version(self) -> str:
        server = self.info("server")
        if "valkey_version" in server:
            return f"Valkey {server['valkey_version']}"
        return f"Redis {server['redis_version']}"

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
