"""The server, the drivers and the rounds of one row. No row inherits anything but the JVMs."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property

from .drivers import BenchError, Driver, build
from .mysql import MySql
from .plan import Contender, Plan
from .postgres import Postgres
from .results import Row, Sample
from .server import Connection, Redis, redis_url
from .session import Session

DELAY_US = 1000


class Stage:
    def __init__(
        self, session: Session, plan: Plan, contenders: list[Contender], once: set[str]
    ) -> None:
        """The contenders named in `once` leave after the first round, unless they lead it."""
        self.session, self.plan, self.settings = session, plan, session.settings
        self.contenders, self._once = contenders, once
        self.row = Row()
        self.cleanup = ExitStack()
        self._drivers: dict[tuple[str, int], Driver] = {}

    @cached_property
    def redis(self) -> Redis:
        return self.new_redis(self.cleanup)

    def new_redis(self, cleanup: ExitStack) -> Redis:
        redis = Redis()
        cleanup.callback(redis.stop)
        self.session.facts["Server"] = redis.version()
        return redis

    def new_database(self, cleanup: ExitStack) -> Postgres | MySql:
        on_mysql = self.plan.store == "mysql"
        database = MySql() if on_mysql else Postgres()
        cleanup.callback(database.stop)
        self.session.facts["MySQL" if on_mysql else "PostgreSQL"] = database.version()
        return database

    @cached_property
    def url(self) -> str:
        if self.plan.store != "redis":
            return self.new_database(self.cleanup).url
        if self.plan.load and self.plan.load.delayed:
            return self._start_delay()
        return self.redis.url

    def new_driver(self, contender: Contender, cleanup: ExitStack) -> Driver:
        driver = Driver(self.session.command(contender))
        cleanup.callback(driver.stop)
        return driver

    def driver(self, contender: Contender, process: int = 0) -> Driver:
        slot = (contender.name, process)
        if slot not in self._drivers:
            if contender.language == "java":
                self._drivers[slot] = self.session.jvm(process)
            else:
                self._drivers[slot] = self.new_driver(contender, self.cleanup)
        return self._drivers[slot]

    def _new_proxy(self, delay_us: int) -> int:
        """The port of a delaying proxy in front of the row's Redis."""
        proxy = Driver(build("rust"))
        self.cleanup.callback(proxy.stop)
        proxy.send("delay", self.redis.port, max(0, delay_us))
        return proxy.expect("delaying")[0]

    def _start_delay(self) -> str:
        """Starts a proxy whose delay, with its own overhead, comes to DELAY_US."""
        if self.session.proxy_delay_us is None:
            direct = self.redis.connection.round_trip_us()
            correction = setting = 0
            for _ in range(3):
                setting = DELAY_US - correction
                delayed = Connection(self._new_proxy(setting)).round_trip_us()
                correction += round(delayed - direct - DELAY_US)
            measured = f"{direct / 1000:.2f} ms on loopback, {delayed / 1000:.2f} ms with the delay"
            self.session.facts["Round trip (PING)"] = measured
            self.session.note(f"  round trip: {measured}")
            self.session.proxy_delay_us = setting
        return redis_url(self._new_proxy(self.session.proxy_delay_us))

    def repeat(
        self,
        measure: Callable[[Contender], Sample],
        *,
        prepare: Callable[[Contender], None] = lambda _: None,
        leader: Callable[[Row], str | None] = lambda _: None,
    ) -> None:
        """Measures every contender in each round, starting from another each time."""
        rounds = self.settings.rounds or self.plan.rounds
        for contender in self.contenders:
            self._attempt(prepare, contender)

        def record(contender: Contender) -> None:
            sample = measure(contender)
            self.row.samples.setdefault(contender.name, []).append(sample)

        running = self.contenders
        for number in range(rounds):
            if number and self.session.is_over_time:
                self.session.note(f"  out of time after {number} of {rounds} rounds")
                break
            first = number * len(running) // rounds
            for contender in running[first:] + running[:first]:
                self._attempt(record, contender)
            if number == 0:
                leaving = self._once - {leader(self.row)}
                running = [it for it in running if it.name not in leaving]
        for contender in self.contenders:
            if contender.language == "java":
                self._attempt(self._close_clients, contender)

    def _close_clients(self, contender: Contender) -> None:
        for driver in self._drivers_of(contender):
            if driver.is_running:
                driver.close()

    def _drivers_of(self, contender: Contender) -> list[Driver]:
        return [it for (name, _), it in self._drivers.items() if name == contender.name]

    def _attempt(self, step: Callable[[Contender], None], contender: Contender) -> None:
        """A contender that fails leaves the row, and its processes are stopped."""
        if contender.name in self.row.failures:
            return
        try:
            step(contender)
        except (BenchError, OSError) as error:
            self.session.note(f"  {contender.label} failed: {error}")
            self.row.failures[contender.name] = str(error)
            self.row.samples.pop(contender.name, None)
            for driver in self._drivers_of(contender):
                driver.stop()
