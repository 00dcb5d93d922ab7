//! The host in a URL, and nothing else of it: the rest may hold a credential.

use palisade_policy::network::{Host, HostPattern, WEB_PORTS};

/// Reads `scheme://user@host:port/path`. A URL whose host is in doubt gives none.
pub fn host(url: &str) -> Option<HostPattern> {
    let (scheme, rest) = url.split_once("://")?;
    let usual_port = match scheme.to_lowercase().rsplit('+').next()? {
        "http" | "https" => 443,
        "ssh" => 22,
        "git" => 9418,
        _ => return None,
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    // A password with a slash in it would pass for the host. A scope, as in `/@team`, is no password.
    if path.replace("/@", "").contains('@') {
        return None;
    }
    pattern(authority, usual_port)
}

/// Also reads git's `user@host:path`.
pub fn host_of_remote(address: &str) -> Option<HostPattern> {
    if address.contains("://") {
        return host(address);
    }
    let (authority, path) = address.split_once(':')?;
    pattern(authority, 22).filter(|_| !authority.contains('/') && !path.starts_with(':') && !path.contains('@'))
}

fn pattern(authority: &str, usual_port: u16) -> Option<HostPattern> {
    let (host, port) = Host::with_port(authority.rsplit('@').next()?).ok()?;
    match port.unwrap_or(usual_port) {
        port if WEB_PORTS.contains(&port) => host.to_string().parse().ok(),
        port => format!("{host}:{port}").parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_its_host_and_never_its_credential() {
        for (address, expected) in [
            ("https://user:p@ss@Example.com:443/@team/x?token=1", "example.com"),
            ("sparse+https://example.com:8443/index/", "example.com:8443"),
            ("ssh://git@example.com/x", "example.com:22"),
            ("git@example.com:team/x.git", "example.com:22"),
            ("http://[2001:db8::1]:8080", "[2001:db8::1]:8080"),
            ("https://to/ken@example.com/", ""),
            ("token:x@example.com:x.git", ""),
            ("https://*.example.com/", ""),
            ("https://${HOST}/", ""),
            ("file:///srv/x", ""),
            ("../a:b", ""),
            ("helper::x", ""),
        ] {
            assert_eq!(host_of_remote(address).map(String::from).unwrap_or_default(), expected, "{address}");
        }
    }
}
