//! The documented protocol, spoken without our client.

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::lab::{Lab, RunToEnd};

#[test]
fn the_python_example_runs_a_command() {
    let lab = Lab::new();
    lab.run("true").ok();
    let example = lab.write("client.py", include_str!("../../examples/client.py"));
    let ran = lab.command("python3").arg(example).arg(lab.socket()).args([".", "echo $PALISADE_JAIL; exit 4"]).ran();
    assert_eq!((ran.code, &*ran.stdout), (4, "1\n"), "{ran}");
}

#[test]
fn one_connection_serves_many_commands() {
    let lab = Lab::new();
    let mut socket = lab.connect();
    let mut answers = BufReader::new(socket.try_clone().unwrap()).lines();
    for word in ["one", "two"] {
        writeln!(socket, "{}", json!({"v": 1, "op": "run", "workdir": lab.work, "argv": ["cat"], "stdin": word}))
            .unwrap();
        let answer: Value = serde_json::from_str(&answers.next().unwrap().unwrap()).unwrap();
        assert_eq!((&answer["type"], &answer["stdout"]), (&json!("result"), &json!(word)));
    }
}

#[test]
fn a_script_too_long_for_bash_c_runs_all_the_same() {
    let lab = Lab::new();
    for padding in [(128 << 10) - 60, (128 << 10) - 40, 1 << 20] {
        let script = format!("#{}\necho $0 $# $LINENO; cat; ls /proc/$$/fd; exit 5", "x".repeat(padding));
        let answer = lab.send(json!({"v": 1, "op": "run", "workdir": lab.work, "script": script, "stdin": "in\n"}));
        assert_eq!(
            (&answer["stdout"], &answer["exit_code"]),
            (&json!("bash 0 2\nin\n0\n1\n2\n"), &json!(5)),
            "{padding}"
        );
    }
}

#[test]
fn a_script_past_the_limits_is_refused_as_too_large() {
    let lab = Lab::new();
    let run = |script: String| lab.send(json!({"v": 1, "op": "run", "workdir": lab.work, "script": script}));
    let nested = |depth| format!("{}echo deep{}", "{ ".repeat(depth), "; }".repeat(depth));
    assert_eq!(run(nested(200))["stdout"], "deep\n");
    assert_eq!(run(nested(100_000))["blocked"][0]["rule"], "too-large");
    assert_eq!(run("#".repeat(5 << 20))["blocked"][0]["rule"], "too-large");
}
