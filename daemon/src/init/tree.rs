//! Who descends from whom, read from the jail's `/proc`.

use std::collections::HashMap;
use std::{fs, io};

use nix::unistd::Pid;

/// Those of this process's children that are `chosen`, and all their descendants.
pub fn descendants(chosen: impl Fn(Pid) -> bool) -> io::Result<Vec<Pid>> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir("/proc")? {
        let Some(pid) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        if let Some(stat) = fs::read(format!("/proc/{pid}/stat")).ok().as_deref().and_then(Stat::parse) {
            children.entry(Pid::from_raw(stat.parent)).or_default().push(Pid::from_raw(pid));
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

/// From `/proc/PID/stat`.
#[derive(Debug, PartialEq)]
pub struct Stat {
    pub parent: i32,
    pub threads: u64,
    pub resident_pages: u64,
}

impl Stat {
    /// The text is `pid (name) state parent ...`, and a process picks its own name.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let after_name = str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<_> = after_name.split_whitespace().collect();
        // As proc(5) numbers them.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self { parent: field(4)? as i32, threads: field(20)?, resident_pages: field(24)? })
    }
}

#[test]
fn a_process_cannot_name_itself_into_another_family() {
    let text = b"7 (x) S 2 \xff) S 5 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 100 4096 9 0";
    assert_eq!(Stat::parse(text), Some(Stat { parent: 5, threads: 3, resident_pages: 9 }));
}
