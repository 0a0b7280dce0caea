"""What lasts through a whole run: its settings, its clock and its warm JVMs."""

import itertools
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass

from .drivers import Driver, build
from .plan import BASELINE, Contender
from .server import Redis

WAIT_MS = 60_000


@dataclass(frozen=True)
class Settings:
    # None for each row's own number.
    rounds: int | None
    seconds: float
    warm_up_s: float
    limit_s: float
    crowd: int
    hold_s: float
    baseline: str | None


class Session:
    def __init__(self, settings: Settings, facts: dict[str, str]) -> None:
        self.settings, self.facts = settings, facts
        self.cleanup = ExitStack()
        # What the proxy must add for a round trip to grow by 1 ms, once that is known.
        self.proxy_delay_us: int | None = None
        self._began = time.monotonic()
        self._jvms: dict[int, Driver] = {}
        self._serials = itertools.count()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_over_time(self) -> bool:
        return self.elapsed_s > self.settings.limit_s

    def note(self, text: str) -> None:
        print(f"[{self.elapsed_s:3.0f} s] {text}", file=sys.stderr, flush=True)

    def new_key(self) -> str:
        return f"lock:bench:{next(self._serials)}"

    def command(self, contender: Contender) -> list[str]:
        if contender.name == BASELINE and self.settings.baseline:
            return [self.settings.baseline]
        return build(contender.language)

    def jvm(self, process: int) -> Driver:
        """A warm JVM, which is replaced only if it has been stopped."""
        if process not in self._jvms or not self._jvms[process].is_running:
            jvm = self._jvms[process] = Driver(build("java"))
            self.cleanup.callback(jvm.stop)
            self.note("warming up a JVM")
            self._warm_up(jvm, is_second=process > 0)
        return self._jvms[process]

    def _warm_up(self, jvm: Driver, is_second: bool) -> None:
        """Runs Redisson's paths until the JVM has compiled them."""
        settings = ["redisson", "redisson-fair", "redisson-tuned"]
        # The ending of the key, and the tasks of each client.
        loads = [(":", 8), ("", 1)]
        millis = round(
            self.settings.warm_up_s * 1000 / (2 * len(settings) * len(loads))
        )
        if is_second:
            # This one only ever passes one key back and forth, with these two settings.
            settings, loads = settings[:2], loads[1:]
        redis = Redis()
        try:
            for setting in settings:
                jvm.open(setting, redis.url, 2)
            for setting, (ending, tasks) in itertools.product(settings * 2, loads):
                key = self.new_key() + ending
                jvm.send("run", setting, key, tasks, 0, millis, WAIT_MS)
                jvm.expect("ran", millis / 1000 + 30)
            jvm.close()
        except BaseException:
            jvm.stop()
            raise
        finally:
            redis.stop()
