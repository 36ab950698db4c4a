//! Slows down guessing: logins from an address wait while too many from there have just failed.
//!
//! The wait comes before the password is looked at. Delaying only the refusal would let a guesser
//! take silence for an answer.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use consensus::Moment;

const COST: Duration = Duration::from_millis(100);
/// The cost of the failures that pass without a wait.
const ALLOWANCE: Duration = Duration::from_secs(3);
/// Further addresses count as one.
const MAX_ADDRESSES: usize = 4096;
const ELSEWHERE: IpAddr = IpAddr::V4(Ipv4Addr::BROADCAST);

#[derive(Default)]
pub(crate) struct Throttle {
    /// When each address will have paid for its failures.
    paid_at: BTreeMap<IpAddr, Moment>,
}

impl Throttle {
    /// `remote` is a client's address.
    pub fn must_wait(&mut self, remote: &str, now: Moment) -> bool {
        let source = self.source(remote, now);
        self.paid_at.get(&source).is_some_and(|&paid_at| paid_at > now + ALLOWANCE)
    }

    pub fn add_failure(&mut self, remote: &str, now: Moment) {
        let source = self.source(remote, now);
        let paid_at = self.paid_at.entry(source).or_insert(now);
        *paid_at = now.max(*paid_at) + COST;
    }

    fn source(&mut self, remote: &str, now: Moment) -> IpAddr {
        let source = match remote.parse().map(|it: SocketAddr| it.ip().to_canonical()) {
            // One machine commonly has a whole /64.
            Ok(IpAddr::V6(ip)) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            Ok(ip) => ip,
            Err(_) => Ipv4Addr::LOCALHOST.into(),
        };
        if self.paid_at.len() >= MAX_ADDRESSES {
            self.paid_at.retain(|_, paid_at| *paid_at > now);
        }
        let has_room = self.paid_at.len() < MAX_ADDRESSES || self.paid_at.contains_key(&source);
        if has_room { source } else { ELSEWHERE }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many guesses get through in the ten seconds from `start`.
    fn guesses(throttle: &mut Throttle, start: u64, address: impl Fn(u64) -> String) -> usize {
        let passes = |&millis: &u64| {
            let (now, remote) = (Moment(millis * 1_000_000), address(millis));
            let passes = !throttle.must_wait(&remote, now);
            passes.then(|| throttle.add_failure(&remote, now)).is_some()
        };
        (start..start + 10_000).filter(passes).count()
    }

    #[test]
    fn an_address_gets_thirty_guesses_and_then_ten_a_second() {
        let mut throttle = Throttle::default();
        assert_eq!(guesses(&mut throttle, 1, |port| format!("192.0.2.1:{port}")), 130);
        assert!(!throttle.must_wait("192.0.2.2:1", Moment(10_000_000_000)));
        assert_eq!(guesses(&mut throttle, 20_000, |host| format!("[2001:db8::{host:x}]:1")), 130);
    }

    #[test]
    fn many_addresses_take_bounded_memory() {
        let mut throttle = Throttle::default();
        for host in 0..MAX_ADDRESSES as u32 + 40 {
            throttle.add_failure(&format!("{}:1", Ipv4Addr::from_bits(host)), Moment(1));
        }
        assert_eq!(throttle.paid_at.len(), MAX_ADDRESSES + 1);
        assert!(throttle.must_wait("192.0.2.1:1", Moment(1)));
    }
}
