//! No output has the text of a secret's value, whichever way it came.

use std::io::Read;

use serde_json::json;

use crate::hooked::Hooked;
use crate::lab::{Lab, RunToEnd, eventually};
use crate::mcp::Mcp;
use crate::stand_ins::TOKEN;

/// With a secret whose value is also in `bundle.js`. Returns its stand-in too.
fn with_bundle() -> (Lab, String) {
    let lab = Lab::new();
    lab.write(".env", format!("API_KEY={TOKEN}\nDB_USER=postgres\nDB_PASSWORD=Tr0ub4dor-3\n"));
    lab.write("bundle.js", format!("key = '{TOKEN}'\n"));
    let stand_in = lab.run("source .env; printf $API_KEY").ok();
    assert!(stand_in.len() == TOKEN.len() && stand_in != TOKEN);
    (lab, stand_in)
}

#[test]
fn a_value_shows_as_its_stand_in_in_every_kind_of_output() {
    let (lab, stand_in) = with_bundle();
    let line = format!("key = '{stand_in}'");
    let in_two = "head -c 20 bundle.js; sleep 0.2; tail -c +21 bundle.js";
    for script in
        ["cat bundle.js", "cat bundle.js >&2", "while IFS= read -rN1 c; do printf %s \"$c\"; done < bundle.js", in_two]
    {
        for options in [&[][..], &["--json"], &["--tty"]] {
            let ran = lab.cli(&[&["run"], options, &["-c", script]].concat());
            let all = format!("{}{}", ran.stdout, ran.stderr);
            assert!(
                all.contains(&line) && all.contains("shows its stand-in") && !all.contains("CANARY"),
                "{script}: {ran}"
            );
        }
    }
    for options in [&[][..], &["--json"]] {
        lab.cli(&[&["run"], options, &["-c", "(sleep 0.2; cat bundle.js) &"]].concat()).ok();
    }
    let count = |text: &str| lab.run(&format!("cat /run/palisade/jobs/*.log | grep -c \"{text}\"")).stdout;
    eventually("both jobs have logged it", || count(&line) == "2\n");
    let text = Mcp::new(&lab).call("fs_read", json!({ "path": "bundle.js" })).0.to_string();
    assert!(text.contains(&line) && text.contains("shows its stand-in"), "{text}");
    lab.policy("[[rules]]\nid = \"no\"\ndecision = \"deny\"\ncommands = [\"touch\"]\n");
    let refused = format!("{}{}", lab.json("x=touch; $x $(cat bundle.js)"), lab.cli(&["audit", "--json"]).ok());
    assert!(refused.contains("touch key") && !refused.contains("CANARY"), "{refused}");
}

#[test]
fn other_output_is_unchanged_and_a_prompt_is_not_held_back() {
    let (lab, _) = with_bundle();
    lab.outside("head -c 3000000 /dev/urandom > random").ok();
    assert_eq!(lab.outside("$PALISADE run -- cat random | cmp - random").ok(), "");
    let mut prompting = lab.start("echo ready; printf 'postgres CAN> '; cat");
    let mut prompt = [0; 14];
    prompting.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    assert_eq!((&prompt, &*prompting.ran().stderr), (b"postgres CAN> ", ""));
}

#[test]
fn a_password_that_the_project_has_committed_elsewhere_is_not_masked() {
    for is_committed in [false, true] {
        let (lab, _) = with_bundle();
        lab.repository(if is_committed {
            "echo .env > .gitignore; echo Tr0ub4dor-3 > compose.yml"
        } else {
            "echo .env > .gitignore"
        });
        lab.write("compose.yml", "Tr0ub4dor-3\n");
        assert_eq!(lab.run("cat compose.yml").ok() == "Tr0ub4dor-3\n", is_committed);
    }
}

#[test]
fn history_and_stashes_show_no_value() {
    let lab = Lab::new();
    lab.repository(&format!(
        "echo API_KEY={TOKEN}old > .env; echo '-----BEGIN PRIVATE KEY-----\nq8Zr4Lw1Xk7Pd3Vn9Bt5Hm2' > test.key"
    ));
    lab.outside(&format!("echo API_KEY=new{TOKEN} > .env; git commit -qam rotate")).ok();
    let shows_none = |session: &str, script: &str| {
        assert!(lab.outside(script).ok().contains("CANARY"), "{script}");
        let ran = lab.cli(&["run", "--session", session, "-c", script]);
        assert!(ran.code == 0 && ran.stdout.contains("_KEY=") && !ran.stdout.contains("CANARY"), "{script}: {ran}");
    };
    for (at, script) in [
        "git log -p",
        "git show HEAD~",
        "git grep KEY HEAD~",
        "git diff HEAD~",
        "git archive HEAD~ | tar xO",
        "d=$(mktemp -d); git clone -q . $d; grep -rh _KEY $d; rm -r $d",
    ]
    .iter()
    .enumerate()
    {
        shows_none(&format!("new-{at}"), script);
    }
    // In a session that has read the history already.
    lab.outside("echo OTHER_KEY=CANARYm2Hq7Wc4Ty8Jb1 > .env.local; git stash -qu").ok();
    shows_none("new-0", "git stash show -p --include-untracked");
    assert!(lab.run("git show HEAD:test.key").ok().contains("q8Zr4Lw1Xk7Pd3Vn9Bt5Hm2"));
    assert_eq!(lab.outside(&format!("grep -rl CANARY {}", lab.state().display())).stdout, "");
}

#[test]
fn a_reloader_never_prints_what_the_host_has_just_saved() {
    let lab = Lab::new();
    lab.write(".env", "A=1\n");
    let spin = "import os\nprint('ready', flush=True)\nseen = set()\nwhile not os.path.exists('done'):
        try: text = open('.env').read()
        except OSError: continue
        if text not in seen: seen.add(text); print(text, flush=True)";
    lab.write("spin.py", spin);
    let reader = lab.start("python3 spin.py");
    // The command makes sure that the guard has read each version before the next replaces it.
    lab.outside(&format!(
        "for i in {{10..59}}; do echo API_KEY={TOKEN}$i > new; mv new .env; $PALISADE run -c true; done; touch done"
    ))
    .ok();
    let printed = reader.ran().ok();
    assert!(printed.contains("API_KEY=") && !printed.contains("CANARY"), "{printed}");
}

#[test]
fn a_stand_in_that_is_written_over_its_value_is_reported_and_no_patch_is_inexact() {
    let (lab, stand_in) = with_bundle();
    assert_eq!(lab.json("echo more >> bundle.js")["notes"], json!([]));
    let diff = lab.cli(&["diff"]);
    assert!(diff.stdout.lines().all(|line| line.starts_with('#')) && diff.stdout.contains(&stand_in), "{diff}");
    diff.fails(126, &["bundle.js", "git apply"]);

    let agent = Hooked::new(&lab, "claude");
    let path = lab.work.join("bundle.js");
    for (tool, input) in
        [("Read", json!({ "file_path": path })), ("Write", json!({ "file_path": path, "content": stand_in }))]
    {
        assert!(agent.ask(tool, input).unwrap_err().contains("secret-file"), "{tool}");
    }
    let result = lab.json(&format!("echo \"key = '{stand_in}'\" > bundle.js"));
    assert!(result["notes"].to_string().contains("bundle.js now has a stand-in"), "{result}");
    lab.cli(&["undo"]).ok();
    assert!(lab.read("bundle.js").contains(TOKEN));
}
