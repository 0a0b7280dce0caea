"""Builds and runs the programs that speak the line protocol of benches/drivers.md."""

import functools
import os
import select
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from .plan import Language

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
WORK = ROOT / "target" / "peers"
REDISSON = "4.8.0"
PATIENCE_S = 15


class BenchError(Exception):
    """A measurement that cannot give figures."""


def output_of(*command: str, cwd: Path = ROOT) -> str:
    if not shutil.which(command[0]):
        raise BenchError(
            f"{command[0]} is missing; install it, or leave its part out (--help)"
        )
    done = subprocess.run(
        command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode:
        raise BenchError(f"failed: {' '.join(command)}")
    return done.stdout.strip()


@functools.cache
def build(language: Language) -> list[str]:
    """Returns the command that starts the driver."""
    if language == "rust":
        features = "--features=lock-runtime/mysql,lock-runtime/postgres,await-release"
        output_of("cargo", "build", "--release", "--package", "lock-bench", features)
        return [str(TARGET / "release" / "lock-bench")]
    if language == "go":
        output_of(
            "go", "build", "-o", str(WORK / "go-driver"), cwd=ROOT / "benches" / "go"
        )
        return [str(WORK / "go-driver")]
    class_path = output_of(str(ROOT / "benches" / "java" / "build"), REDISSON)
    return ["java", "-Xms1g", "-XX:+UseParallelGC", "-cp", class_path, "Driver"]


class Driver:
    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe)
        assert self.process.stdin and self.process.stdout
        self.commands, self.replies = self.process.stdin, self.process.stdout

    def send(self, *words: object) -> None:
        self.commands.write(" ".join(map(str, words)).encode() + b"\n")
        self.commands.flush()

    def expect(self, word: str, patience_s: float = PATIENCE_S) -> list[int]:
        """The numbers in the next reply, which must start with `word`."""
        ready = select.select([self.replies], [], [], patience_s)[0]
        if not ready:
            raise BenchError(f"no reply {word!r} within {patience_s:g} s")
        reply = self.replies.readline().decode().split()
        if reply[:2] != ["=", word]:
            raise BenchError(" ".join(reply[1:]) or "the driver has ended")
        return [int(number) for number in reply[2:]]

    def open(self, setting: str, url: str, clients: int) -> None:
        self.send("open", setting, url, clients)
        self.expect("opened")

    def close(self) -> None:
        self.send("close")
        self.expect("closed")

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def cpu_seconds(self) -> float:
        fields = (
            Path(f"/proc/{self.process.pid}/stat")
            .read_text()
            .rpartition(")")[2]
            .split()
        )
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.replies.close()
        with suppress(BrokenPipeError):
            self.commands.close()

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None
