//! The routes, and the status of each error.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use lock_runtime::{LockError, LockManager};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::coupons::{CouponError, Coupons, Stock};
use crate::idempotency::IdempotencyKey;

type Service = State<Arc<dyn Coupons>>;
type Reply = Result<(StatusCode, Json<Stock>), CouponError>;

#[derive(Deserialize)]
struct NewCoupon {
    stock: u32,
}

pub fn routes(coupons: Arc<dyn Coupons>, locks: LockManager, lock_only: bool) -> Router {
    let claim = match lock_only {
        false => post(claim),
        true => post(claim_with_lock_only),
    };
    Router::new()
        .route("/ready", get(ready).with_state(locks))
        .route("/coupons/{coupon}", get(show).put(create))
        .route("/coupons/{coupon}/claims/{user}", claim)
        .with_state(coupons)
}

async fn ready(locks: State<LockManager>) -> Result<Json<Value>, CouponError> {
    locks.ready().await?;
    Ok(Json(json!({ "ready": true })))
}

async fn create(coupons: Service, Path(id): Path<i64>, Json(new): Json<NewCoupon>) -> Reply {
    Ok((
        StatusCode::CREATED,
        Json(coupons.create(id, new.stock).await?),
    ))
}

async fn show(coupons: Service, Path(id): Path<i64>) -> Reply {
    Ok((StatusCode::OK, Json(coupons.stock(id).await?)))
}

async fn claim(
    State(coupons): Service,
    Path((id, user)): Path<(i64, i64)>,
    headers: HeaderMap,
) -> Reply {
    let stock = match IdempotencyKey::from_headers(&headers)? {
        Some(request) => coupons.claim_once(id, user, request).await?,
        None => coupons.claim(id, user).await?,
    };
    Ok((StatusCode::CREATED, Json(stock)))
}

async fn claim_with_lock_only(coupons: Service, Path((id, user)): Path<(i64, i64)>) -> Reply {
    let stock = coupons.claim_with_lock_only(id, user).await?;
    Ok((StatusCode::CREATED, Json(stock)))
}

impl IntoResponse for CouponError {
    fn into_response(self) -> Response {
        let (status, name) = match &self {
            Self::BadIdempotencyKey => {
                let body = json!({ "error": "bad_idempotency_key", "message": self.to_string() });
                return (StatusCode::BAD_REQUEST, Json(body)).into_response();
            }
            Self::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Self::Exists => (StatusCode::CONFLICT, "exists"),
            Self::SoldOut => (StatusCode::GONE, "sold_out"),
            Self::AlreadyClaimed | Self::Lock(LockError::AlreadyDone { .. }) => {
                (StatusCode::FORBIDDEN, "already_claimed")
            }
            Self::Fenced => (StatusCode::CONFLICT, "fenced"),
            Self::Lock(LockError::Busy { .. }) => (StatusCode::CONFLICT, "busy"),
            Self::Lock(LockError::Unavailable { .. } | LockError::ShutDown { .. }) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Self::Lock(_) | Self::Database(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        };
        // The details name hosts and processes: they are for the log, not for the client.
        if status.is_server_error() {
            tracing::error!(error = %self, "request failed");
        }
        let retry = match &self {
            Self::Lock(error) if error.is_transient() => {
                Some([(RETRY_AFTER, retry_seconds(error))])
            }
            _ => None,
        };
        (status, retry, Json(json!({ "error": name }))).into_response()
    }
}

/// A client that came back early would find the key still busy, so this rounds up.
/// No one knows when a running holder or an outage will end, and the answer is then 1.
fn retry_seconds(error: &LockError) -> String {
    let time = error.retry_after().unwrap_or_default();
    time.as_nanos().div_ceil(1_000_000_000).max(1).to_string()
}
