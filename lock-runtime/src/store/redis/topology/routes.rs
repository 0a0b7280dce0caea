//! Which server has which key.

use crate::store::redis::config::url::Address;

const SLOTS: u16 = 16384;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Routes {
    /// Sorted, and never empty.
    primaries: Vec<Address>,
    /// The first slot of each range, rising, and its primary. Empty unless this is a cluster.
    ranges: Vec<(u16, Address)>,
}

impl Routes {
    pub fn single(primary: Address) -> Self {
        Self {
            primaries: vec![primary],
            ranges: Vec::new(),
        }
    }

    /// `None` if no slot is served.
    pub fn cluster(mut ranges: Vec<(u16, Address)>) -> Option<Self> {
        ranges.sort_unstable();
        let mut primaries: Vec<_> = ranges.iter().map(|(_, node)| node.clone()).collect();
        primaries.sort_unstable();
        primaries.dedup();
        (!ranges.is_empty()).then_some(Self { primaries, ranges })
    }

    pub fn primaries(&self) -> &[Address] {
        &self.primaries
    }

    /// The primaries that have taken the place of one of `former`'s. A node that joins beside the
    /// others is not among them, since resharding moves each lock with its slot.
    pub fn promoted_since(&self, former: &Self) -> impl Iterator<Item = &Address> {
        let one_has_left = (former.primaries.iter()).any(|old| !self.primaries.contains(old));
        let is_promoted = move |new: &&Address| one_has_left && !former.primaries.contains(new);
        self.primaries.iter().filter(is_promoted)
    }

    /// A slot that no one serves goes to a neighbour, which will say so.
    pub fn primary_for(&self, key: &str) -> &Address {
        if self.ranges.is_empty() {
            return &self.primaries[0];
        }
        let slot = slot(key);
        let after = self.ranges.partition_point(|(first, _)| *first <= slot);
        &self.ranges[after.saturating_sub(1)].1
    }
}

/// The Cluster slot of a key or a shard channel.
pub(crate) fn slot(key: &str) -> u16 {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'))
        .map(|(tag, _)| tag)
        .filter(|tag| !tag.is_empty());
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key).as_bytes()) % SLOTS
}

#[cfg(test)]
mod tests {
    use lock_testkit::Redis;

    #[test]
    fn slots_agree_with_the_server_whatever_the_braces() {
        let redis = Redis::start_with(&["--cluster-enabled", "yes"]);
        for key in [
            "7", "{a}", "{}", "a}b{", "{}{a}", "x{{a}}", "{a}{b}", "券{é}",
        ] {
            let expected: u16 = redis.query(&["CLUSTER", "KEYSLOT", key]);
            assert_eq!(super::slot(key), expected, "{key}");
        }
    }
}
