//! One user's flood leaves the others their last records.

use std::fs;

use palisade_protocol::AuditQuery;
use proptest::prelude::*;

use crate::support::{State, add, command, edit_lines, ids, seeded, user};

/// With room for at least three records of each user.
fn sharing() -> State {
    let mut state = State::rotating(1);
    state.options.share_bytes = 1200;
    state
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_user_keeps_their_last_records_in_order_and_the_log_stays_bounded(
        bursts in prop::collection::vec((1..5_u32, 1..30_usize), 1..8),
    ) {
        let (state, mut owners) = (sharing(), Vec::new());
        let mut log = state.open();
        for uid in bursts.into_iter().flat_map(|(uid, count)| vec![uid; count]) {
            // The text of a script cannot pass for its owner.
            log.append(1, &user(uid), &command(r#","uid":1,"#)).unwrap();
            owners.push(uid);
        }
        for uid in 1..5 {
            let written: Vec<u64> = (1..).zip(&owners).filter(|(_, owner)| **owner == uid).map(|(id, _)| id).collect();
            let kept = ids(&state.read(&mut AuditQuery::default(), Some(uid)));
            prop_assert!(written.ends_with(&kept) && kept.len() >= written.len().min(3), "{kept:?} of {written:?}");
        }
        prop_assert!(ids(&state.records()).is_sorted_by(|a, b| a < b));
        prop_assert!(fs::metadata(state.remnant()).map_or(0, |file| file.len()) <= 4 * 1200);
        prop_assert_eq!(state.problems(), "");
    }
}

#[test]
fn an_edit_to_a_spared_record_is_found() {
    let state = sharing().filled(30);
    edit_lines(&state.remnant(), |lines| lines[0] = lines[0].replace("echo", "true"));
    assert!(state.problems().starts_with("000000000000.jsonl:1: record"), "{}", state.problems());
}

#[test]
fn a_crash_before_the_oldest_file_is_removed_repeats_no_record() {
    let mut state = sharing().filled(8);
    state.options.share_bytes = 1 << 20;
    let oldest = state.files().remove(0);
    assert!(!state.remnant().exists());
    fs::copy(oldest, state.remnant()).unwrap();
    add(&mut state.open(), 22);
    assert_eq!((ids(&state.records()), state.problems()), ((1..=30).collect(), String::new()));
}
