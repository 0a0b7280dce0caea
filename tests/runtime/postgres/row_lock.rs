//! What a lock costs beside `SELECT … FOR UPDATE`, where the data is in the same database.

use futures_util::future::join_all;
use tokio_postgres::NoTls;

use super::*;

const PROCESSES: u32 = 4;
const CLAIMS_EACH: u32 = 50;

/// The write transactions of all kinds for each claim, while the processes compete for one row.
async fn writes_for_a_claim(postgres: &Postgres, uses_library: bool) -> f64 {
    postgres.query("DROP TABLE IF EXISTS coupon; CREATE TABLE coupon AS SELECT 0 AS claimed");
    let url = postgres.url();
    let connect = async |_| {
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        (client, patient(&url).await)
    };
    let processes = join_all((0..PROCESSES).map(connect)).await;
    let next_id = || {
        postgres
            .query("SELECT txid_current()")
            .parse::<f64>()
            .unwrap()
    };
    let before = next_id();

    let read = match uses_library {
        true => "SELECT claimed FROM coupon",
        false => "SELECT claimed FROM coupon FOR UPDATE",
    };
    join_all(processes.into_iter().map(async |(mut client, locks)| {
        for _ in 0..CLAIMS_EACH {
            let lock = locks.lock("coupon").wait_forever().when(uses_library);
            let claim = lock.try_run(async |_| {
                let tx = client.transaction().await?;
                let claimed: i32 = tx.query_one(read, &[]).await?.get(0);
                tx.execute("UPDATE coupon SET claimed = $1", &[&(claimed + 1)])
                    .await?;
                anyhow::Ok(tx.commit().await?)
            });
            claim.await.unwrap();
        }
    }))
    .await;

    let claims = PROCESSES * CLAIMS_EACH;
    assert_eq!(
        postgres.query("SELECT claimed FROM coupon"),
        claims.to_string()
    );
    (next_id() - before - 1.0) / f64::from(claims)
}

#[tokio::test]
async fn both_count_right_but_a_row_lock_takes_far_fewer_write_transactions() {
    let postgres = Postgres::start();
    let row_lock = writes_for_a_claim(&postgres, false).await;
    let library = writes_for_a_claim(&postgres, true).await;
    println!("write transactions for a claim: FOR UPDATE {row_lock:.2}, the library {library:.2}");
    assert!(row_lock < 1.1 && library >= 3.0);
}
