//! The setting `tenants`: words such as `web:weight=3` and `batch:cpu=25,log=10mb`.

use std::collections::BTreeMap;

use super::value::{Size, Value};
use crate::tenant::{Amounts, Resource};

const MOST_WEIGHT: u32 = 1000;
const NANOS_PER_PERCENT: u64 = 10_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub weight: u32,
    pub caps: Amounts,
    pub latency_target_millis: Option<u32>,
}

impl Default for Rules {
    fn default() -> Rules {
        Rules { weight: 1, caps: Amounts::default(), latency_target_millis: None }
    }
}

impl Rules {
    fn add(&mut self, rule: &str) -> Result<(), String> {
        let (key, value) = rule.split_once('=').unwrap_or((rule, ""));
        let of_key = |error| format!("{key}: {error}");
        let (number, size) =
            (u32::parse(value).map_err(of_key), Size::parse(value).map_err(of_key));
        match key {
            "weight" => {
                let weight = number.ok().filter(|weight| (1..=MOST_WEIGHT).contains(weight));
                self.weight = weight.ok_or(format!("weight: expected from 1 to {MOST_WEIGHT}"))?;
            }
            "cpu" => self.caps[Resource::Cpu] = u64::from(number?) * NANOS_PER_PERCENT,
            "network" => self.caps[Resource::Network] = size?.0,
            "log" => self.caps[Resource::Log] = size?.0,
            "flash" => self.caps[Resource::Flash] = size?.0,
            "latency-target" => self.latency_target_millis = Some(number?),
            _ => return Err("expected weight, cpu, network, log, flash or latency-target".into()),
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct TenantRules {
    words: Vec<String>,
    by_name: BTreeMap<Vec<u8>, Rules>,
}

impl TenantRules {
    pub(crate) fn of(&self, name: &[u8]) -> Rules {
        self.by_name.get(name).copied().unwrap_or_default()
    }
}

impl Value for TenantRules {
    fn parse(text: &str) -> Result<TenantRules, String> {
        let mut tenants = TenantRules { words: Value::parse(text)?, ..TenantRules::default() };
        for word in &tenants.words {
            // A name may have colons, and a rule has none.
            let parts = word.rsplit_once(':').filter(|(name, _)| !name.is_empty());
            let (name, rules) = parts.ok_or("expected words like USER:weight=2,cpu=50")?;
            let known = tenants.by_name.entry(name.into()).or_default();
            let added = rules.split(',').try_for_each(|rule| known.add(rule));
            added.map_err(|error| format!("user {name:?}: {error}"))?;
        }
        Ok(tenants)
    }

    fn show(&self) -> String {
        self.words.show()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_have_colons_and_later_rules_add_to_earlier_ones() {
        let tenants = TenantRules::parse("a:b:weight=3,log=1kb c:cpu=50 a:b:weight=4").unwrap();
        let [first, second, other] = [&b"a:b"[..], b"c", b"a"].map(|name| tenants.of(name));
        assert_eq!((first.weight, first.caps[Resource::Log]), (4, 1024));
        assert_eq!((second.weight, second.caps[Resource::Cpu]), (1, 500_000_000));
        assert_eq!((other.weight, other.caps), (1, Amounts::default()));
    }

    #[test]
    fn an_error_names_the_user_and_the_rule() {
        for (text, start) in [
            ("weight=2", "expected words like"),
            (":weight=2", "expected words like"),
            ("a:weight=0", "user \"a\": weight: expected from 1 to 1000"),
            ("a:log=fast", "user \"a\": log: expected a size"),
            ("a:cpu", "user \"a\": cpu: expected a number"),
            ("a:weight=2,disk=1", "user \"a\": expected weight, cpu,"),
        ] {
            let error = TenantRules::parse(text).err().unwrap();
            assert!(error.starts_with(start), "{text}: {error}");
        }
    }
}
