"""Who takes part, and in what."""

from dataclasses import dataclass
from typing import Literal

Language = Literal["rust", "java", "go"]

# One round's figures by name; a contender's rounds; and those by row, then by contender.
Sample = dict[str, float]
Row = dict[str, list[Sample]]
Results = dict[str, Row]

OURS = "ours"
FLOOR = "floor"


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    language: Language
    # It differs from its library's default only in how it waits.
    retry_only: bool = False
    fair: bool = False


CONTENDERS = {
    contender.name: contender
    for contender in [
        Contender(OURS, "lock-runtime", "rust", fair=True),
        Contender(FLOOR, "bare SET NX + DEL", "rust"),
        Contender("rslock", "rslock", "rust"),
        Contender("rslock-5ms", "rslock, 5 ms retry", "rust", retry_only=True),
        Contender("rslock-1ms", "rslock, 1 ms retry", "rust", retry_only=True),
        Contender("redisson", "Redisson", "java"),
        Contender("redisson-tuned", "Redisson, tuned", "java"),
        Contender("redisson-fair", "Redisson, fair lock", "java", fair=True),
        Contender("redsync", "redsync", "go"),
        Contender("redsync-5ms", "redsync, 5 ms retry", "go", retry_only=True),
        Contender("redsync-1ms", "redsync, 1 ms retry", "go", retry_only=True),
        Contender("rueidislock", "rueidislock", "go"),
        Contender("rueidislock-tuned", "rueidislock, tuned", "go"),
    ]
}


@dataclass(frozen=True)
class Load:
    """Tasks that lock and unlock as fast as they can."""

    clients: int
    tasks_each: int
    body_us: int = 0
    one_key: bool = True
    delayed: bool = False

    @property
    def title(self) -> str:
        tasks = f"{self.tasks_each} task{'s' if self.tasks_each > 1 else ''}"
        if not self.one_key:
            return f"{tasks}, distinct keys"
        body = f"{self.body_us / 1000:g} ms" if self.body_us else "empty"
        delay = ", 1 ms network" if self.delayed else ""
        return f"One key, {self.clients} clients × {tasks}, {body} body{delay}"

    def suits(self, contender: Contender) -> bool:
        return contender.name != FLOOR if self.one_key else not contender.retry_only


LOADS = {
    "single": Load(1, 1, one_key=False),
    "distinct": Load(1, 256, one_key=False),
    "hot": Load(4, 16),
    "hot-body": Load(4, 16, body_us=1000),
    "spread": Load(16, 1),
    "spread-body": Load(16, 1, body_us=1000),
    "hot-delay": Load(4, 16, delayed=True),
    "hot-body-delay": Load(4, 16, body_us=1000, delayed=True),
    "spread-delay": Load(16, 1, delayed=True),
    "spread-body-delay": Load(16, 1, body_us=1000, delayed=True),
}

OTHER_ROWS = {
    "handover": "Release to next body, in another process",
    "requests": "Requests for each hand-over",
    "held": "Locks held for 3 leases",
    "waiters": "Tasks waiting on one key, half cancelled",
    "compile": "Compile time of 200 functions",
}

TITLES = {name: load.title for name, load in LOADS.items()} | OTHER_ROWS

WAITING_CLIENTS = (2, 4, 8, 16, 32, 64)
HELD_LOCKS = (10_000, 100_000)
HELD_LEASE_S = 10
WAITING_TASKS = (1_000, 10_000)
