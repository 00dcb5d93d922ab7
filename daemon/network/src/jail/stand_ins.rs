//! The loopback addresses that stand for names.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use palisade_policy::network::{Host, HostPattern, Rules, STAND_IN_NETWORK, STAND_IN_PREFIX};

/// How many names that are not listed exactly have an address at once.
const MOST_PASSING: usize = 16_384;
const MOST_LISTED: usize = (1 << (32 - STAND_IN_PREFIX)) - MOST_PASSING - 2;

/// Listed names keep their address. When the others run out, the oldest gives up its own.
pub struct StandIns {
    hosts: Vec<Arc<Host>>,
    places: HashMap<Arc<Host>, usize>,
    listed: usize,
    passing: usize,
}

impl StandIns {
    pub fn new(rules: &Rules) -> Self {
        let mut table = Self { hosts: Vec::new(), places: HashMap::new(), listed: 0, passing: 0 };
        for host in rules.hosts.iter().filter_map(HostPattern::exact).take(MOST_LISTED) {
            table.place_of(host);
            (table.listed, table.passing) = (table.hosts.len(), 0);
        }
        table
    }

    pub fn address_of(&mut self, host: &Host) -> Ipv4Addr {
        Ipv4Addr::from_bits(STAND_IN_NETWORK.to_bits() + 1 + self.place_of(host) as u32)
    }

    pub fn host_at(&self, address: Ipv4Addr) -> Option<Host> {
        let place = address.to_bits().checked_sub(STAND_IN_NETWORK.to_bits() + 1)?;
        self.hosts.get(place as usize).map(|host| Host::clone(host))
    }

    fn place_of(&mut self, host: &Host) -> usize {
        if let Some(&place) = self.places.get(host) {
            return place;
        }
        let (host, place) = (Arc::new(host.clone()), self.listed + self.passing);
        self.passing = (self.passing + 1) % MOST_PASSING;
        match self.hosts.get_mut(place) {
            Some(oldest) => drop(self.places.remove(&std::mem::replace(oldest, host.clone()))),
            None => self.hosts.push(host.clone()),
        }
        self.places.insert(host, place);
        place
    }
}

#[cfg(test)]
mod tests {
    use palisade_policy::network::is_stand_in;

    use super::*;

    #[test]
    fn endless_names_displace_each_other_but_never_a_listed_one() {
        let listed = Host::Name("example.com".into());
        let mut table = StandIns::new(&Rules { hosts: vec!["example.com".parse().unwrap()], ..Rules::default() });
        let kept = table.address_of(&listed);
        for number in 0..70_000 {
            let host = Host::Name(format!("n{number}.example.org"));
            let address = table.address_of(&host);
            assert!(is_stand_in(address));
            assert_eq!(table.host_at(address), Some(host));
        }
        assert_eq!(table.host_at(kept), Some(listed));
        assert_eq!((table.hosts.len(), table.places.len()), (MOST_PASSING + 1, MOST_PASSING + 1));
    }
}
