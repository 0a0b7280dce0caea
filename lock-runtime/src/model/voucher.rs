//! The claim to a detached lock.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

const DIGITS: usize = 32;

/// The claim to a lock that was [detached](crate::LockGuard::detach). Whoever has it can
/// [resume](crate::Lock::resume) that lock, once, in any process.
///
/// It is 128 random bits. `Display` gives 32 hex digits, which are safe in a URL and which
/// `FromStr` reads back. `Debug` hides them, and the store keeps only their hash.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Voucher(u128);

/// What the store knows of a voucher: as much of its SHA-256 as fills an owner's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct VoucherId(pub [u8; 24]);

/// The error for text that is not a [`Voucher`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParseVoucherError;

impl Voucher {
    pub(crate) fn draw() -> Result<Self, getrandom::Error> {
        let mut bits = [0; 16];
        getrandom::fill(&mut bits)?;
        Ok(Self(u128::from_be_bytes(bits)))
    }

    pub(crate) fn id(&self) -> VoucherId {
        let hash = Sha256::digest(self.0.to_be_bytes());
        VoucherId(std::array::from_fn(|index| hash[index]))
    }
}

impl fmt::Display for Voucher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0DIGITS$x}", self.0)
    }
}

impl fmt::Debug for Voucher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Voucher(..)")
    }
}

impl FromStr for Voucher {
    type Err = ParseVoucherError;

    /// Takes either case, and ignores white space around the digits.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Some(text.trim())
            .filter(|it| it.len() == DIGITS && !it.starts_with('+'))
            .and_then(|digits| u128::from_str_radix(digits, 16).ok())
            .map(Self)
            .ok_or(ParseVoucherError)
    }
}

impl fmt::Display for ParseVoucherError {
    // The text stays out, as it may be a good voucher with one character too many.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not a lock's voucher, which is {DIGITS} hex digits")
    }
}

impl std::error::Error for ParseVoucherError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_text_is_read_back_as_people_paste_it() {
        let voucher = Voucher(0xab << 64);
        let text = voucher.to_string();
        assert_eq!(text, "00000000000000ab0000000000000000");
        for typed in [text.clone(), text.to_uppercase(), format!(" {text}\r\n")] {
            assert_eq!(typed.parse(), Ok(voucher.clone()));
        }
        let (short, signed) = (&text[1..], format!("+{}", &text[1..]));
        for typed in ["", short, &signed, &format!("{text}0"), &"é".repeat(16)] {
            assert_eq!(typed.parse::<Voucher>(), Err(ParseVoucherError), "{typed}");
        }
        assert!(!format!("{voucher:?}").contains("ab"));
    }

    /// Stored locks are found by this, so it can never change.
    #[test]
    fn its_id_is_the_start_of_its_hash() {
        assert_eq!(Voucher(0).id().0[..4], [0x37, 0x47, 0x08, 0xff]);
    }
}
