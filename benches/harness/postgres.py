"""A PostgreSQL with its default, durable commits."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from .drivers import BenchError, output_of
from .server import free_port


def find_programs() -> Path:
    """Debian keeps the server's programs off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join([*os.get_exec_path(), *map(str, debian)])
    initdb = shutil.which("initdb", path=path)
    if not initdb:
        raise BenchError("initdb is missing; install PostgreSQL, or leave out its rows")
    return Path(initdb).resolve().parent


class Postgres:
    def __init__(self) -> None:
        self.programs = find_programs()
        self.port = port = free_port()
        self.url = f"postgres://postgres@127.0.0.1:{port}/postgres"
        # /tmp is often in memory, where a commit costs nothing.
        self.home = tempfile.TemporaryDirectory(prefix="lock-bench-", dir="/var/tmp")
        initdb = ["-U", "postgres", "-A", "trust", "--no-sync", "--no-locale"]
        if self._start("initdb", *initdb, "-E", "UTF8").wait():
            raise self._failure("initdb failed")
        # Otherwise the first rounds would share the disk with the writing of initdb's files.
        os.sync()
        listen = ["-h", "127.0.0.1", "-k", "", "-p", str(port)]
        self.process = self._start("postgres", *listen, "-N", "700")
        is_ready = [str(self.programs / "pg_isready"), "--quiet", "--dbname", self.url]
        for _ in range(200):
            if not subprocess.run(is_ready, check=False).returncode:
                return
            time.sleep(0.05)
        failure = self._failure("PostgreSQL did not start")
        self.stop()
        raise failure

    def _start(self, program: str, *options: str) -> subprocess.Popen[bytes]:
        # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        if nobody:
            os.chown(self.home.name, nobody.pw_uid, nobody.pw_gid)
        with Path(self.home.name, "log").open("w") as log:
            return subprocess.Popen(
                [self.programs / program, "-D", "data", *options],
                cwd=self.home.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=nobody.pw_uid if nobody else None,
                group=nobody.pw_gid if nobody else None,
            )

    def _failure(self, what: str) -> BenchError:
        return BenchError(f"{what}: {Path(self.home.name, 'log').read_text()[-300:]}")

    def version(self) -> str:
        query = ["-c", "SHOW server_version", "-c", "SHOW fsync"]
        query += ["-c", "SHOW synchronous_commit"]
        psql = str(self.programs / "psql")
        version, fsync, commit = output_of(psql, "-XAt", *query, self.url).splitlines()
        return f"{version.split()[0]}, fsync {fsync}, synchronous_commit {commit}"

    def log_bytes(self) -> int:
        """How much it has written to its log so far."""
        query = "SELECT pg_current_wal_insert_lsn() - '0/0'"
        return int(output_of(str(self.programs / "psql"), "-XAtc", query, self.url))

    def stop(self) -> None:
        # Unlike SIGKILL, this also ends its other processes and frees its shared memory.
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        self.home.cleanup()
