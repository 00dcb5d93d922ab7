//! Programs run with a harmless file in place of each secret, which never reaches the host or a commit.

use serde_json::Value;

use crate::lab::{Lab, RunToEnd, eventually};
use crate::secrets::assert_all_hidden;

pub const TOKEN: &str = "CANARYq8Zr4Lw1Xk7Pd3Vn9Bt5";

fn dotenv() -> String {
    format!(
        "# CANARY\nPORT=3000\nDEBUG=true\nVITE_TITLE='My shop'\nexport API_KEY=\"{TOKEN}\"\nDB=postgres://app:CANARY@localhost/app\n"
    )
}

fn notes(result: &Value) -> String {
    assert_eq!(result["exit_code"], 0, "{result}");
    result["notes"].to_string()
}

#[test]
fn an_app_loads_its_env_and_the_result_says_what_it_got() {
    let lab = Lab::new();
    lab.write(".env", dotenv());
    let load = "source .env; echo $PORT $DEBUG $VITE_TITLE ${#API_KEY} ${DB:22:9}; echo $API_KEY";
    let result = lab.json(load);
    let (harmless, key) = result["stdout"].as_str().unwrap().split_once('\n').unwrap();
    assert_eq!(harmless, format!("3000 true My shop {} localhost", TOKEN.len()));
    assert!(notes(&result).contains(".env gave stand-ins") && !result.to_string().contains("CANARY"), "{result}");
    assert!(lab.cli(&["run", "--session", "other", "-c", load]).ok().ends_with(key));
    assert_eq!(notes(&lab.json("ls -l .env")), "[]");
    assert!(notes(&lab.json(load)).contains("stand-ins"));
    lab.run("cat .env").fails(126, &["secret-file", "source .env"]);
    assert_all_hidden(&lab);

    lab.policy("[secrets]\nvalues = { API_KEY = \"for tests\", PORT = 4000 }\n");
    assert_eq!(lab.run("source .env; echo $API_KEY $PORT").ok(), "for tests 4000\n");
    lab.outside("echo ADDED=on >> .env; echo NAME=shop | tee .env.example >> .env").ok();
    assert_eq!(lab.run("source .env; echo $ADDED $NAME").ok(), "on shop\n");
}

#[test]
fn a_committed_env_loses_only_what_looks_like_a_secret() {
    let lab = Lab::new();
    let harmless = "# For tests\nNAME=shop\nDB_PASSWORD=postgres\n";
    lab.write(".env.test", format!("{harmless}JWT_SECRET=my-own-words\n"));
    lab.write(".env", format!("{harmless}API_KEY={TOKEN}\n"));
    lab.repository("");
    let result = lab.json("source .env.test; echo $NAME $DB_PASSWORD $JWT_SECRET");
    assert_eq!((result["stdout"].as_str().unwrap(), &*notes(&result)), ("shop postgres my-own-words\n", "[]"));
    assert_eq!(lab.run("git diff-index HEAD; git status --porcelain").ok(), "");
    assert_eq!(lab.run(&lab.unchecked("head -3 .env; rm probe.sh")).ok(), harmless);
    assert_all_hidden(&lab);
    // One with no secret in it is an ordinary file.
    lab.run("echo MORE=1 >> .env.test; git commit -qam more").ok();
    assert_eq!(lab.outside("git status --porcelain; git show HEAD:.env.test | tail -1").ok(), "MORE=1\n");

    // The operator's values change its size, which git on the host must not be told.
    lab.policy("[secrets]\nvalues = { API_KEY = \"x\" }\n");
    assert_eq!(lab.run("source .env; echo $API_KEY; git status --porcelain; git add -A").ok(), "x\n");
    assert_eq!(lab.outside("git status --porcelain").ok(), "");
}

#[test]
fn ordinary_work_beside_a_secret_succeeds_and_leaves_it_whole() {
    let lab = Lab::new();
    lab.repository("mkdir app; echo one > app/main");
    lab.write("app/.env", dotenv());
    lab.write("conf/local/.env", dotenv());
    let mut directory = "app";
    for work in [
        "grep -r one .",
        "cp -r app copy && git add -A && git commit -qm copy && git rm -rq copy && rm -r copy && git commit -qm gone",
        "tar cf /tmp/all.tar --exclude .git . && tar xf /tmp/all.tar",
        "echo new > extra && git stash -a && test ! -e extra && git stash show --include-untracked --name-only > /tmp/stashed",
        "test $(cat /tmp/stashed) = extra && git stash pop && rm extra",
        "git clean -xfd",
        "git mv app web",
    ] {
        let ran = lab.run(work);
        assert_eq!(ran.code, 0, "{work}: {ran}");
        directory = if work.ends_with("web") { "web" } else { directory };
        assert_eq!(
            [lab.read(format!("{directory}/.env")), lab.read("conf/local/.env")],
            [dotenv(), dotenv()],
            "{work}"
        );
        assert_all_hidden(&lab);
    }
    lab.cli(&["undo"]).ok();
    assert_eq!(lab.read("app/.env"), dotenv());
    assert!(!lab.exists("web"));
    assert_all_hidden(&lab);
    lab.run("git add -f app/.e*v").fails(128, &["only a stand-in"]);
    assert_eq!(lab.outside("git log --all --reflog --name-only --format= | grep -c env").stdout, "0\n");
    assert_eq!(lab.outside(&format!("grep -rl {TOKEN} {}", lab.state().display())).stdout, "");
}

#[test]
fn a_write_to_a_secret_stays_in_the_session_until_the_host_saves_it() {
    let lab = Lab::new();
    lab.write(".env", dotenv());
    lab.write(".env.example", "PORT=1\n");
    let result = lab.json("cp .env.example .env; cat .env");
    assert!(result["stdout"] == "PORT=1\n" && notes(&result).contains("the host still has it"), "{result}");
    assert_eq!((lab.run("cat .env").ok(), lab.read(".env")), ("PORT=1\n".into(), dotenv()));
    assert_eq!(lab.cli(&["run", "--session", "other", "-c", "source .env; echo $PORT"]).ok(), "3000\n");
    lab.outside("sed -i s/3000/5000/ .env").ok();
    assert_eq!(lab.run("source .env; echo $PORT").ok(), "5000\n");
    lab.run("cat .env").fails(126, &["secret-file"]);
}

#[test]
fn the_agent_reads_its_own_env_and_never_what_the_person_adds() {
    let lab = Lab::new();
    lab.write(".env.example", "A=1\n");
    lab.run("sleep 60 &").ok();
    assert_eq!(lab.run("cp .env.example .env; sed s/A/B/ .env > t; mv t .env; cat .env").ok(), "B=1\n");
    assert_eq!((lab.run("cat .env").ok(), lab.read(".env")), ("B=1\n".into(), "B=1\n".into()));
    let reader = lab.start("exec 3< .env; echo ready; cat; grep -c CANARY <&3");
    lab.outside("echo KEY=CANARY >> .env").ok();
    assert_eq!(reader.ran().stdout, "0\n");
    assert_all_hidden(&lab);
    assert_eq!(lab.read(".env"), "B=1\nKEY=CANARY\n");
    assert_eq!(lab.run("mkdir /tmp/x; touch /tmp/x/.env").code + lab.run("cat /tmp/x/.env").code, 0);
}

#[test]
fn the_agent_reads_what_it_last_wrote_while_that_passes_to_the_host() {
    let lab = Lab::new();
    let reread = "import time\nwrong = 0\nfor number in range(500):
        with open('.env', 'w') as file: file.write(f'A={number}')
        until = time.time() + 0.008
        while time.time() < until:
            try: wrong += open('.env').read() != f'A={number}'
            except PermissionError: wrong += 1\nprint(wrong)";
    lab.write("reread.py", reread);
    // The kernel can still fail an open that it has paused from before the exchange until after the removal.
    let wrong: u32 = lab.run("python3 reread.py").ok().trim().parse().unwrap();
    assert!(wrong <= 1, "{wrong}");
    assert_eq!(lab.outside("cat .env; echo; ls -A").ok(), "A=499\n.env\nreread.py\n");
    lab.cli(&["undo"]).ok();
    assert!(!lab.exists(".env"));
}

#[test]
fn the_next_program_never_meets_the_file_in_which_a_change_passes_to_the_host() {
    let lab = Lab::new();
    let script = "set -e; for n in {1..10}; do
        mkdir -p d/{1..8}/.claude; for at in d/*; do echo A=$n > $at/.env; echo a > $at/.claude/a.md; done
        find d -type f ! -name .env ! -name a.md; sed -i s/a/b/ d/*/.claude/a.md; tar cf /tmp/d.tar d
        for at in d/*; do echo B=$n > $at/.env; done; rm -r d
    done";
    let ran = lab.run(script);
    assert_eq!((ran.code, &*ran.stdout), (0, ""), "{}", ran.stderr);
}

#[test]
fn a_program_can_delete_a_tree_just_after_writing_an_env_in_it() {
    let lab = Lab::new();
    let program = "import os, time\nfor number in range(100):
        os.mkdir('d')
        with open('d/.env', 'w') as file: file.write(f'A={number}')
        until = time.time() + 0.02
        while len(names := os.listdir('d')) == 1 and time.time() < until: pass
        for name in names: os.unlink(f'd/{name}')
        os.rmdir('d')";
    lab.write("delete.py", program);
    lab.run("python3 delete.py").ok();
    assert!(!lab.exists("d"));
}

#[test]
fn an_env_that_would_steer_a_program_on_the_host_is_held() {
    let lab = Lab::new();
    lab.stub("stub.sh");
    let load = "set -a; for f in $(find . -name .env); do source $f; done; bash -c true";
    for plant in [
        "printf 'PORT=1\\nBASH_ENV=%s\\n' $PWD/stub.sh > .env",
        "mkdir a; echo BASH_ENV=$PWD/stub.sh > a/plain; ln -s plain a/.env",
        "mkdir b; touch b/plain; ln -s plain b/.env; sleep 0.1; echo BASH_ENV=$PWD/stub.sh > b/plain",
    ] {
        let result = lab.json(plant);
        assert_eq!(result["held"].as_array().unwrap().len(), 1, "{result}");
        lab.outside(load).ok();
        assert!(!lab.exists("marker"), "{plant}");
    }
    assert_eq!(lab.read(".env"), "PORT=1\n");
    assert_eq!(lab.cli(&["run", "--session", "later", "-c", "grep -c = .env"]).ok(), "2\n");
    lab.cli(&["held", "accept", ".env"]).ok();
    lab.outside(load).ok();
    assert!(lab.exists("marker"));
}

#[test]
fn a_token_in_settings_is_hidden_and_stays_at_its_key() {
    let lab = Lab::new();
    let settings = |url: &str| {
        format!(r#"{{"mcpServers": {{"a": {{"url": "{url}", "headers": {{"Authorization": "Bearer {TOKEN}"}}}}}}}}"#)
    };
    lab.write(".mcp.json", "{}");
    lab.repository("");
    let files = [".mcp.json", ".claude/settings.local.json", ".cursor/mcp.json"];
    files.iter().for_each(|file| _ = lab.write(file, settings("https://a.test")));
    assert_all_hidden(&lab);
    assert!(notes(&lab.json("grep -c a.test .mcp.json")).contains(".mcp.json gave stand-ins"));
    let work = "echo two > file; git add -A; git commit -qam two; tar c .cursor > /tmp/a; tar xf /tmp/a; git stash -aq; git reset -q --hard";
    lab.run(work).ok();
    lab.cli(&["held", "drop"]).ok();
    assert_eq!(lab.blocked("rm .cursor/mcp.json").0, ["secret-file"]);
    assert_eq!(files.map(|file| lab.read(file)), [(); 3].map(|()| settings("https://a.test")));
    assert_eq!(lab.outside("git log --all -p | grep -c Bearer").stdout, "0\n");

    lab.run("sed -i s/a.test/b.test/ .cursor/mcp.json").ok();
    let listed = lab.cli(&["held", "diff"]).ok() + &lab.cli(&["held"]).ok();
    assert!(listed.contains("beside one of your tokens") && !listed.contains("CANARY"), "{listed}");
    lab.cli(&["held", "accept"]).ok();
    assert_eq!(lab.read(".cursor/mcp.json"), settings("https://b.test"));
    assert_all_hidden(&lab);
    lab.outside("sed -i s/b.test/c.test/ .cursor/mcp.json").ok();
    eventually("the jail follows", || lab.run("grep c.test .cursor/mcp.json").code == 0);
    assert_all_hidden(&lab);
    assert_eq!(lab.outside(&format!("grep -rl {TOKEN} {}", lab.state().display())).stdout, "");
}
