"""The rows in which lock-runtime alone handles very many locks, permits or waiters."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

from .drivers import BenchError, Driver
from .plan import (
    HELD_LEASE_S,
    HELD_LOCKS,
    PERMITS,
    WAITING_TASKS,
    Contender,
)
from .results import Sample
from .stage import Stage


def take(driver: Driver, contender: Contender, key: str, count: int) -> None:
    driver.send("take", contender.setting, key, count)
    driver.expect("taken")


def free(driver: Driver) -> None:
    driver.send("free")
    driver.expect("freed")


def connect(stage: Stage, contender: Contender, url: str) -> None:
    """Opens one client, and lets it open its connections and load its script."""
    driver = stage.driver(contender)
    driver.open(contender.setting, url, 1)
    take(driver, contender, stage.session.new_key(), 2)
    free(driver)


def permits(stage: Stage) -> None:
    def one_round(contender: Contender) -> Sample:
        # A server that one contender has swamped must not be the next one's.
        with ExitStack() as cleanup:
            redis, driver = stage.new_redis(cleanup), stage.driver(contender)
            connect(stage, contender, redis.url)
            began, cpu_before = time.monotonic(), redis.cpu_seconds()
            take(driver, contender, stage.session.new_key(), PERMITS)
            free(driver)
            if int(redis.connection.ask("DBSIZE")):
                raise BenchError("permits were still taken after their release")
            sample = {
                "seconds": time.monotonic() - began,
                "redis_s": redis.cpu_seconds() - cpu_before,
            }
            driver.close()
            return sample

    stage.repeat(one_round)


def start_holding(
    stage: Stage, contender: Contender, count: int, cleanup: ExitStack
) -> Callable[[], Sample]:
    """Takes the locks in a fresh process, so that no memory is reused. Returns what ends them."""

    def hold(driver: Driver, setting: str) -> int:
        """Returns the size of the process beforehand."""
        before = driver.resident_bytes()
        driver.send("hold", setting, count, HELD_LEASE_S * 1000)
        driver.expect("holding")
        return before

    bare = stage.new_driver(contender, cleanup)
    bare.close()  # Its reply shows that the process has finished starting.
    size = hold(bare, "nothing")
    tasks_alone = bare.resident_bytes() - size
    bare.stop()

    redis, locked = stage.new_redis(cleanup), stage.new_driver(contender, cleanup)
    locked.open(contender.setting, redis.url, 1)
    cpu, redis_cpu = locked.cpu_seconds(), redis.cpu_seconds()
    size = hold(locked, contender.setting)
    end = time.monotonic() + stage.settings.hold_s

    def let_go() -> Sample:
        time.sleep(max(0, end - time.monotonic()))
        grown = locked.resident_bytes() - size
        locked.send("let-go")
        [lost] = locked.expect("lost")
        return {
            f"lost_{count}": lost,
            f"bytes_{count}": (grown - tasks_alone) / count,
            f"process_us_{count}": (locked.cpu_seconds() - cpu) * 1e6 / count,
            f"redis_us_{count}": (redis.cpu_seconds() - redis_cpu) * 1e6 / count,
        }

    return let_go


def held(stage: Stage) -> None:
    """The sizes run at the same time, each on a server of its own."""

    def one_round(contender: Contender) -> Sample:
        sample = {"seconds": stage.settings.hold_s}
        with ExitStack() as cleanup:
            endings = [
                start_holding(stage, contender, it, cleanup) for it in HELD_LOCKS
            ]
            for let_go in endings:
                sample |= let_go()
        return sample

    stage.repeat(one_round)


def waiters(stage: Stage) -> None:
    def micros_each(contender: Contender, count: int) -> float:
        driver = stage.driver(contender)
        driver.send("queue", contender.setting, count)
        return driver.expect("queued")[0] / count

    def one_round(contender: Contender) -> Sample:
        # One queue lasts milliseconds, so a round takes the median of several.
        return {
            str(count): statistics.median(
                micros_each(contender, count) for _ in range(5)
            )
            for count in WAITING_TASKS
        }

    stage.repeat(one_round, prepare=lambda it: connect(stage, it, stage.url))
