"""A MySQL or a MariaDB whose commits are durable, in the binary log too."""

import functools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from .drivers import BenchError, output_of
from .server import free_port


def is_mariadb(server: str) -> bool:
    return "MariaDB" in output_of(server, "--version")


def find(name: str) -> str:
    """Debian keeps servers off a user's PATH."""
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    program = shutil.which(name, path=path)
    if not program:
        raise BenchError(f"{name} is missing; install it, or leave out MySQL's rows")
    return program


@functools.cache
def programs() -> tuple[str, str]:
    """Installs the server and the client if they are missing. MariaDB's client suits MySQL too."""
    chosen = os.environ.get("MYSQL_SERVER")
    need = "need_mariadb" if chosen else "need_mysql"
    script = f'. scripts/lib/install.sh && {need} >&2 && echo "$PATH" && echo "$MYSQLD"'
    os.environ["PATH"], _, mysqld = output_of("bash", "-c", script).partition("\n")
    return find(chosen or mysqld), find("mariadb")


class MySql:
    def __init__(self) -> None:
        server, client = programs()
        self.port = port = free_port()
        # lock-runtime would prefer the TLS that MySQL offers, and its peers would not.
        self.url = f"mysql://root@127.0.0.1:{port}/bench?ssl-mode=DISABLED"
        self._client = [client, "--no-defaults", "--host=127.0.0.1", f"--port={port}"]
        self._client += ["--user=root", "--skip-ssl", "--batch", "--skip-column-names"]
        if is_mariadb(server):
            install = [find("mariadb-install-db"), "--skip-test-db"]
            install += ["--auth-root-authentication-method=normal"]
            # These are MySQL's defaults.
            options = ["--log-bin=binlog", "--sync-binlog=1", "--binlog-format=ROW"]
        else:
            install, options = [server, "--initialize-insecure"], ["--mysqlx=OFF"]
        options += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket"]

        # /tmp is often in memory, where a commit costs nothing.
        self.home = tempfile.TemporaryDirectory(prefix="lock-bench-", dir="/var/tmp")
        self.log = Path(self.home.name, "log")
        try:
            self._start(*install)
            if self.process.wait():
                raise self._failure("MySQL made no data directory")
            # Otherwise the first rounds would share the disk with the writing of those files.
            os.sync()
            self._start(server, *options, "--max-connections=2000")
            self._create_database()
        except BaseException:
            self.stop()
            raise

    def _start(self, program: str, *options: str) -> None:
        # The server runs as root only when it is told to.
        user = ["--user=root"] if os.geteuid() == 0 else []
        data = f"--datadir={self.home.name}/data"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [program, "--no-defaults", data, *user, *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _create_database(self) -> None:
        """Tries until the server answers."""
        create = [*self._client, "--execute=CREATE DATABASE bench"]
        deadline = time.monotonic() + 30
        while subprocess.run(create, capture_output=True, check=False).returncode:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self._failure("MySQL did not start")
            time.sleep(0.05)

    def _failure(self, what: str) -> BenchError:
        return BenchError(f"{what}: {self.log.read_text()[-600:]}")

    def _ask(self, query: str) -> str:
        return output_of(*self._client, f"--execute={query}")

    def version(self) -> str:
        names = ["innodb_flush_log_at_trx_commit", "log_bin", "sync_binlog"]
        query = ", @@".join(["SELECT @@version", *names])
        version, *values = self._ask(query).split("\t")
        return ", ".join([version, *map(" ".join, zip(names, values, strict=True))])

    def log_bytes(self) -> int:
        """How much it has written to its binary log so far."""
        files = self._ask("SHOW BINARY LOGS").splitlines()
        return sum(int(file.split("\t")[1]) for file in files)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.home.cleanup()
