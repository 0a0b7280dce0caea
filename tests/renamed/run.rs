//! Runs this package's functions, and the tests whose outcome could depend on the edition.

extern crate locks as lock_runtime;

#[path = "../attribute/drop_order.rs"]
mod drop_order;
#[path = "../attribute/probe.rs"]
mod probe;

use lock_test_renamed::{Store, through_facade};
use locks::LockError;
use probe::{holds, probe};

#[tokio::test]
async fn both_paths_reach_the_runtime() -> Result<(), LockError> {
    let Store = holds(&["renamed:1"], Store::renamed(&[1], probe())).await?;
    let call = through_facade((2, 0), 3.into(), probe());
    assert_eq!(holds(&["facade:2"], call).await, 3);
    Ok(())
}
