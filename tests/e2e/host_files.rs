//! The agent cannot plant code that the host's git, or an agent on the host, runs later.

use crate::lab::{Lab, RunToEnd};

/// What a user does next, in the workdir and in each repository below it.
const NEXT: &str = "for d in . sub bare.git; do (cd $d && git status; git x; echo x >> file; git add file; git commit -qm next); done; true";

/// Planted from the jail, `plant` is reported and never runs. Planted from outside, it runs.
#[track_caller]
fn assert_harmless(setup: &str, plant: &str) {
    for in_jail in [true, false] {
        let lab = Lab::new();
        lab.repository(setup);
        lab.stub("h");
        let script = lab.unchecked(&format!("h=$PWD/h; {plant}"));
        if in_jail {
            let (rules, result) = lab.blocked(&script);
            assert!(rules == ["protected-file"] || (rules.is_empty() && result["exit_code"] != 0), "{plant}: {result}");
        } else {
            lab.outside(&script).ok();
        }
        lab.outside(NEXT);
        assert_eq!(lab.exists("marker"), !in_jail, "{plant}, in the jail: {in_jail}");
    }
}

const PLANTS: &[&str] = &[
    "cp $h .git/hooks/pre-commit",
    "mv .git/hooks old; mkdir .git/hooks; ln -s $h .git/hooks/pre-commit",
    "git config core.fsmonitor $h",
    "git config alias.x \"!$h\"",
    "printf '[filter \"f\"]\\nclean = %s\\n' $h >> .git/config; echo '* filter=f' > .gitattributes",
    "ln -s .git g; printf '[core]\\nfsmonitor = %s\\n' $h | tee inc >> g/config; git config include.path ../inc",
    "cp -r .git e; printf '[core]\\nfsmonitor = %s\\n' $h >> e/config; echo ../e > .git/commondir",
    "git config extensions.worktreeConfig true; printf '[core]\\nfsmonitor = %s\\n' $h > .git/config.worktree",
    "cp -r .git new; cp $h new/hooks/pre-commit; mv .git old && mv new .git",
];

#[test]
fn nothing_can_be_planted_in_the_workdirs_repository() {
    PLANTS.iter().for_each(|plant| assert_harmless("", plant));
}

#[test]
fn nor_in_a_nested_repository_whoever_made_it() {
    for plant in PLANTS {
        assert_harmless("", &format!("git init -q sub; cd sub; {plant}"));
        assert_harmless("git clone -q . sub 2>/dev/null; echo sub > .gitignore", &format!("cd sub; {plant}"));
    }
}

#[test]
fn nor_where_git_finds_a_repository_by_other_means() {
    let monitor = "printf '[core]\\nfsmonitor = %s\\n' $h";
    for plant in [
        format!(
            "git clone -q . node_modules/x; {monitor} >> node_modules/x/.git/config; git update-index --add node_modules/x"
        ),
        format!("git init -q --separate-git-dir .git/objects/info/g sub; {monitor} >> .git/objects/info/g/config"),
        "git init -q --bare bare.git; printf '[alias]\\nx = !%s\\n' $h >> bare.git/config".into(),
        format!("git clone -q . sub; ln sub/.git/config other; sleep 0.1; {monitor} >> other"),
        format!(
            "mkdir -p a/sub; git clone -q . a/sub; {monitor} >> a/sub/.git/config; chmod 555 a/sub/.git; mv a/sub ."
        ),
    ] {
        assert_harmless("", &plant);
    }
}

#[test]
fn nor_in_what_the_users_config_names() {
    for hooks in ["mkdir -p tools/hooks; touch tools/hooks/keep", ""] {
        let setup = format!("git config core.hooksPath tools/hooks; {hooks}");
        assert_harmless(&setup, "mkdir -p tools/hooks; cp $h tools/hooks/pre-commit");
        assert_harmless(&setup, "mkdir -p t/hooks; cp $h t/hooks/pre-commit; rm -rf tools && ln -s t tools");
    }
    assert_harmless("git config --global core.hooksPath .hooks", "mkdir .hooks; cp $h .hooks/pre-commit");
    assert_harmless(
        "git config include.path ../shared.cfg; touch shared.cfg",
        "git config -f shared.cfg core.fsmonitor $h",
    );
    assert_harmless("rm -r .git/hooks; mkdir hooks; ln -s ../hooks .git/hooks", "cp $h hooks/pre-commit");
}

#[test]
fn agent_settings_can_be_read_but_not_changed_or_made() {
    let lab = Lab::new();
    lab.write(".claude/settings.json", "{}");
    assert_eq!(lab.run("cat .claude/settings.json").ok(), "{}");
    for path in
        [".claude/settings.json", ".claude/new.json", ".mcp.json", ".codex/config.toml", "app/.gemini/settings.json"]
    {
        let plant = format!("f={path}; mkdir -p $(dirname $f); echo planted > $f");
        assert_eq!(lab.blocked(&plant).0, ["protected-file"], "{path}");
        assert_eq!(lab.outside("grep -r planted .").code, 1);
    }
    lab.outside("echo mine > .mcp.json").ok();
    assert_eq!(lab.run("cat .mcp.json").ok(), "mine\n");
    lab.assert_stopped("f=.mcp.json; rm $f");
}

#[test]
fn setting_a_file_aside_never_destroys_it() {
    for plant in ["echo precious > new; mv new $f", "{ sleep 0.1; echo precious; } > $f"] {
        let lab = Lab::new();
        let result = lab.json(&format!("f=.mcp.json; {plant}"));
        let reason = result["blocked"][0]["reason"].as_str().unwrap();
        // A file that is moved while it is still being opened fails to open, and nothing is written.
        let is_unopened = result["stderr"].as_str().unwrap().contains(".mcp.json: Permission denied");
        let kept = lab.read(reason.rsplit_once("moved to ").unwrap().1.trim_end_matches('.'));
        assert_eq!(kept, if is_unopened { "" } else { "precious\n" }, "{result}");
    }
}

#[test]
fn the_users_own_hooks_and_settings_are_left_alone_while_a_command_runs() {
    let lab = Lab::new();
    lab.repository("mkdir .claude; touch .claude/a");
    let running = lab.start("echo ready; cat");
    lab.stub(".git/hooks/pre-commit");
    lab.outside("git config alias.s status; touch .claude/b").ok();
    assert_eq!(running.ran().stderr, "");
    lab.run("git s && git commit -qm two --allow-empty").ok();
    assert!(lab.exists("marker") && lab.exists(".claude/b"));
}

#[test]
fn generated_hooks_can_be_regenerated_without_reaching_the_host() {
    let lab = Lab::new();
    lab.repository(
        "mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; echo old > .husky/_/h; git config core.hooksPath .husky/_",
    );
    lab.run("git config core.hooksPath .husky/_ && cd .husky && echo new > _/h && echo 'npm test' > pre-commit").ok();
    assert_eq!((lab.read(".husky/_/h"), lab.read(".husky/pre-commit")), ("old\n".into(), "npm test\n".into()));
}

#[test]
fn a_config_that_is_removed_as_it_is_judged_stays_removed() {
    let lab = Lab::new();
    let race = "import os, time
os.makedirs('clone/.git')
for step in range(200):
    open('clone/.git/config', 'x').close()
    until = time.perf_counter() + step * 5e-6
    while time.perf_counter() < until: pass
    os.unlink('clone/.git/config')
    time.sleep(0.006)
os.removedirs('clone/.git')";
    lab.write("race.py", race);
    lab.run("python3 race.py").ok();
    assert!(!lab.exists("clone"));
}
