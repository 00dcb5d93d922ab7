//! Limits apply to every caller, and the result names the one that was hit. Each probe is harmless if its limit fails.

use crate::lab::{Lab, eventually};

const ALLOCATE: &str = "python3 -c 'import time; data = b\"x\" * (400 << 20); time.sleep(3)'";
/// Prints the count after each fork, so that there is one even if it is killed.
const FORK: &str = "import os, time
try:
    for count in range(1, 201):
        os.fork() or time.sleep(3) or os._exit(0)
        print(count, flush=True)
finally:
    time.sleep(0.5)";

fn limited(limits: &str) -> Lab {
    let lab = Lab::new();
    lab.policy(&format!("[agents.default]\nlimits = {{ {limits} }}\n"));
    lab
}

#[track_caller]
fn assert_hits_limit(lab: &Lab, script: &str, limit: &str) -> serde_json::Value {
    let (rules, result) = lab.blocked(script);
    assert!(rules == ["limit"] && result["exit_code"] != 0, "{result}");
    assert!(result["blocked"][0]["subject"].as_str().unwrap().starts_with(limit), "{result}");
    lab.outside(script).ok();
    assert_eq!(lab.blocked("true").0, [""; 0]);
    result
}

/// The kernel refuses the fork that would pass the limit. For root with no cgroup, a watchdog kills the
/// command instead, shortly after it has passed it. About ten of the 64 are Palisade's own threads.
#[track_caller]
fn assert_forks_stopped_at_64(result: &serde_json::Value) {
    let forks = result["stdout"].as_str().unwrap().lines().count();
    let was_refused = result["stderr"].as_str().unwrap().contains("BlockingIOError");
    assert!(forks >= 32 && if was_refused { forks < 64 } else { result["exit_code"] == 137 }, "{forks}: {result}");
}

#[test]
fn the_policys_timeout_cannot_be_raised_by_a_request() {
    let lab = limited("timeout = \"1s\"");
    assert_eq!(assert_hits_limit(&lab, "sleep 3", "time")["timed_out"], true);
    assert_eq!(lab.cli(&["run", "--timeout", "60", "-c", "sleep 30"]).code, 124);
}

#[test]
fn memory_in_use_is_limited() {
    assert_hits_limit(&limited("memory = \"128MiB\""), ALLOCATE, "memory");
}

#[test]
fn processes_are_limited() {
    let lab = limited("processes = 64");
    lab.write("fork.py", FORK);
    let result = assert_hits_limit(&lab, "python3 fork.py", "processes");
    assert_forks_stopped_at_64(&result);
    assert!(lab.outside("python3 fork.py").ok().ends_with("\n200\n"));
}

#[test]
fn root_is_limited_even_with_no_cgroup() {
    let lab = Lab::on_demand();
    lab.policy("[agents.default]\nlimits = { processes = 64 }\n");
    lab.write("fork.py", FORK);
    let script = "mount -t tmpfs none /sys/fs/cgroup; $PALISADE run --json -- python3 fork.py; $PALISADE stop >&2";
    let result = lab.outside(&format!("unshare -Urm bash -c '{script}'")).json();
    assert!(result["blocked"][0]["rule"] == "limit" && result["exit_code"] != 0, "{result}");
    assert_forks_stopped_at_64(&result);
}

#[test]
fn a_files_size_is_limited() {
    let lab = limited("file_size = \"1MiB\"");
    assert_hits_limit(&lab, "head -c 2M /dev/zero > a", "file size");
    assert_hits_limit(&lab, "python3 -c 'open(\"b\", \"w\").write(\"x\" * (2 << 20))'", "file size");
    lab.assert_stopped("ulimit -f unlimited");
}

#[test]
fn reserving_address_space_is_not_using_memory() {
    let lab = limited("memory = \"512MiB\"");
    lab.write("a.c", "#include <stdlib.h>\nint main(void) { free(malloc(1)); }\n");
    let script = "cc -fsanitize=address a.c && ./a.out && node -e 'new WebAssembly.Memory({initial: 1})' && java -Xmx4g -version";
    lab.run(script).ok();
}

#[test]
fn the_jail_is_the_first_to_be_killed_when_memory_runs_out() {
    let lab = Lab::new();
    assert_eq!(lab.run("cat /proc/self/oom_score_adj").ok(), "1000\n");
}

#[test]
fn processors_are_limited() {
    let lab = limited("cpu = 0.25");
    let limits = lab.cli(&["explain", "--json"]).json()["limits"].to_string();
    // The kernel accounts for the time, so a busy machine can only lower it.
    let busy = "python3 -c 'import time\nend = time.monotonic() + 2\nwhile time.monotonic() < end: pass\nprint(time.process_time())'";
    if limits.contains("0.25 processors by cgroup") {
        assert!(lab.run(busy).ok().trim().parse::<f64>().unwrap() < 0.9);
    } else {
        assert!(limits.contains("1 processors by affinity") && lab.run("nproc").ok() == "1\n", "{limits}");
    }
}

/// It would end by itself after 60 MiB.
fn fill(path: &str) -> String {
    format!("for _ in {{1..60}}; do head -c 1M /dev/zero || exit; sleep 0.05; done > {path}")
}

#[test]
fn the_disk_is_limited_and_deleting_always_works() {
    let lab = limited("disk = '8MiB'");
    for path in ["large", "/tmp/large"] {
        let (rules, result) = lab.blocked(&fill(path));
        assert!(rules == ["limit"] && result["exit_code"] != 0, "{result}");
        lab.run("echo a > small").fails(1, &["quota exceeded", "limits.disk"]);
        lab.run(&format!("echo a > /dev/null && rm {path} && echo a > small")).ok();
    }
    lab.outside(&fill("large")).ok();
}

#[test]
fn a_users_quota_holds_across_their_sessions_and_leaves_the_workdir_alone() {
    let lab = Lab::new();
    lab.policy("daemon.user_quota = '8MiB'");
    assert_eq!(lab.blocked(&fill("~/large")).0, ["limit"]);
    let other = |script| lab.cli(&["run", "--session", "other", "-c", script]);
    eventually("another session is refused", || other("echo a > /tmp/a").stderr.contains("user's quota"));
    other("echo a > own; rm ~/large; echo a > /tmp/a").ok();
}

#[test]
fn what_others_have_freed_on_the_disk_is_no_room_in_a_quota() {
    let lab = Lab::on_demand();
    lab.policy("daemon.user_quota = '8MiB'");
    let script = format!(
        "set -e; mkdir $TOP/disk; mount -t tmpfs -o size=200m none $TOP/disk; export PALISADE_STATE=$TOP/disk/state
        trap '$PALISADE stop >&2' EXIT; head -c 80M /dev/zero > $TOP/disk/others
        $PALISADE run -c 'sleep 0.2'; rm $TOP/disk/others; $PALISADE run -c '{}' || echo stopped",
        fill("/tmp/large")
    );
    lab.write("../script", script);
    let ran = lab.outside("unshare -Urm bash ../script");
    assert!(ran.stdout == "stopped\n" && ran.stderr.contains("user's quota"), "{ran}");
}
