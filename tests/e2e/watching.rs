//! The guard never runs a command on a stale view, whatever happens to its watcher.

use rustix::process::Signal;

use crate::lab::{Lab, signal};
use crate::secrets::assert_all_hidden;

#[test]
fn a_large_and_awkward_workdir_opens() {
    let lab = Lab::new();
    let build = "mkdir d{1..2000}; for d in d*; do echo CANARY > $d/.env; done; touch d{1..2000}/f{1..5}
        ln -s loop loop; ln -s .. d1/up; mkfifo pipe; mkdir shut; echo CANARY > shut/.env; chmod 0 shut
        for i in {1..30}; do mkdir $(printf %0200d 0); cd 0*; done; echo CANARY > .env";
    lab.outside(build).ok();
    lab.run("chmod 700 shut").ok();
    assert_all_hidden(&lab);
    lab.outside("rm -rf 0*").ok();
}

#[test]
fn an_overflowing_watcher_walks_again() {
    let lab = Lab::new();
    lab.run("mkdir deep").ok();
    let supervisor = lab.status()["sessions"][0]["pid"].as_u64().unwrap() as u32;
    signal(supervisor, Signal::STOP);
    let flood = "n=$(cat /proc/sys/fs/inotify/max_queued_events); seq $((n < 200000 ? n : 200000)) | xargs touch";
    let flooded = lab.outside(&format!("{flood}; mkdir deep/er; echo CANARY > deep/er/.env"));
    signal(supervisor, Signal::CONT);
    flooded.ok();
    assert_all_hidden(&lab);
}

#[test]
fn without_watches_every_command_walks_again() {
    for (limit, value) in [("max_inotify_watches", 3), ("max_inotify_instances", 0)] {
        let lab = Lab::on_demand();
        let script = format!(
            "set -e; echo {value} > /proc/sys/user/{limit}; mkdir -p d{{1..9}}/e; $PALISADE run -c true
            for d in d*; do echo CANARY > $d/e/.env; done
            $PALISADE run -c 'grep -rs CANARY d?; f=d1/.mcp.json; touch $f; f=d2/.env; echo own > $f' || true
            $PALISADE run -c 'f=d2/.env; cat $f'; $PALISADE stop > /dev/null"
        );
        lab.write("script", script);
        // The limit belongs to the namespace that `unshare` makes, not to the machine.
        assert_eq!(lab.outside("unshare -Ur bash script").ok(), "own\n", "{limit}");
        assert!(!lab.exists("d1/.mcp.json"));
    }
}
