"""The rows in which tasks lock and unlock as fast as they can."""

from dataclasses import replace

from .drivers import PATIENCE_S, BenchError
from .plan import ZIPF_KEYS, Contender, Load
from .results import Row, Sample
from .session import WAIT_MS
from .stage import Stage

# An unmeasured run on new clients, which connects them and loads their scripts.
LEAD_IN_S = 0.2
# Rounds on shared keys are this much longer. They then include lock-runtime's pause for other
# libraries, which comes after 2 s, and under Zipf's law the tasks have time to pile up.
SHARED_KEY_FACTOR = 2.25


def run(stage: Stage, contender: Contender, load: Load, seconds: float) -> Sample:
    """Puts the contender's open clients under the load, and checks exclusion."""
    driver, on_redis = stage.driver(contender), stage.plan.store == "redis"
    key = stage.session.new_key() + (":" if load.keys == "distinct" else "")
    millis = round(seconds * 1000)
    words = (contender.setting, key, load.tasks_each, load.body_us, millis, WAIT_MS)
    cpu_before = stage.redis.cpu_seconds() if on_redis else 0
    if load.keys == "zipf":
        driver.send("shop", *words, ZIPF_KEYS)
    else:
        driver.send("run", *words)
    reply = driver.expect("ran", seconds + PATIENCE_S)
    in_time, total, overlaps, timeouts, p99, longest, *slept_us = reply
    if overlaps:
        raise BenchError(f"{overlaps} bodies overlapped")
    if timeouts:
        stage.session.note(f"  {contender.label}: {timeouts} waiters were never woken")
    sample = {
        "locks": total,
        "rate": in_time / seconds,
        "p99_ms": p99 / 1000,
        "longest_ms": longest / 1000,
    }
    if on_redis:
        sample["redis_us"] = (stage.redis.cpu_seconds() - cpu_before) * 1e6 / total
    if slept_us:
        sample["body_ms"] = slept_us[0] / max(in_time, 1) / 1000
    return sample


def rates(stage: Stage) -> None:
    load = stage.plan.load
    assert load
    seconds = stage.settings.seconds
    if load.keys != "distinct":
        seconds *= SHARED_KEY_FACTOR

    def prepare(contender: Contender) -> None:
        stage.driver(contender).open(contender.setting, stage.url, load.clients)
        run(stage, contender, replace(load, keys="distinct", body_us=0), LEAD_IN_S)

    stage.repeat(
        lambda contender: run(stage, contender, load, seconds),
        prepare=prepare,
        leader=Row.fastest_peer,
    )
