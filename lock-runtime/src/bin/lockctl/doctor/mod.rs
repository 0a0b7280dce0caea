//! `lockctl doctor`: whether a server is fit to keep locks, and what to change if not.

mod trials;

use std::time::Duration;

use lock_runtime::__private::diagnosis::{Finding, Verdict, diagnose, is_denial, is_not_set_up};
use lock_runtime::{LockError, LockManager, LockManagerBuilder};

use crate::{Failure, print};

pub(super) async fn examine(builder: LockManagerBuilder) -> Result<(), Failure> {
    let fit = match builder.clone().connect().await {
        Ok(locks) => examine_servers(&locks, &builder.connect_lazy()?).await?,
        Err(error) if is_not_set_up(&error) => {
            let advice = "Nothing else was checked. Run doctor again once the table is there.";
            report(
                "connecting",
                &[("table", Verdict::Warning(advice).on(error))],
            )?
        }
        Err(error) => {
            let denial = script_denied(&error).ok_or(error)?;
            report("connecting", &[("permissions", denial)])?
        }
    };
    match fit {
        true => Ok(()),
        false => Err(Failure::other(
            "locks will not work until what is marked FAIL is mended",
        )),
    }
}

async fn examine_servers(locks: &LockManager, rival: &LockManager) -> Result<bool, Failure> {
    let mut fit = report("locking", &trials::run(locks, rival).await)?;
    for server in diagnose(locks).await {
        let title = format!("\n{}", crate::text::escaped(&server.title));
        fit &= report(&title, &server.findings)?;
    }
    // A trial that failed halfway leaves locks to free.
    tokio::join!(
        locks.shutdown(Duration::ZERO),
        rival.shutdown(Duration::ZERO)
    );
    Ok(fit)
}

/// Prints the findings, and returns whether locks work in spite of them.
fn report(title: &str, findings: &[(&str, Finding)]) -> Result<bool, Failure> {
    print::line(title)?;
    let mut fit = true;
    for (check, Finding { verdict, seen }) in findings {
        let (mark, advice) = match verdict {
            Verdict::Fine => ("ok", None),
            Verdict::Warning(advice) => ("warn", Some(advice)),
            Verdict::Broken(advice) => ("FAIL", Some(advice)),
        };
        fit &= !matches!(verdict, Verdict::Broken(_));
        print::line(format_args!(
            "  {mark:6}{check:13}{}",
            crate::text::escaped(seen)
        ))?;
        if let Some(advice) = advice {
            print::line(format_args!("{:21}{advice}", ""))?;
        }
    }
    Ok(fit)
}

/// A failure to connect, if it comes from a command that is denied.
fn script_denied(error: &LockError) -> Option<Finding> {
    let advice = "Connecting needs EVAL and TIME, and on Cluster also CLUSTER SLOTS. Allow them.";
    is_denial(error).then(|| Verdict::Broken(advice).on(error))
}
