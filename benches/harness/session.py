"""The processes of one run, and the single measurement that most rows repeat."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TypeVar

from .drivers import BenchError, Driver
from .plan import Contender, Language, Load, Sample
from .server import Connection, Redis

T = TypeVar("T")

WAIT_MS = 60_000
DELAY_US = 1000


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Session:
    def __init__(
        self, contenders: list[Contender], rounds: int, seconds: float
    ) -> None:
        self.contenders, self.rounds, self.seconds = contenders, rounds, seconds
        self.cleanup = ExitStack()
        self.redis = Redis()
        self.cleanup.callback(self.redis.stop)
        self.facts: dict[str, str] = {}
        self._drivers: dict[tuple[Language, int], Driver] = {}
        self._delayed_port = 0
        self._serials = itertools.count()

    def new_driver(self, language: Language) -> Driver:
        driver = Driver(language)
        self.cleanup.callback(driver.stop)
        return driver

    def driver(self, contender: Contender, process: int = 0) -> Driver:
        """One process for each language lives through the run, so the JVM stays warm."""
        slot = (contender.language, process)
        if slot not in self._drivers:
            self._drivers[slot] = self.new_driver(contender.language)
        return self._drivers[slot]

    def close_clients(self) -> None:
        for driver in self._drivers.values():
            driver.close()
        self.redis.connection.ask("FLUSHALL")

    def interleaved(self, items: list[T]) -> Iterator[T]:
        """Every item in each round, starting from another each time."""
        for round_number in range(self.rounds):
            first = round_number * len(items) // self.rounds
            yield from items[first:] + items[:first]

    def new_key(self) -> str:
        return f"lock:bench:{next(self._serials)}"

    def port(self, delayed: bool) -> int:
        if delayed and not self._delayed_port:
            self._delayed_port = self._start_delay()
        return self._delayed_port if delayed else self.redis.port

    def _start_delay(self) -> int:
        """Starts a proxy whose delay, with its own overhead, comes to DELAY_US."""
        proxy = self.new_driver("rust")
        direct = self.redis.connection.round_trip_us()
        setting = float(DELAY_US)
        for _ in range(3):
            proxy.send("delay", self.redis.port, max(0, round(setting)))
            [port] = proxy.expect("delaying")
            delayed = Connection(port).round_trip_us()
            setting -= delayed - direct - DELAY_US
        measured = f"{direct / 1000:.2f} ms on loopback, {delayed / 1000:.2f} ms with the delay"
        self.facts["Round trip (PING)"] = measured
        note(f"  round trip: {measured}")
        return port

    def run(
        self, contender: Contender, load: Load, seconds: float, process: int = 0
    ) -> Sample:
        """Puts the contender's open clients under the load, and checks exclusion."""
        driver = self.driver(contender, process)
        key = self.new_key() + ("" if load.one_key else ":")
        millis = round(seconds * 1000)
        cpu_before = self.redis.cpu_seconds()
        driver.send(
            "run", contender.name, key, load.tasks_each, load.body_us, millis, WAIT_MS
        )
        in_time, total, overlaps, timeouts, p99, longest = driver.expect("ran")
        where = f"{contender.label}, {load.title}"
        if overlaps:
            raise BenchError(f"{where}: {overlaps} bodies overlapped")
        if timeouts:
            note(f"  {where}: {timeouts} waiters were never woken")
        return {
            "locks": total,
            "rate": in_time / seconds,
            "p99_ms": p99 / 1000,
            "longest_ms": longest / 1000,
            "redis_us": (self.redis.cpu_seconds() - cpu_before) * 1e6 / total,
        }
