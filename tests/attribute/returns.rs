//! Return types: whatever compiles without the attribute compiles with it.

use std::error::Error;
use std::fmt::Display;
use std::sync::Mutex;

use lock_runtime::{LockError, distributed_lock};

use crate::probe::{Outcome, holds, probe, while_busy};

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Int(#[from] std::num::ParseIntError),
    #[error(transparent)]
    Bool(#[from] std::str::ParseBoolError),
}

#[tokio::test]
async fn branches_coerce_and_question_marks_infer() -> Result<(), AppError> {
    #[distributed_lock(key = "k")]
    async fn parse(text: &str) -> Result<Box<dyn Display + Send>, AppError> {
        probe().await;
        if text.len() == 1 {
            return Ok(Box::new(text.parse::<u8>()?));
        }
        match text {
            "" => Ok(Box::new("nothing")),
            _ => Ok(Box::new(text.parse::<bool>()?)),
        }
    }

    assert_eq!(holds(&["k"], parse("1")).await?.to_string(), "1");
    assert_eq!(holds(&["k"], parse("true")).await?.to_string(), "true");
    assert!(matches!(
        holds(&["k"], parse("x")).await,
        Err(AppError::Int(_))
    ));
    assert!(matches!(
        while_busy("k", parse("1")).await,
        Err(AppError::Lock(_))
    ));
    Ok(())
}

#[tokio::test]
async fn bodies_that_never_return() {
    #[distributed_lock(key = "k")]
    async fn unwritten() -> Outcome<u8> {
        todo!()
    }

    #[distributed_lock(key = "k", or_else = |error| panic!("{error}"))]
    async fn serve() -> ! {
        loop {
            tokio::task::yield_now().await;
        }
    }

    assert!(while_busy("k", unwritten()).await.unwrap_err().is_busy());
    let panic = tokio::spawn(while_busy("k", async { serve().await })).await;
    assert!(panic.is_err_and(|error| error.is_panic()));
}

#[tokio::test]
async fn impl_trait_at_any_depth() -> Outcome {
    #[distributed_lock(key = "k")]
    async fn numbers(end: u32) -> Result<impl Iterator<Item = u32>, LockError> {
        probe().await;
        Ok(0..end)
    }

    #[distributed_lock(key = "k")]
    async fn nested(text: &str) -> Outcome<(impl Display, Vec<impl Fn() -> usize>)> {
        probe().await;
        Ok((text, vec![|| text.len()]))
    }

    #[distributed_lock(key = "k", or_else = |_| "busy")]
    async fn bare() -> impl Display {
        probe().await;
        "ran"
    }

    assert_eq!(holds(&["k"], numbers(4)).await?.sum::<u32>(), 6);
    let (text, lengths) = holds(&["k"], nested("abc")).await?;
    assert_eq!((text.to_string(), lengths[0]()), ("abc".into(), 3));
    assert_eq!(holds(&["k"], bare()).await.to_string(), "ran");
    assert_eq!(while_busy("k", bare()).await.to_string(), "busy");
    Ok(())
}

#[tokio::test]
async fn any_result_whose_error_converts() {
    #[distributed_lock(key = "k")]
    async fn with_anyhow() -> anyhow::Result<u8> {
        probe().await;
        anyhow::bail!("its own")
    }

    #[distributed_lock(key = "k")]
    async fn boxed() -> std::result::Result<u8, Box<dyn Error + Send + Sync>> {
        probe().await;
        Ok("1".parse()?)
    }

    #[distributed_lock(key = "k")]
    async fn generic<E: From<LockError>>() -> Result<u8, E> {
        probe().await;
        Ok(2)
    }

    let own = holds(&["k"], with_anyhow()).await.unwrap_err();
    assert_eq!(own.to_string(), "its own");
    assert_eq!(holds(&["k"], boxed()).await.unwrap(), 1);
    assert_eq!(holds(&["k"], generic::<AppError>()).await.unwrap(), 2);
    assert!(
        while_busy("k", with_anyhow())
            .await
            .unwrap_err()
            .is::<LockError>()
    );
    assert!(
        while_busy("k", boxed())
            .await
            .unwrap_err()
            .is::<LockError>()
    );
}

#[tokio::test]
async fn the_last_expression_may_borrow_an_argument() -> Outcome {
    #[distributed_lock(key = "k")]
    async fn read(cell: Mutex<u8>) -> Outcome<u8> {
        probe().await;
        Ok(*cell.lock().unwrap())
    }

    assert_eq!(holds(&["k"], read(Mutex::new(3))).await?, 3);
    Ok(())
}
