//! Fenced transactions never interleave, and none commits after one with a greater token.
//!
//! No lock is held while they run, as if the store had forgotten each at once.

use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::UNIX_EPOCH;

use lock_runtime::{LockManager, Sql, is_stale_fence};
use lock_testkit::{Flavour, MySql, Postgres, until};

use super::databases::{Database, Reply, Session};

const ISOLATION_LEVELS: [&str; 4] = [
    "read uncommitted",
    "read committed",
    "repeatable read",
    "serializable",
];

type Case = fn(&Stage);

const CASES: [Case; 8] = [
    a_stale_token_is_refused,
    a_successor_waits_for_a_commit_in_flight,
    a_stale_holder_behind_its_successor_is_refused,
    one_stale_key_fails_the_whole_fence,
    several_keys_in_opposite_orders_do_not_deadlock,
    several_keys_in_opposite_orders_lose_nothing,
    a_key_full_of_quotes_is_a_key_of_its_own,
    the_most_keys_of_a_call_fit_one_fence,
];

#[test]
fn on_postgres_at_each_isolation_level() {
    let server = Postgres::start();
    for level in ISOLATION_LEVELS {
        println!("at {level}");
        run_cases(Database::Postgres(&server, level));
    }
}

#[test]
fn on_mariadb_at_each_isolation_level() {
    let server = MySql::start_as(Flavour::MariaDb, &[]);
    for level in ISOLATION_LEVELS {
        println!("at {level}");
        run_cases(Database::MariaDb(&server, level));
    }
}

#[test]
fn on_sqlite() {
    run_cases(Database::Sqlite(&tempfile::tempdir().unwrap()));
}

#[test]
fn the_manuals_pruning_removes_only_old_rows() {
    let (_, rest) = include_str!("../../../docs/fence.md")
        .split_once("```sql")
        .unwrap();
    let (prune, _) = rest.split_once("```").unwrap();
    let server = Postgres::start();
    let days_ago =
        |days: u64| (UNIX_EPOCH.elapsed().unwrap().as_secs() - days * 86_400) * 1_000_000;
    server.query(Sql::Postgres.fence_table());
    let rows = format!("('old', {}), ('recent', {})", days_ago(31), days_ago(29));
    server.query(&format!("INSERT INTO lock_fences VALUES {rows}; {prune}"));
    assert_eq!(server.query("SELECT key_hash FROM lock_fences"), "recent");
}

fn run_cases(database: Database) {
    let stage = Stage {
        database,
        idle_sessions: Mutex::default(),
        locks: LockManager::in_memory(),
        runtime: tokio::runtime::Runtime::new().unwrap(),
    };
    let (mut session, fence_table) = (stage.connect(), stage.database.dialect().fence_table());
    session.run("CREATE TABLE IF NOT EXISTS counter (total bigint, last_holder bigint)");
    for case in CASES {
        session.run(fence_table);
        session.run("DELETE FROM lock_fences");
        session.run("DELETE FROM counter");
        session.run("INSERT INTO counter VALUES (0, 0)");
        case(&stage);
    }
}

struct Stage<'a> {
    database: Database<'a>,
    idle_sessions: Mutex<Vec<Session>>,
    locks: LockManager,
    runtime: tokio::runtime::Runtime,
}

impl Stage<'_> {
    fn connect(&self) -> Session {
        self.database.connect()
    }

    /// For work that leaves no transaction open.
    fn with_session<T>(&self, work: impl FnOnce(&mut Session) -> T) -> T {
        let idle = self.idle_sessions.lock().unwrap().pop();
        let mut session = idle.unwrap_or_else(|| self.connect());
        let output = work(&mut session);
        self.idle_sessions.lock().unwrap().push(session);
        output
    }

    fn are_blocked(&self, threads: &[ThreadId]) -> bool {
        self.with_session(|observer| self.database.is_blocking(observer, threads))
    }

    /// The fence of the next holder of these keys.
    fn next_fence(&self, keys: &[impl AsRef<str>]) -> String {
        let lock = self.locks.lock_all(keys.iter().map(AsRef::as_ref));
        let fence = lock.try_run(async |held| held.fence(self.database.dialect()));
        self.runtime.block_on(fence).unwrap()
    }

    fn increment(&self, fence: &str) -> Reply {
        self.with_session(|session| transact(session, fence, add_one))
    }

    /// Runs an increment with `second` while one with `first` has written and not yet committed.
    fn overlap(&self, first: &str, second: &str) -> Reply {
        let mut earlier = self.connect();
        begin(&mut earlier, first).unwrap();
        add_one(&mut earlier).unwrap();
        thread::scope(|scope| {
            let later = scope.spawn(|| self.increment(second));
            until("the later transaction waits", || {
                assert!(!later.is_finished(), "it did not wait");
                self.are_blocked(&[later.thread().id()])
            });
            earlier.run("COMMIT");
            match later.join().unwrap() {
                Err(error) if self.database.asks_for_a_retry(&error) => self.increment(second),
                reply => reply,
            }
        })
    }

    /// A deadlock is neither.
    fn assert_committed_or_overtaken(&self, reply: &Reply) {
        if let Err(error) = reply {
            assert!(
                is_stale_fence(error) || self.database.asks_for_a_retry(error),
                "{error:#}"
            );
        }
    }

    fn total(&self) -> String {
        self.with_session(|session| session.run("SELECT total FROM counter"))
    }
}

fn begin(session: &mut Session, fence: &str) -> Reply {
    session.run("BEGIN");
    session.try_run(fence)
}

/// Reads and then writes, so that an overlap loses an update.
fn add_one(session: &mut Session) -> Reply {
    let total: u32 = session
        .try_run("SELECT total FROM counter")?
        .parse()
        .unwrap();
    session.try_run(&format!("UPDATE counter SET total = {}", total + 1))
}

fn transact(session: &mut Session, fence: &str, work: impl Fn(&mut Session) -> Reply) -> Reply {
    match begin(session, fence).and_then(|_| work(session)) {
        Ok(_) => session.try_run("COMMIT"),
        error => session.try_run("ROLLBACK").and(error),
    }
}

#[track_caller]
fn assert_stale(reply: Reply) {
    assert!(reply.as_ref().is_err_and(is_stale_fence), "{reply:?}");
}

fn a_stale_token_is_refused(stage: &Stage) {
    let [old, new, newest] = [(); 3].map(|()| stage.next_fence(&["k"]));
    stage.increment(&old).unwrap();
    stage.increment(&new).unwrap();
    assert_stale(stage.increment(&old));

    // A caller that commits in spite of the error has still not lowered the stored token.
    let mut careless = stage.connect();
    assert_stale(begin(&mut careless, &old));
    careless.run("COMMIT");
    assert_stale(stage.increment(&old));

    // A token counts only once it is committed, and one hold may fence many transactions.
    begin(&mut careless, &newest).unwrap();
    careless.run("ROLLBACK");
    stage.increment(&new).unwrap();
    assert_eq!(stage.total(), "3");
}

fn a_successor_waits_for_a_commit_in_flight(stage: &Stage) {
    // The key has no row the first time, and has one the second.
    for total in ["2", "4"] {
        let [old, new] = [(); 2].map(|()| stage.next_fence(&["k"]));
        stage.overlap(&old, &new).unwrap();
        assert_eq!(stage.total(), total);
    }
    let same_hold = stage.next_fence(&["k"]);
    stage.increment(&same_hold).unwrap();
    stage.overlap(&same_hold, &same_hold).unwrap();
    assert_eq!(stage.total(), "7");
}

fn a_stale_holder_behind_its_successor_is_refused(stage: &Stage) {
    for total in ["1", "2"] {
        let [old, new] = [(); 2].map(|()| stage.next_fence(&["k"]));
        assert_stale(stage.overlap(&new, &old));
        assert_eq!(stage.total(), total);
    }
}

fn one_stale_key_fails_the_whole_fence(stage: &Stage) {
    for (overtaken, other) in [("x", "y"), ("y", "x")] {
        let earliest = stage.next_fence(&[other]);
        let both = stage.next_fence(&["x", "y"]);
        stage.increment(&stage.next_fence(&[overtaken])).unwrap();
        assert_stale(stage.increment(&both));
        stage.increment(&earliest).unwrap();
    }
    assert_eq!(stage.total(), "4");
}

/// With rows in opposite orders, two fences that were held up at the middle row would deadlock.
fn several_keys_in_opposite_orders_do_not_deadlock(stage: &Stage) {
    for held_up_at in ["x", "y", "z"] {
        let mut obstacle = stage.connect();
        begin(&mut obstacle, &stage.next_fence(&[held_up_at])).unwrap();
        let fences = [["x", "y", "z"], ["z", "y", "x"]].map(|keys| stage.next_fence(&keys));
        thread::scope(|scope| {
            let both = fences
                .each_ref()
                .map(|fence| scope.spawn(|| stage.increment(fence)));
            let threads = both.each_ref().map(|client| client.thread().id());
            until("both wait", || stage.are_blocked(&threads));
            obstacle.run("COMMIT");
            for client in both {
                stage.assert_committed_or_overtaken(&client.join().unwrap());
            }
        });
    }
}

fn several_keys_in_opposite_orders_lose_nothing(stage: &Stage) {
    const CLIENTS: usize = 4;
    let orders: [&[&str]; 3] = [&["x", "y", "z"], &["z", "y", "x"], &["z", "x"]];
    let fences = (0..80).map(|holder| stage.next_fence(orders[holder % 3]));
    let fences: Vec<_> = fences.enumerate().collect();
    let client = |first: usize| {
        let mut session = stage.connect();
        let commits = |(holder, fence): &&(usize, String)| {
            let reply = transact(&mut session, fence, |session| {
                let last = session.try_run("SELECT last_holder FROM counter")?;
                assert!(last.parse::<usize>().unwrap() <= *holder);
                session.try_run(&format!("UPDATE counter SET last_holder = {holder}"))?;
                add_one(session)
            });
            stage.assert_committed_or_overtaken(&reply);
            reply.is_ok()
        };
        fences[first..]
            .iter()
            .step_by(CLIENTS)
            .filter(commits)
            .count()
    };
    let committed: usize = thread::scope(|scope| {
        let clients: [_; CLIENTS] = std::array::from_fn(|first| scope.spawn(move || client(first)));
        clients.map(|client| client.join().unwrap()).iter().sum()
    });
    assert!(committed > 0);
    assert_eq!(stage.total(), committed.to_string());
}

fn a_key_full_of_quotes_is_a_key_of_its_own(stage: &Stage) {
    let keys = [
        "'",
        "''",
        "\\'",
        "\"`'$$ $1 ? %s",
        "k', 1); DROP TABLE counter; --",
        "a\0\n/*",
        "k",
        "K",
        "k ",
    ];
    let old = keys.map(|key| stage.next_fence(&[key]));
    // Backwards, so that two keys with one row would make a fence stale.
    for fence in old.iter().rev() {
        stage.increment(fence).unwrap();
    }
    stage.increment(&stage.next_fence(&keys)).unwrap();
    for fence in &old {
        assert_stale(stage.increment(fence));
    }
    assert_eq!(stage.total(), "10");
}

fn the_most_keys_of_a_call_fit_one_fence(stage: &Stage) {
    let keys: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    let [old, new] = [(); 2].map(|()| stage.next_fence(&keys));
    stage.increment(&new).unwrap();
    assert_stale(stage.increment(&old));
    assert_eq!(
        stage.connect().run("SELECT count(*) FROM lock_fences"),
        "1000"
    );
}
