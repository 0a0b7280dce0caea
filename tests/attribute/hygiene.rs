//! The user's names and the expansion's never meet.

use lock_runtime::distributed_lock;

use crate::probe::{Outcome, holds, probe};

#[tokio::test]
async fn arguments_may_be_named_like_options_and_locals() -> Outcome {
    #[distributed_lock(key = "<key>:<guard>:<lease>:<result>:<__lock_keys>:<__lock_call>")]
    async fn clash(
        key: String,
        guard: String,
        lease: u8,
        result: u8,
        __lock_keys: u8,
        __lock_call: u8,
    ) -> Outcome<String> {
        probe().await;
        Ok(format!(
            "{key}{guard}{lease}{result}{__lock_keys}{__lock_call}"
        ))
    }

    let call = clash("a".into(), "b".into(), 1, 2, 3, 4);
    assert_eq!(holds(&["a:b:1:2:3:4"], call).await?, "ab1234");
    Ok(())
}

#[expect(dead_code, non_camel_case_types)]
mod shadowed {
    use super::{Outcome, probe};

    mod core {}
    mod lock_runtime {}
    mod std {}
    struct Result;
    struct Option;
    struct Some;
    struct None;
    struct bool;

    #[::lock_runtime::distributed_lock(key = ["k:<ids..>"], when = true, lease = "1s")]
    pub async fn run(ids: [u8; 1]) -> Outcome<u8> {
        struct Outcome(u8);
        probe().await;
        Ok(Outcome(5).0)
    }
}

#[tokio::test]
async fn items_may_shadow_the_prelude_our_crate_and_the_return_type() -> Outcome {
    assert_eq!(holds(&["k:1"], shadowed::run([1])).await?, 5);
    Ok(())
}

macro_rules! from_fragments {
    ($vis:vis $name:ident($arg:ident: $ty:ty, $pat:pat) -> $ret:ty, $key:literal, $lease:expr, $body:block) => {
        #[distributed_lock(key = $key, lease = $lease)]
        $vis async fn $name($arg: $ty, $pat: (u8, u8)) -> $ret $body
    };
}

from_fragments!(pub(crate) fragments(id: &str, (left, _)) -> Outcome<usize>, "m:<id>:<left>", "1s", {
    probe().await;
    Ok(id.len())
});

/// The key is the caller's, and the names in it are the macro's own.
macro_rules! with_own_arguments {
    ($type:ty, $key:expr) => {
        impl $type {
            #[distributed_lock(key = $key, when = id > self.0)]
            async fn run(&self, id: u8) -> Outcome<u8> {
                probe().await;
                Ok(id)
            }
        }
    };
}

struct Tenant(u8);
with_own_arguments!(Tenant, "m:<self.0>:<id>");

#[tokio::test]
async fn functions_made_by_macro_rules() -> Outcome {
    assert_eq!(holds(&["m:ab:1"], fragments("ab", (1, 2))).await?, 2);
    assert_eq!(holds(&["m:1:2"], Tenant(1).run(2)).await?, 2);
    Ok(())
}

/// Errors, panics, debuggers and coverage all go by where the body's tokens say they are.
#[tokio::test]
async fn the_body_keeps_its_lines() -> Outcome {
    #[distributed_lock(key = "k")]
    async fn line() -> Outcome<u32> {
        probe().await;
        Ok(std::panic::Location::caller().line())
    }

    let here = line!();
    assert_eq!(holds(&["k"], line()).await?, here - 3);
    Ok(())
}
