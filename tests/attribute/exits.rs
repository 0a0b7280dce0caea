//! No way out of the body skips the release.

use lock_runtime::distributed_lock;

use crate::probe::{holds, probe};

macro_rules! give_up {
    ($value:expr) => {
        return Ok($value)
    };
}

#[distributed_lock(key = "exit:<way>")]
async fn leave(way: &str) -> anyhow::Result<u8> {
    let closure = |early: bool| {
        if early {
            return 40;
        }
        0
    };
    let from_closure = closure(true);
    probe().await;
    match way {
        "return" => return Ok(1),
        "question" => drop(way.parse::<u8>()?),
        "macro" => give_up!(3),
        _ => {}
    }
    Ok(from_closure + 4)
}

#[tokio::test]
async fn early_exits_keep_their_value_and_free_the_key() -> anyhow::Result<()> {
    assert_eq!(holds(&["exit:return"], leave("return")).await?, 1);
    assert_eq!(holds(&["exit:macro"], leave("macro")).await?, 3);
    assert_eq!(holds(&["exit:end"], leave("end")).await?, 44);
    let error = holds(&["exit:question"], leave("question"))
        .await
        .unwrap_err();
    assert!(error.is::<std::num::ParseIntError>());
    Ok(())
}

#[tokio::test]
async fn recursion_re_enters() -> anyhow::Result<()> {
    #[distributed_lock(key = "tree")]
    async fn depth(levels: u8) -> anyhow::Result<u8> {
        if levels == 0 {
            probe().await;
            return Ok(0);
        }
        Ok(Box::pin(depth(levels - 1)).await? + 1)
    }

    assert_eq!(holds(&["tree"], depth(3)).await?, 3);
    Ok(())
}
