//! A locked function is an axum handler.

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use lock_runtime::testing::TestLocks;
use lock_runtime::{LockManager, distributed_lock};
use tower_service::Service;

use crate::probe::{holds_in, probe};

#[distributed_lock(key = "coupon:<id>", manager = locks, or_else = |_| Err(StatusCode::CONFLICT))]
#[tracing::instrument(skip(locks))]
async fn claim(
    State(locks): State<LockManager>,
    Path(id): Path<u64>,
) -> Result<impl IntoResponse, StatusCode> {
    probe().await;
    Ok((StatusCode::CREATED, id.to_string()))
}

#[tokio::test]
async fn extractors_give_the_key_and_the_manager() {
    let locks = TestLocks::new();
    let router = Router::new().route("/coupons/{id}", post(claim));
    let mut router = router.with_state(locks.manager());
    let request = || Request::post("/coupons/7").body(Body::empty()).unwrap();

    let response = holds_in(&locks, &["coupon:7"], router.call(request())).await;
    assert_eq!(response.unwrap().status(), StatusCode::CREATED);
    locks.make_busy("coupon:7");
    let response = router.call(request()).await;
    assert_eq!(response.unwrap().status(), StatusCode::CONFLICT);
}
