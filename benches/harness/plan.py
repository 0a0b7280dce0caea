"""Who takes part, and in what."""

from dataclasses import dataclass
from typing import Literal

Language = Literal["rust", "java", "go"]
Store = Literal["redis", "postgres", "mysql"]

OURS = "ours"
BASELINE = "baseline"
UNAWAITED = "ours-unawaited"
FAIR = "redisson-fair"


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    language: Language
    # None for lock-runtime, which runs on all.
    store: Store | None = "redis"
    # How a waiter learns of a release. A floor is no lock, so it has no waiters.
    kind: Literal["polls", "notified", "floor"] = "polls"
    fair: bool = False

    @property
    def setting(self) -> str:
        """What its driver calls it."""
        return OURS if self.name == BASELINE else self.name

    @property
    def is_peer(self) -> bool:
        return self.store is not None and self.kind != "floor"


CONTENDERS = {
    contender.name: contender
    for contender in [
        Contender(OURS, "lock-runtime", "rust", None, "notified", fair=True),
        Contender(
            UNAWAITED, "await_release = false", "rust", None, "notified", fair=True
        ),
        Contender(BASELINE, "the baseline", "rust", None, "notified", fair=True),
        Contender("floor", "bare SET NX + DEL", "rust", kind="floor"),
        Contender("rslock", "rslock", "rust"),
        Contender("rslock-5ms", "rslock, 5 ms retry", "rust"),
        Contender("rslock-1ms", "rslock, 1 ms retry", "rust"),
        Contender("redisson", "Redisson", "java", kind="notified"),
        Contender("redisson-tuned", "Redisson, tuned", "java", kind="notified"),
        Contender(FAIR, "Redisson, fair lock", "java", kind="notified", fair=True),
        Contender("redsync", "redsync", "go"),
        Contender("redsync-5ms", "redsync, 5 ms retry", "go"),
        Contender("redsync-1ms", "redsync, 1 ms retry", "go"),
        Contender("rueidislock", "rueidislock", "go", kind="notified"),
        Contender("rueidislock-tuned", "rueidislock, tuned", "go", kind="notified"),
        Contender("pg-floor", "bare INSERT + DELETE", "rust", "postgres", "floor"),
        Contender("advisory", "advisory locks", "rust", "postgres", "notified", True),
        Contender(
            "advisory-single",
            "advisory, 1 connection",
            "rust",
            "postgres",
            "notified",
            fair=True,
        ),
        Contender("my-floor", "bare INSERT + DELETE", "rust", "mysql", "floor"),
        Contender("get-lock", "GET_LOCK", "rust", "mysql", "notified"),
        Contender(
            "get-lock-single", "GET_LOCK, 1 connection", "rust", "mysql", "notified"
        ),
    ]
}


@dataclass(frozen=True)
class Load:
    """Tasks that lock and unlock as fast as they can."""

    clients: int
    tasks_each: int
    keys: Literal["one", "distinct", "zipf"] = "one"
    body_us: int = 0
    delayed: bool = False

    @property
    def title(self) -> str:
        tasks = f"{self.tasks_each} task{'s' if self.tasks_each > 1 else ''}"
        delay = ", 1 ms network" if self.delayed else ""
        if self.keys == "distinct":
            return f"{tasks}, distinct keys{delay}"
        keys = "One key" if self.keys == "one" else f"{ZIPF_KEYS:,} Zipf keys"
        body = f"{self.body_us / 1000:g} ms" if self.body_us else "empty"
        return f"{keys}, {self.clients} clients × {tasks}, {body} body{delay}"


@dataclass(frozen=True)
class Plan:
    """One row of the benchmark."""

    title: str
    # The contenders that decide its verdicts. They run in every round.
    rivals: tuple[str, ...] = ()
    # Settings that come close, or are their library's best. They run in the first round.
    others: tuple[str, ...] = ()
    store: Store = "redis"
    load: Load | None = None
    # How many it runs by default. Those that are slow or steady have fewer.
    rounds: int = 3

    def admits(self, contender: Contender) -> bool:
        """Whether the contender can run this row at all."""
        if contender.store is None:
            return contender.name != UNAWAITED or self.load is not None
        if not self.load:
            return contender.name in self.rivals + self.others
        can_lock = contender.kind != "floor" or self.load.keys == "distinct"
        return can_lock and contender.store == self.store


def under(
    load: Load, rivals: str, others: str = "", store: Store = "redis", rounds: int = 3
) -> Plan:
    title = {"postgres": "PostgreSQL: ", "mysql": "MySQL: "}.get(store, "") + load.title
    return Plan(
        title, tuple(rivals.split()), tuple(others.split()), store, load, rounds
    )


ZIPF_KEYS = 1000
SMALL_CROWD, LARGEST_CROWD = 10, 5000
CROWDS_ON_POSTGRES = (100, 200)
CROWDS_ON_MYSQL = (25, 250)
BUSY_SHARE, STALL_S, RECOVERY_S = 0.8, 5, 10
STALL = f"that is {BUSY_SHARE:.0%} busy stalls for {STALL_S} s"
PERMITS = 5000
HELD_LOCKS = (10_000, 100_000)
HELD_LEASE_S = 10
WAITING_TASKS = (1_000, 10_000)

PLANS = {
    "single": under(
        Load(1, 1, "distinct"),
        f"{UNAWAITED} floor rslock rueidislock-tuned",
        "redisson redsync",
        rounds=5,
    ),
    "single-delay": under(
        Load(1, 1, "distinct", delayed=True),
        f"{UNAWAITED} rslock",
        "redisson redsync rueidislock-tuned",
        rounds=5,
    ),
    "distinct": under(
        Load(1, 256, "distinct"),
        "floor rslock",
        "redisson-tuned redsync rueidislock-tuned",
        rounds=5,
    ),
    "hot": under(Load(4, 16), "rslock", "redisson-tuned redsync"),
    "hot-body": under(Load(4, 16, body_us=1000), "rslock", "redsync"),
    "spread": under(Load(16, 1), "rslock-5ms redisson-fair", "rslock redsync-1ms"),
    "spread-body": under(Load(16, 1, body_us=1000), "rslock", "rslock-1ms redsync"),
    "hot-body-delay": under(
        Load(4, 16, body_us=1000, delayed=True), "rslock-5ms", "redisson-tuned"
    ),
    "spread-body-delay": under(
        Load(16, 1, body_us=1000, delayed=True),
        "rslock-5ms",
        "rslock-1ms redsync-1ms redsync-5ms",
    ),
    "zipf": under(
        Load(8, 32, "zipf", body_us=2000, delayed=True),
        "rslock",
        "redsync rueidislock-tuned",
        rounds=1,
    ),
    "handover": Plan(
        "Release to next body, in another process",
        ("rueidislock-tuned",),
        ("rslock-1ms", "redisson", FAIR),
    ),
    "crowd": Plan("A crowd waits for one key", others=(FAIR,), rounds=2),
    "largest-crowd": Plan(f"{LARGEST_CROWD:,} processes wait for one key"),
    "stall": Plan(f"A Redis {STALL}", rounds=1),
    "permits": Plan(f"{PERMITS:,} permits taken and freed", rounds=1),
    "held": Plan("Many locks held", rounds=1),
    "pg-single": under(
        Load(1, 1, "distinct"), "pg-floor", "advisory", "postgres", rounds=5
    ),
    "pg-distinct": under(Load(1, 256, "distinct"), "advisory", "", "postgres", 5),
    "pg-hot": under(Load(4, 16), "advisory-single", "advisory", "postgres"),
    "pg-crowd": Plan(
        "PostgreSQL: a crowd waits for one key", store="postgres", rounds=1
    ),
    "pg-stall": Plan(f"PostgreSQL: a server {STALL}", store="postgres", rounds=1),
    "my-single": under(Load(1, 1, "distinct"), "my-floor", "get-lock", "mysql"),
    "my-distinct": under(Load(1, 256, "distinct"), "get-lock", "", "mysql"),
    "my-hot": under(Load(4, 16), "get-lock-single", "get-lock", "mysql"),
    "my-crowd": Plan("MySQL: a crowd waits for one key", store="mysql", rounds=1),
    "waiters": Plan("Tasks waiting on one key, half cancelled"),
    "compile": Plan("Compile time of 200 functions", rounds=1),
}
