"""The rows in which many processes wait for one key."""

import itertools
import time
from contextlib import ExitStack
from dataclasses import dataclass

from .drivers import PATIENCE_S, BenchError, Driver
from .plan import (
    CONTENDERS,
    CROWDS_ON_MYSQL,
    CROWDS_ON_POSTGRES,
    LARGEST_CROWD,
    OURS,
    SMALL_CROWD,
    Contender,
)
from .results import Sample
from .server import HOSTS, Redis
from .session import WAIT_MS
from .stage import Stage

# A member has about a dozen open files, and the usual limit for a process is 4,096.
MEMBERS_IN_A_PROCESS = 250
BYSTANDER_LEASE_MS = 3000
# How long the crowd waits while the server's load is measured. That is one lease of the
# bystander's, and one heartbeat of those far back.
WAITING_S = BYSTANDER_LEASE_MS / 1000
# A crowd that has not entered this long after the release has collapsed.
COLLAPSED_AFTER_S = 10
CIRCLING_S = 1.5
# Waiters that are far back slow down after their second request.
SLOWING_DOWN_S = 1
# Between arrivals whose order is checked. A request must reach the server before the next is sent.
ARRIVAL_GAP_MS = 20


@dataclass(frozen=True, order=True)
class Entry:
    began_us: int
    ended_us: int


class Crowd:
    def __init__(
        self, drivers: list[Driver], sizes: list[int], setting: str, url: str
    ) -> None:
        self.drivers, self.size = drivers, sum(sizes)
        for driver, size, host in zip(drivers, sizes, itertools.cycle(HOSTS)):
            driver.send("gather", setting, url.replace(HOSTS[0], host), size)
        for driver in drivers:
            driver.expect("gathered", PATIENCE_S + self.size / 50)

    @property
    def settling_s(self) -> float:
        """Time for every member's first request to be served."""
        return 0.3 + self.size / 1500

    def rush(self, key: str, seconds: float = 0, body_ms: int = 0) -> None:
        """Each member takes the key once, and again for as long as `seconds` lasts."""
        for driver in self.drivers:
            driver.send("rush", key, round(seconds * 1000), *[body_ms] * bool(body_ms))
        for driver in self.drivers:
            driver.expect("rushing")

    def line_up(self, key: str) -> None:
        """Each member takes the key once, and they ask one after another."""
        [driver] = self.drivers
        driver.send("line-up", key, ARRIVAL_GAP_MS)
        driver.expect("lined-up", PATIENCE_S + self.size * ARRIVAL_GAP_MS / 1000)

    def overtakers(self) -> int:
        """How many of those who lined up entered before a member who had asked earlier."""
        [driver] = self.drivers
        driver.send("order")
        places = driver.expect("order")
        return sum(place > min(places[turn:]) for turn, place in enumerate(places))

    def entries(self) -> tuple[list[Entry], int]:
        """The bodies in order of time, and how many members failed or are still waiting."""
        patience_s = COLLAPSED_AFTER_S * max(1, self.size / 1000)
        for driver in self.drivers:
            driver.send("entries", round(patience_s * 1000))
        entries, unfinished = [], 0
        for driver in self.drivers:
            missing, *moments = driver.expect("entered", patience_s + PATIENCE_S)
            unfinished += missing
            pairs = zip(moments[::2], moments[1::2], strict=True)
            entries += [Entry(began, ended) for began, ended in pairs]
        entries.sort()
        if any(b.began_us < a.ended_us for a, b in itertools.pairwise(entries)):
            raise BenchError("two bodies overlapped")
        return entries, unfinished


def gather(
    stage: Stage, contender: Contender, url: str, sizes: list[int], cleanup: ExitStack
) -> Crowd:
    """Starts a process for each of `sizes`. Redisson's members all live in the warm JVM."""
    if contender.language == "java":
        return Crowd([stage.driver(contender)], [sum(sizes)], contender.setting, url)
    drivers = [stage.new_driver(contender, cleanup) for _ in sizes]
    return Crowd(drivers, sizes, contender.setting, url)


def hold_new_key(stage: Stage, contender: Contender, url: str) -> str:
    holder, key = stage.driver(contender), stage.session.new_key()
    holder.open(contender.setting, url, 1)
    holder.send("lock", contender.setting, key, WAIT_MS)
    holder.expect("locked")
    return key


def release(
    stage: Stage, contender: Contender, crowd: Crowd
) -> tuple[list[Entry], float]:
    """Lets the crowd in. Returns its entries, and the seconds until the last of them."""
    holder = stage.driver(contender)
    holder.send("unlock")
    [released_us] = holder.expect("unlocked")
    entries, unfinished = crowd.entries()
    if unfinished:
        raise BenchError(f"collapsed: {len(entries):,} of {crowd.size:,} entered")
    if entries[0].began_us < released_us:
        raise BenchError("a waiter entered before the release")
    return entries, (entries[-1].began_us - released_us) / 1e6


def watch(redis: Redis, seconds: float) -> tuple[float, float, float]:
    """The server's CPU time over that long, with the moments of the start and the end, in µs."""
    before, began = redis.cpu_seconds(), time.time()
    time.sleep(seconds)
    return (redis.cpu_seconds() - before) * 1e6, began * 1e6, time.time() * 1e6


def cpu_for_a_hand_over(stage: Stage, redis: Redis, crowd: Crowd) -> float:
    """Each member rejoins the line after its body, so that the line keeps its length."""
    crowd.rush(stage.session.new_key(), crowd.settling_s + CIRCLING_S + 0.1)
    time.sleep(crowd.settling_s)
    cpu_us, began_us, ended_us = watch(redis, CIRCLING_S)
    entries, unfinished = crowd.entries()
    hand_overs = sum(began_us <= entry.began_us < ended_us for entry in entries)
    if unfinished or not hand_overs:
        raise BenchError(
            f"collapsed when {crowd.size:,} kept rejoining the line: "
            f"{hand_overs:,} entered in {CIRCLING_S:g} s, and {unfinished:,} never finished"
        )
    return cpu_us / hand_overs


def small_crowd(stage: Stage, contender: Contender) -> Sample:
    with ExitStack() as cleanup:
        redis = stage.new_redis(cleanup)
        crowd = gather(stage, contender, redis.url, [SMALL_CROWD], cleanup)
        sample = {"small_us": cpu_for_a_hand_over(stage, redis, crowd)}
        stage.driver(contender).close()
        return sample


def large_crowd(stage: Stage, contender: Contender, size: int, circles: bool) -> Sample:
    sizes = [
        min(MEMBERS_IN_A_PROCESS, size - gathered)
        for gathered in range(0, size, MEMBERS_IN_A_PROCESS)
    ]
    with ExitStack() as cleanup:
        redis = stage.new_redis(cleanup)
        key = hold_new_key(stage, contender, redis.url)
        crowd = gather(stage, contender, redis.url, sizes, cleanup)
        library = CONTENDERS[OURS] if contender.is_peer else contender
        bystander = stage.new_driver(library, cleanup)
        bystander.open(OURS, redis.url, 1)
        bystander.send("hold", OURS, 1, BYSTANDER_LEASE_MS)
        bystander.expect("holding")

        def bystander_lost() -> int:
            bystander.send("let-go")
            return bystander.expect("lost")[0]

        crowd.rush(key)
        time.sleep(crowd.settling_s + SLOWING_DOWN_S)
        cpu_us, began_us, ended_us = watch(redis, WAITING_S)
        busy = 100 * cpu_us / (ended_us - began_us)
        clients = redis.info("clients")
        sample = {"size": size, "busy_percent": busy}
        sample["connections"] = int(clients["connected_clients"])
        try:
            _, sample["all_in_s"] = release(stage, contender, crowd)
            if circles:
                sample["large_us"] = cpu_for_a_hand_over(stage, redis, crowd)
        except BenchError as error:
            fate = "lost" if bystander_lost() else "kept"
            refused = redis.info("stats")["rejected_connections"]
            raise BenchError(
                f"{error}; Redis was {busy:.0f}% busy while they waited, and refused "
                f"{refused} connections past its {clients['maxclients']}; "
                f"the bystander {fate} its lock"
            ) from error
        sample["refused"] = int(redis.info("stats")["rejected_connections"])
        sample["bystander_lost"] = bystander_lost()
        stage.driver(contender).close()
        return sample


def measure(stage: Stage) -> None:
    size = stage.settings.crowd
    stage.repeat(lambda it: small_crowd(stage, it) | large_crowd(stage, it, size, True))


def largest(stage: Stage) -> None:
    stage.repeat(lambda it: large_crowd(stage, it, LARGEST_CROWD, False))


def database_crowd(
    stage: Stage, contender: Contender, size: int, in_turn: bool
) -> Sample:
    """Only a crowd that arrives in turn has an order to check."""
    with ExitStack() as cleanup:
        database = stage.new_database(cleanup)
        key = hold_new_key(stage, contender, database.url)
        crowd = gather(stage, contender, database.url, [size], cleanup)
        if in_turn:
            crowd.line_up(key)
        else:
            crowd.rush(key)
            time.sleep(size / 100)
        time.sleep(SLOWING_DOWN_S)
        before, began = database.log_bytes(), time.monotonic()
        time.sleep(WAITING_S)
        written = database.log_bytes() - before
        sample = {f"log_{size}": written / 1000 / (time.monotonic() - began)}
        _, sample[f"all_in_{size}"] = release(stage, contender, crowd)
        if in_turn:
            sample[f"overtakers_{size}"] = crowd.overtakers()
        stage.driver(contender).close()
        return sample


def on_database(stage: Stage) -> None:
    on_mysql = stage.plan.store == "mysql"

    def one_round(contender: Contender) -> Sample:
        sample: Sample = {}
        for size in CROWDS_ON_MYSQL if on_mysql else CROWDS_ON_POSTGRES:
            sample |= database_crowd(stage, contender, size, in_turn=on_mysql)
        return sample

    stage.repeat(one_round)
