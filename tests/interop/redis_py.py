"""redis-py's Lock behind the line protocol of benches/drivers.md."""

import importlib
import sys
import time


def main() -> None:
    # By name, because only the environment that scripts/interop makes has it.
    redis = importlib.import_module("redis")
    for line in sys.stdin:
        match line.split():
            case ["open", _, url, "1"]:
                client = redis.Redis.from_url(url)
                reply = "opened"
            case ["lock", _, key, wait_ms]:
                lock = client.lock(
                    key, timeout=30, blocking_timeout=int(wait_ms) / 1000
                )
                reply = f"locked {time.time_ns() // 1000}" if lock.acquire() else "busy"
            case ["unlock"]:
                reply = f"unlocked {time.time_ns() // 1000}"
                lock.release()
            case _:
                reply = f"error unknown command {line!r}"
        print("=", reply, flush=True)


if __name__ == "__main__":
    main()
