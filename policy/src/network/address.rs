//! Which addresses are on the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The jail's resolver answers allowed names with addresses from this network.
pub const STAND_IN_NETWORK: Ipv4Addr = Ipv4Addr::new(127, 100, 0, 0);
pub const STAND_IN_PREFIX: u8 = 16;

const NOT_PUBLIC_V4: &[([u8; 4], u8)] = &[
    ([0, 0, 0, 0], 8),        // this host
    ([10, 0, 0, 0], 8),       // private
    ([100, 64, 0, 0], 10),    // carrier NAT and overlay networks
    ([127, 0, 0, 0], 8),      // loopback
    ([168, 63, 129, 16], 32), // Azure's platform services
    ([169, 254, 0, 0], 16),   // link-local, with most metadata services
    ([172, 16, 0, 0], 12),    // private
    ([192, 0, 0, 0], 24),     // protocol assignments
    ([192, 0, 2, 0], 24),     // documentation
    ([192, 88, 99, 0], 24),   // 6to4 relays
    ([192, 168, 0, 0], 16),   // private
    ([198, 18, 0, 0], 15),    // benchmarks
    ([198, 51, 100, 0], 24),  // documentation
    ([203, 0, 113, 0], 24),   // documentation
    ([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];

/// The exceptions within 2000::/3, by their first two groups.
const NOT_PUBLIC_V6: &[([u16; 2], u8)] = &[
    ([0x2001, 0], 23),     // protocol assignments, with Teredo
    ([0x2001, 0xdb8], 32), // documentation
    ([0x2002, 0], 16),     // 6to4, which can wrap any IPv4 address
    ([0x3fff, 0], 20),     // documentation
];

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

pub fn is_stand_in(address: Ipv4Addr) -> bool {
    within(address.to_bits(), STAND_IN_NETWORK.to_bits(), STAND_IN_PREFIX)
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    !NOT_PUBLIC_V4.iter().any(|&(network, prefix)| within(address.to_bits(), u32::from_be_bytes(network), prefix))
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let join = |high: u16, low: u16| u32::from(high) << 16 | u32::from(low);
    match address.segments() {
        // NAT64 is how an IPv6-only host reaches IPv4, so the address inside decides.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => is_public_v4(join(high, low).into()),
        [high @ 0x2000..=0x3fff, low, ..] => {
            !NOT_PUBLIC_V6.iter().any(|&([first, second], prefix)| within(join(high, low), join(first, second), prefix))
        }
        _ => false,
    }
}

fn within(address: u32, network: u32, prefix: u8) -> bool {
    (address ^ network).leading_zeros() >= prefix.into()
}
