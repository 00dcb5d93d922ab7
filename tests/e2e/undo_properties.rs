//! After any sequence of file operations, undoing them all restores the tree, whatever is killed on the way.
//!
//! `PALISADE_TEST_SEEDS=100..200` tries other sequences.

use std::ops::Range;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{Lab, RunToEnd, eventually};
use crate::undo::{Snapshot, snapshot, undo};

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("PALISADE_TEST_SEEDS") else { return usual };
    range.split_once("..").map(|(first, end)| first.parse().unwrap()..end.parse().unwrap()).unwrap()
}

/// Few names, so that operations meet. No link leads out of the directory that it is in.
fn operation(rng: &mut Rng) -> String {
    let mut path = || (0..rng.usize(1..=3)).map(|_| ["a", "b", "c"][rng.usize(..3)]).collect::<Vec<_>>().join("/");
    let (path, other, number) = (path(), path(), rng.u32(..1000));
    let make_room = format!("mkdir -p $(dirname {path})");
    match rng.u8(..14) {
        0 | 1 => format!("{make_room}; echo {number} > {path}"),
        2 => format!("echo {number} >> {path}"),
        3 => format!("{make_room}; seq {number} 30000 > {path}"),
        4 => format!("rm -rf ./{path}"),
        5 => format!("mkdir -p {path}"),
        6 | 7 => format!("{make_room}; mv -T {other} {path}"),
        8 => format!("{make_room}; ln -sfT {other} {path}"),
        9 => format!("{make_room}; ln -fT {other} {path}"),
        10 => format!("chmod {} {path}", ["700", "755", "775", "711"][rng.usize(..4)]),
        11 => format!("truncate -cs {} {path}", number % 3),
        12 => format!("cp -aT {other} {path}"),
        _ => format!("sed -i s/1/2/ {path}"),
    }
}

fn script(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(1..=most)).map(|_| operation(rng) + "\n").collect::<String>() + "true"
}

fn planted(rng: &mut Rng) -> (Lab, Snapshot) {
    let lab = Lab::on_demand();
    (0..4).for_each(|_| drop(lab.outside(&script(rng, 10)).ok()));
    let before = snapshot(&lab);
    (lab, before)
}

#[test]
fn undoing_everything_restores_the_tree() {
    for seed in seeds(0..4) {
        let rng = &mut Rng::with_seed(seed);
        let (lab, mut last) = planted(rng);
        let mut history = Vec::new();
        for _ in 0..8 {
            let session = ["one", "two"][rng.usize(..2)];
            let script = script(rng, 8);
            let result = lab.cli(&["run", "--json", "--session", session, "-c", &script]).json();
            let now = snapshot(&lab);
            assert_eq!(result["changed"] == serde_json::json!([]), now == last, "seed {seed}: {script}\n{result}");
            history.extend((now != last).then(|| std::mem::replace(&mut last, now)));
        }
        let mut undos = Vec::new();
        for before in history.iter().rev() {
            undos.push(undo(&lab, &[]));
            assert!(snapshot(&lab) == *before, "seed {seed}");
        }
        undos.iter().rev().for_each(|id| drop(undo(&lab, &[id])));
        assert!(snapshot(&lab) == last, "seed {seed}");
    }
}

/// Runs the client, and kills the daemon, its supervisor or both within about the time that it takes.
fn interrupt(lab: &Lab, rng: &mut Rng, args: &[&str]) {
    let started = Instant::now();
    lab.run("true").ok();
    let (usual, status) = (started.elapsed().min(Duration::from_millis(100)), lab.status());
    let pids = [&status["pid"], &status["sessions"][0]["pid"]].map(|pid| pid.as_i64().unwrap() as i32);
    let client = lab.palisade().args(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    std::thread::sleep(usual.mul_f64(2.0 * rng.f64()));
    for &pid in [&pids[..1], &pids[1..], &pids][rng.usize(..3)] {
        let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
    }
    client.ran();
    let has_ended =
        || std::fs::read_to_string(format!("/proc/{}/stat", pids[1])).map_or(true, |stat| stat.contains(") Z"));
    eventually("the supervisor ends", has_ended);
}

#[test]
fn undoing_everything_restores_the_tree_though_the_daemon_is_killed() {
    for seed in seeds(0..3) {
        let rng = &mut Rng::with_seed(seed);
        let (lab, before) = planted(rng);
        for _ in 0..6 {
            let script = script(rng, 12);
            interrupt(&lab, rng, &["run", "-c", &script]);
        }
        (0..3).for_each(|_| interrupt(&lab, rng, &["undo"]));
        let last = std::iter::repeat_with(|| lab.cli(&["undo"])).take(20).find(|ran| ran.code != 0);
        last.unwrap().fails(125, &["all are undone"]);
        assert!(snapshot(&lab) == before, "seed {seed}: {}", lab.cli(&["changes", "--all"]));
    }
}

#[test]
fn an_undo_that_is_killed_half_way_can_be_finished() {
    let lab = Lab::new();
    lab.outside("mkdir d; cd d; for i in {1000..2999}; do echo $i > $i; done").ok();
    let before = snapshot(&lab);
    lab.run("rm -r d; echo > d").ok();
    let supervisor = Pid::from_raw(lab.status()["sessions"][0]["pid"].as_i64().unwrap() as i32).unwrap();
    let client = lab.palisade().arg("undo").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the undo starts", || lab.exists("d/1001"));
    kill_process(supervisor, Signal::KILL).unwrap();
    // On a fast machine it may have finished all the same.
    if client.ran().code != 0 && lab.list("changes")[0]["undone"] == false {
        undo(&lab, &[]);
    }
    assert!(snapshot(&lab) == before);
    let entries = lab.list("changes");
    assert_eq!((entries.len(), &entries[0]["undone"]), (2, &true.into()));
}
