//! Java's trust stores, in the JKS format that every version reads.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use rustls::pki_types::CertificateDer;

/// The magic number and version 2.
const START: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
const TRUSTED_CERTIFICATE: u32 = 2;
/// The format's checksum covers the well-known password and this fixed phrase.
const PASSWORD: &str = "changeit";
const PHRASE: &[u8] = b"Mighty Aphrodite";

/// The real paths of the stores that the system's JDKs read.
pub fn on_host() -> BTreeSet<PathBuf> {
    let shared = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"].map(PathBuf::from);
    let homes = ["/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java", "/opt/java"].into_iter().flat_map(fs::read_dir);
    let own = homes
        .flatten()
        .flatten()
        .flat_map(|home| ["lib/security/cacerts", "jre/lib/security/cacerts"].map(|store| home.path().join(store)));
    shared.into_iter().chain(own).flat_map(fs::canonicalize).collect()
}

/// `store` with `certificates` after its own entries, or `None` if it is in another format.
pub fn extend(store: &[u8], certificates: &[CertificateDer]) -> Option<Vec<u8>> {
    let (count, rest) = store.strip_prefix(START)?.split_first_chunk()?;
    let (entries, _) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    Some(write(u32::from_be_bytes(*count), entries, certificates))
}

pub fn new(certificates: &[CertificateDer]) -> Vec<u8> {
    write(0, &[], certificates)
}

fn write(count: u32, entries: &[u8], certificates: &[CertificateDer]) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [START, &count.saturating_add(certificates.len() as u32).to_be_bytes(), entries].concat();
    for (index, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("palisade-{}", count as usize + index)));
        store.extend(0_u64.to_be_bytes()); // when it was added
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate.as_ref());
    }
    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, PHRASE, &store].concat());
    store.extend(checksum.as_ref());
    store
}
