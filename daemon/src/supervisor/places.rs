//! Which directories can be a workdir.

use std::path::{Component, Path, PathBuf};

/// Nothing in these is a project.
const SYSTEM_TREES: &[&str] = &[
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/proc",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/include",
    "/usr/local/bin",
    "/usr/local/sbin",
    "/usr/local/etc",
    "/usr/local/lib",
    "/var/spool",
    "/run/palisade",
];
/// These hold many programs' files or sockets, though a project may live below them.
const SHARED: &[&str] = &[
    "/",
    "/home",
    "/root",
    "/opt",
    "/run",
    "/run/user",
    "/tmp",
    "/usr",
    "/usr/local",
    "/usr/share",
    "/var",
    "/var/lib",
    "/var/log",
    "/var/tmp",
];
/// Their entries are each one user's whole space.
const PER_USER: &[&str] = &["/home", "/run/user"];
const CREDENTIALS: &[&str] = &[".ssh", ".aws", ".gnupg", ".kube", ".azure"];

/// Why `workdir` cannot be one, if it cannot. All paths are free of symlinks.
pub fn objection(workdir: &Path, homes: &[PathBuf], reserved: &[PathBuf]) -> Option<String> {
    let is_plain = workdir.is_absolute() && !workdir.components().any(|part| part == Component::ParentDir);
    if !is_plain {
        return Some("it is not an absolute path without `..`".into());
    }
    if is_system(workdir) && workdir != "/root" {
        return Some("it is a system directory".into());
    }
    if workdir == "/root"
        || homes.iter().any(|home| home.starts_with(workdir))
        || PER_USER.iter().any(|above| workdir.parent() == Some(Path::new(above)))
    {
        return Some("it is a home directory, or holds one".into());
    }
    if workdir.iter().any(|name| CREDENTIALS.iter().any(|secret| name == *secret)) {
        return Some("it is a credentials directory".into());
    }
    let overlapping = reserved.iter().find(|path| path.starts_with(workdir) || workdir.starts_with(path))?;
    Some(format!(
        "the jail could then reach {}, and Palisade's own policy, state and socket must stay outside it",
        overlapping.display()
    ))
}

/// Service accounts have homes such as `/` and `/usr/sbin`, which a private HOME must not cover.
pub fn can_be_home(home: &Path) -> bool {
    home == "/root" || !is_system(home)
}

fn is_system(path: &Path) -> bool {
    SHARED.iter().any(|shared| path == *shared)
        || (SYSTEM_TREES.iter().any(|tree| path.starts_with(tree))
            && path.parent().is_none_or(|above| !above.starts_with("/dev/shm")))
}

#[test]
fn projects_are_accepted_and_shared_places_are_not() {
    let objects = |path: &str| objection(Path::new(path), &["/srv/u/me".into()], &["/data/p/state".into()]).is_some();
    for project in ["/app", "/usr/src/app", "/opt/app", "/tmp/x", "/home/a/x", "/root/x", "/srv/u/me/x", "/dev/shm/x"] {
        assert!(!objects(project), "{project}");
    }
    for shared in [
        "/",
        "/tmp",
        "/etc/ssh",
        "/usr/bin",
        "/home",
        "/home/a",
        "/root",
        "/srv/u",
        "/srv/u/me",
        "/srv/u/me/.ssh",
        "/data/p",
        "/data/p/state/x",
        "/dev/shm",
        "/run/user/1000",
        "app",
        "/app/..",
    ] {
        assert!(objects(shared), "{shared}");
    }
}
