//! After any sequence of file operations, undoing them all restores the tree, whatever is killed on the way.
//!
//! `PALISADE_TEST_SEEDS=100..200` tries other sequences.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{Lab, RunToEnd, eventually, signal};
use crate::undo::{Snapshot, store, undo};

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

/// All but what [`beside_a_person`] writes.
fn snapshot(lab: &Lab) -> Snapshot {
    crate::undo::snapshot_without(lab, "mine")
}

/// Does `work` while the host adds to its own files, and asserts that none of that is lost.
fn beside_a_person(lab: &Lab, work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    let write = || {
        let lines = (0..).take_while(|_| !is_done.load(Ordering::Relaxed)).inspect(|_| {
            let text = std::fs::read_to_string(lab.work.join("mine")).unwrap_or_default() + "\n";
            std::fs::rename(lab.write("mine.new", text), lab.work.join("mine")).unwrap();
            std::thread::sleep(Duration::from_millis(1));
        });
        lines.count()
    };
    let (outcome, lines) = std::thread::scope(|scope| {
        let (person, outcome) = (scope.spawn(write), catch_unwind(AssertUnwindSafe(work)));
        is_done.store(true, Ordering::Relaxed);
        (outcome, person.join().unwrap())
    });
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
    assert_eq!(lab.read("mine").len(), lines);
}

#[test]
fn undoing_everything_restores_the_tree() {
    for seed in seeds(0..4) {
        let rng = &mut Rng::with_seed(seed);
        let (lab, mut last) = planted(rng);
        beside_a_person(&lab, || {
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
        });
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
    let killed = [&pids[..1], &pids[1..], &pids][rng.usize(..3)];
    for &pid in killed {
        let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
    }
    client.ran();
    let is_any_alive = || killed.iter().chain(&pids[1..]).any(|&pid| crate::kills::is_alive(pid as u32));
    eventually("the killed processes and the supervisor end", || !is_any_alive());
}

#[test]
fn undoing_everything_restores_the_tree_though_the_daemon_is_killed() {
    for seed in seeds(0..3) {
        let rng = &mut Rng::with_seed(seed);
        let (lab, before) = planted(rng);
        beside_a_person(&lab, || {
            for _ in 0..6 {
                let script = script(rng, 12);
                interrupt(&lab, rng, &["run", "-c", &script]);
            }
            (0..3).for_each(|_| interrupt(&lab, rng, &["undo"]));
            let last = std::iter::repeat_with(|| lab.cli(&["undo"])).take(20).find(|ran| ran.code != 0);
            last.unwrap().fails(125, &["all are undone"]);
            assert!(snapshot(&lab) == before, "seed {seed}: {}", lab.cli(&["changes", "--all"]));
        });
    }
}

#[test]
fn running_an_interrupted_undo_again_finishes_it_and_nothing_more() {
    for is_client in [true, false] {
        let lab = Lab::new();
        lab.outside("mkdir d; cd d; for i in {1000..2999}; do echo $i > $i; done").ok();
        lab.run("echo > earlier").ok();
        let before = snapshot(&lab);
        lab.run("rm -r d; echo > d").ok();
        let supervisor = lab.status()["sessions"][0]["pid"].as_u64().unwrap() as u32;
        let client = lab.palisade().arg("undo").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The undo needs its turn for each write, so it stays half done for as long as the test has that.
        let turn = std::fs::File::open(store(&lab).join("../../writes.lock")).unwrap();
        while !(turn.lock().is_ok() && lab.exists("d/1001")) {
            turn.unlock().unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
        signal(if is_client { client.id() } else { supervisor }, Signal::KILL);
        assert_ne!(client.ran().code, 0);
        assert!(!lab.exists("d/2999"));
        drop(turn);
        undo(&lab, &[]);
        assert!(snapshot(&lab) == before);
        let undone: Vec<_> = lab.list("changes").iter().map(|entry| entry["undone"] == true).collect();
        assert_eq!(undone, [false, true, false]);
    }
}

/// The two share directories, but no name of a file.
#[test]
fn beside_the_host_the_record_has_exactly_the_jails_changes_and_all_the_hosts_survive() {
    let own = |rng: &mut Rng, who: &str| {
        let mut script = String::new();
        for _ in 0..60 {
            let mut path = || format!("{}/{who}{}", [".", "a", "a/b"][rng.usize(..3)], rng.u8(..4));
            let (path, other, number) = (path(), path(), rng.u32(..1000));
            script += &match rng.u8(..8) {
                0 | 1 => format!("echo {who}{number} > {path}\n"),
                2 => format!("echo {who}{number} >> {path}\n"),
                3 => format!("seq {number} 9000 > {path}\n"),
                4 => format!("rm -f {path}\n"),
                5 => format!("mv {other} {path}\n"),
                6 => format!("chmod {} {path}\n", [600, 644, 755][rng.usize(..3)]),
                _ => format!("sed -i s/1/2/ {path}\n"),
            };
        }
        script + "true"
    };
    let part = |lab: &Lab, who: &str| -> Snapshot {
        snapshot(lab).into_iter().filter(|(path, _)| path.to_string_lossy().contains(who)).collect()
    };
    for seed in seeds(0..4) {
        let (rng, lab, alone) = (&mut Rng::with_seed(seed), Lab::new(), Lab::on_demand());
        let [start, jail, host] = ["jail", "jail", "host"].map(|who| own(rng, who));
        lab.outside(&format!("mkdir -p a/b; {start}")).ok();
        alone.outside(&format!("mkdir -p a/b; {host}")).ok();
        let before = part(&lab, "jail");
        let mut running = lab.start(&format!("echo; read\n{jail}"));
        drop(running.stdin.take());
        lab.outside(&host).ok();
        running.ran().ok();

        let (after, entry) = (part(&lab, "jail"), &lab.list("changes")[0]);
        let differing: BTreeSet<_> = before
            .keys()
            .chain(after.keys())
            .filter(|path| before.get(*path) != after.get(*path))
            .map(|path| path.to_str())
            .collect();
        let listed = entry["changed"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|change| [change["path"].as_str(), change["from"].as_str()]);
        assert_eq!(listed.filter(Option::is_some).collect::<BTreeSet<_>>(), differing, "seed {seed}");
        undo(&lab, &[]);
        assert!(part(&lab, "jail") == before && part(&lab, "host") == part(&alone, "host"), "seed {seed}");
    }
}
