//! Crashes, failed writes, and files that change under the writer.

use std::fs;
use std::process::Command;

use proptest::prelude::*;
use proptest::sample::Index;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{State, add, command, edit_lines, ids, seeded, user};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_record_torn_anywhere_is_dropped_and_that_is_recorded(before in 0..10_usize, cut: Index, anchor_is_ahead: bool) {
        let state = State::rotating(9).filled(before);
        let anchor = state.audit().join("anchor");
        let earlier = fs::read(&anchor).unwrap();
        add(&mut state.open(), 1);
        edit_lines(&state.newest(), |lines| {
            let last = lines.last_mut().unwrap();
            last.truncate(1 + cut.index(last.len() - 1));
        });
        if !anchor_is_ahead {
            fs::write(anchor, earlier).unwrap();
        }
        prop_assert!(state.problems().contains("torn"));
        add(&mut state.open(), 1);
        let records = state.records();
        prop_assert_eq!((records.len(), &records[before]["cause"]), (before + 2, &"torn-record".into()));
        prop_assert_eq!(state.problems(), "");
    }
}

#[test]
fn a_crash_between_a_record_and_its_anchor_loses_nothing() {
    let state = State::new().filled(2);
    let earlier = fs::read(state.audit().join("anchor")).unwrap();
    add(&mut state.open(), 1);
    fs::write(state.audit().join("anchor"), earlier).unwrap();
    add(&mut state.open(), 1);
    assert_eq!((ids(&state.records()), state.problems()), (vec![1, 2, 3, 4], String::new()));
}

#[test]
fn a_torn_line_does_not_excuse_a_longer_cut() {
    let state = State::new().filled(5);
    edit_lines(&state.newest(), |lines| drop(lines.splice(2.., ["{".into()])));
    state.open();
    assert!(state.problems().contains("records 3 to 5 are missing"));
}

#[test]
fn a_removed_directory_is_made_again_and_the_loss_shows() {
    let state = State::new();
    let mut log = state.open();
    add(&mut log, 3);
    fs::remove_dir_all(state.audit()).unwrap();
    add(&mut log, 1);
    let records = state.records();
    assert_eq!((ids(&records), &records[0]["cause"]), (vec![4, 5], &"end-missing".into()));
    assert!(state.problems().contains("records 1 to 3 are missing"));
}

#[test]
fn a_file_that_is_replaced_by_its_copy_gets_the_next_record() {
    let state = State::new();
    let mut log = state.open();
    add(&mut log, 2);
    fs::copy(state.newest(), state.path().join("copy")).unwrap();
    fs::rename(state.path().join("copy"), state.newest()).unwrap();
    add(&mut log, 1);
    assert_eq!((ids(&state.records()), state.problems()), (vec![1, 2, 3], String::new()));
}

#[test]
fn an_append_fails_while_a_file_is_in_the_directorys_place() {
    let state = State::new();
    let mut log = state.open();
    fs::remove_dir_all(state.audit()).unwrap();
    fs::write(state.audit(), "").unwrap();
    let error = log.append(1, &user(1), &command("true")).unwrap_err().to_string();
    assert!(error.contains("cannot write the audit log") && error.contains("make it a directory"), "{error}");
    fs::remove_file(state.audit()).unwrap();
    add(&mut log, 1);
    assert_eq!(ids(&state.records()), [1]);
}

/// A limit on file size cuts a write short as a full disk does. It holds for a whole process, so
/// this test runs again in one of its own.
#[test]
fn a_write_that_is_cut_short_leaves_nothing_and_the_next_succeeds() {
    if std::env::var_os("AUDIT_TEST_ALONE").is_none() {
        let mut alone = Command::new("sh");
        alone.args(["-c", r#"trap '' XFSZ; exec "$0" a_write_that_is_cut_short"#]).env("AUDIT_TEST_ALONE", "1");
        let said = String::from_utf8(alone.arg(std::env::current_exe().unwrap()).output().unwrap().stdout).unwrap();
        return assert!(said.contains(" 1 passed"), "{said}");
    }
    let state = State::new().filled(2);
    let (mut log, before, usual) = (state.open(), fs::read(state.newest()).unwrap(), getrlimit(Resource::Fsize));
    setrlimit(Resource::Fsize, Rlimit { current: Some(before.len() as u64 + 40), ..usual }).unwrap();
    assert!(log.append(1, &user(1), &command("true")).is_err());
    assert_eq!(fs::read(state.newest()).unwrap(), before);
    setrlimit(Resource::Fsize, usual).unwrap();
    add(&mut log, 1);
    assert_eq!((ids(&state.records()), state.problems()), (vec![1, 2, 3], String::new()));
}
