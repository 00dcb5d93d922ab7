//! Who descends from whom, read from the jail's `/proc`.

use std::collections::HashMap;
use std::{fs, io};

use nix::unistd::Pid;

/// Those of this process's children that are `chosen`, and all their descendants.
pub fn descendants(chosen: impl Fn(Pid) -> bool) -> io::Result<Vec<Pid>> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir("/proc")? {
        let Some(pid) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        if let Some(parent) = fs::read(format!("/proc/{pid}/stat")).ok().as_deref().and_then(parent) {
            children.entry(parent).or_default().push(Pid::from_raw(pid));
        }
    }
    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    found.retain(|&child| chosen(child));
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    Ok(found)
}

/// `stat` is `pid (name) state parent ...`, and a process picks its own name.
fn parent(stat: &[u8]) -> Option<Pid> {
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    after_name.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
}

#[test]
fn a_process_cannot_name_itself_into_another_family() {
    assert_eq!(parent(b"7 (x) S 2 \xff) S 5 7 7 0"), Some(Pid::from_raw(5)));
}
