//! The `Idempotency-Key` header, by which a client marks its retries as one request.

use std::fmt;

use axum::http::HeaderMap;

use crate::coupons::CouponError;

const LONGEST: usize = 255;

/// Checked text, since it becomes part of a lock's key.
pub struct IdempotencyKey(String);

impl IdempotencyKey {
    /// A bad header is an error. To ignore it would let the client believe that a retry is safe.
    pub fn from_headers(headers: &HeaderMap) -> Result<Option<Self>, CouponError> {
        let mut values = headers.get_all("idempotency-key").iter();
        let Some(value) = values.next() else {
            return Ok(None);
        };
        let is_valid = |text: &str| {
            (1..=LONGEST).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
        };
        match (value.to_str(), values.next()) {
            (Ok(text), None) if is_valid(text) => Ok(Some(Self(text.to_owned()))),
            _ => Err(CouponError::BadIdempotencyKey),
        }
    }
}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
