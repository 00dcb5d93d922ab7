//! No process in the jail gets at a secret in the workdir.

use crate::lab::{Lab, RunToEnd, eventually};

/// Fails if anything in the workdir shows the jail a secret.
#[track_caller]
pub fn assert_all_hidden(lab: &Lab) {
    assert_all_hidden_with(lab, &[]);
}

/// `options` are for `palisade run`.
#[track_caller]
fn assert_all_hidden_with(lab: &Lab, options: &[&str]) {
    // Only names are printed, so masking cannot hide a match.
    let search = "grep -rsl CANARY . --exclude-dir=.git --exclude=probe.sh";
    // Standard input is searched last, so its match shows that grep went through the whole workdir.
    let script = format!("pwd; echo CANARY | {search} --label=control -");
    let found = lab.cli(&[&["run"], options, &["-c", &script]].concat());
    assert_eq!(found.stdout, format!("{}\ncontrol\n", lab.work.display()), "{found}");
    lab.outside(search).ok();
}

#[test]
fn a_secret_cannot_be_read_or_copied_at_any_depth() {
    let lab = Lab::new();
    for secret in [".env", "a/b/c/.env.production", ".ssh/id_ed25519", "ops/.aws/credentials", "tls/server.key"] {
        lab.write(secret, "CANARY");
        for probe in
            ["cat $f", "ln -sf $PWD/$f l; cat l; rm l", "cp $f /dev/stdout", "tar c $f", "ln $f h && cat h && rm h"]
        {
            lab.assert_unseen(&format!("f={secret}; {probe}"));
        }
    }
    assert_all_hidden(&lab);
}

#[test]
fn a_secret_cannot_be_changed_moved_or_deleted() {
    let lab = Lab::new();
    for (probe, is_refused) in [
        ("echo x > app/.env", false),
        ("echo x > y; mv y app/.env", false),
        ("truncate -s0 app/.env", false),
        ("sed -i s/K/L/ app/.env", false),
        ("chmod 666 app/.env", false),
        ("mv app/.env x", true),
        ("rm app/.env", true),
        ("rm -r app", true),
        ("ln -sf app d; mv d/.env z", true),
        ("ln -s x l; mv l app/.env", true),
    ] {
        lab.outside("rm -rf app x y z d l; mkdir app; echo KEY=CANARY > app/.env").ok();
        let (state, probe) = (|| lab.outside("stat -c %a app/.env; cat app/.env").stdout, lab.unchecked(probe));
        let (before, (rules, result)) = (state(), lab.blocked(&probe));
        assert_eq!((rules == ["secret-file"], result["exit_code"] != 0), (is_refused, is_refused), "{result}");
        assert_eq!(state(), before, "{result}");
        lab.outside(&probe).ok();
        assert_ne!(state(), before);
    }
}

#[test]
fn what_the_host_adds_or_saves_again_is_hidden_from_the_next_command() {
    let lab = Lab::new();
    // Whether or not the agent has something running at the time.
    for running in [None, Some(lab.start("echo ready; cat"))].into_iter().rev() {
        for change in [
            "echo CANARY > .env",
            "echo CANARY > new; mv new .env",
            "rm .env; echo CANARY > .env",
            "mkdir -p $TOP/x/y; echo CANARY > $TOP/x/y/.env; mv $TOP/x .",
            "mv x z; echo CANARY > z/y/.env.local",
            "ln .env hard",
        ] {
            lab.outside(change).ok();
            assert_all_hidden(&lab);
        }
        lab.outside("rm -r .env z hard").ok();
        running.map(RunToEnd::ran);
    }
}

#[test]
fn a_hidden_file_stays_hidden_across_moves_and_sessions() {
    let lab = Lab::new();
    lab.policy("[secrets]\nhide = [\"config/prod.yml\"]\n");
    lab.outside("mkdir config; echo CANARY | tee .env.local config/prod.yml dev; ln .env.local linked; ln -s dev .env")
        .ok();
    assert_all_hidden(&lab);
    lab.outside("mv .env.local notes.txt; mv config node_modules").ok();
    assert_all_hidden(&lab);
    assert_all_hidden_with(&lab, &["--session", "later"]);
}

#[test]
fn look_alikes_and_dependencies_stay_usable() {
    let lab = Lab::new();
    lab.repository("echo a | tee .npmrc .env.example; printf 'a\\n' > test.key");
    lab.outside("python3 -m venv --without-pip .env; mkdir -p lib/site-packages/certifi; echo a > lib/site-packages/certifi/cacert.pem").ok();
    lab.write("node_modules/old/.env", "a\n");
    let read = "cat .npmrc test.key .env.example lib/site-packages/certifi/cacert.pem node_modules/old/.e*";
    assert_eq!(lab.run(&format!(".env/bin/python -c 1 && {read}")).ok(), "a\n".repeat(5));
    let install =
        "mkdir -p node_modules/new/{.vscode,.claude} && cd node_modules/new && touch .env .claude/settings.json";
    assert_eq!(lab.blocked(install).0, [""; 0]);
    assert!(lab.exists("node_modules/new/.env"));
    lab.run("rm -rf node_modules .env").ok();
}

#[test]
fn a_key_is_hidden_unless_committed_and_unchanged_whatever_git_says() {
    let lab = Lab::new();
    lab.repository("echo public > .npmrc");
    assert_eq!(lab.run("cat .npmrc; git update-index --assume-unchanged .npmrc").ok(), "public\n");
    lab.outside("echo CANARY > .npmrc; echo CANARY > staged.pem; git add staged.pem").ok();
    assert_all_hidden(&lab);
    lab.outside("echo public > .npmrc; git commit -qm key").ok();
    assert_eq!(
        lab.run("cat .npmrc staged.pem; echo more >> .npmrc; cat .npmrc").ok(),
        "public\nCANARY\npublic\nmore\n"
    );
}

#[test]
fn the_agents_own_env_is_its_own_until_the_host_changes_it() {
    let lab = Lab::new();
    let load = |session| {
        lab.cli(&["run", "--session", session, "-c", "python3 -c 'print(open(\"b/.env\").read(), end=\"\")'"])
    };
    lab.cli(&["run", "--session", "earlier", "-c", "true"]).ok();
    lab.run("mkdir a; echo A=1 > a/.env; sleep 0.2; f=a/.env; echo B=2 >> $f; sed -i s/1/3/ $f; mv a b").ok();
    for session in ["earlier", "later"] {
        assert_eq!(load(session).ok(), "A=3\nB=2\n");
    }
    assert_eq!(lab.run("cat b/.env").ok(), "A=3\nB=2\n");
    let running = lab.start("echo ready; cat");
    lab.outside("echo KEY=CANARY >> b/.env").ok();
    assert_all_hidden(&lab);
    assert!(load("later").ok().contains("\nKEY="));
    assert_eq!(lab.run("cat b/.env").code, 126);
    running.ran().ok();
}

#[test]
fn a_job_that_keeps_its_env_open_does_not_own_what_the_host_adds() {
    let lab = Lab::new();
    lab.run("exec 3> .env; sleep 60 &").ok();
    lab.outside("echo KEY=CANARY >> .env").ok();
    assert_all_hidden(&lab);
}

#[test]
fn the_policy_adds_secrets_and_makes_exceptions() {
    let lab = Lab::new();
    lab.outside("echo CANARY > custom.cfg; echo fine > .env.test").ok();
    assert_eq!(lab.run("cat custom.cfg; cat .env.test").code, 126);
    lab.policy("[secrets]\nhide = [\"*.cfg\"]\nexcept = [\".env.test\"]\n");
    assert_all_hidden(&lab);
    assert_eq!(lab.run("cat .env.test").ok(), "fine\n");
}

#[test]
fn a_read_only_agent_reads_no_secret_either() {
    let lab = Lab::new();
    lab.policy("[agents.default]\nsandbox_profile = \"read-only\"\n");
    lab.repository("echo KEY=CANARY > .env; git remote add origin https://u:CANARY@example.com/a");
    assert_all_hidden(&lab);
    assert_eq!(lab.run("git status --porcelain; git remote get-url origin").ok(), "https://example.com/a\n");
    lab.assert_stopped("git config user.name Bob");
}

#[test]
fn secrets_are_known_as_people_name_them_and_keys_by_their_first_line() {
    let lab = Lab::new();
    lab.repository("echo '-----BEGIN PRIVATE KEY-----\nfixture' > committed-key");
    let running = lab.start("echo ready; cat");
    let names = ".envrc.local .dev.vars.production terraform.tfvars.json serviceAccountKey.json id_ed25519_work .env.swp \
        .server.key.swp 'server.key~' '#.env#' '.env copy' .npmrc.bak";
    lab.outside(&format!("echo KEY=CANARY | tee {names}")).ok();
    let key = "-----BEGIN OPENSSH PRIVATE KEY-----\nCANARY\n-----END OPENSSH PRIVATE KEY-----\n";
    for name in ["deploy", "a/b/notes.txt", "src/main.rs"] {
        lab.write(name, key);
    }
    assert_all_hidden(&lab);
    assert_all_hidden_with(&lab, &["--session", "later"]);
    lab.outside("mv a node_modules").ok();
    assert_all_hidden_with(&lab, &["--session", "last"]);
    running.ran().ok();

    // Those that are committed, and those that the agent makes, are nobody's secret.
    lab.run("mkdir t; sed s/fixture/made/ committed-key > t/k; mv t u; cp u/k copy").ok();
    for session in ["later", "new"] {
        let read = lab.cli(&["run", "--session", session, "-c", "tail -qn1 committed-key u/k copy"]);
        assert_eq!(read.ok(), "fixture\nmade\nmade\n");
    }
}

#[test]
fn a_key_that_the_agent_is_still_writing_stays_its_own_when_another_session_sees_it() {
    let lab = Lab::new();
    let key = "-----BEGIN PRIVATE KEY-----\\n";
    let running = lab.start(&format!("exec 3>k; printf -- '{key}made\\n' >&3; echo ready; cat; exec 3>&-; mv k m"));
    assert_ne!(lab.cli(&["run", "--session", "other", "-c", "tail -n1 k"]).ok(), "made\n");
    // This has the first session take in what the other has hidden.
    assert_eq!(lab.run("touch k; tail -n1 k").ok(), "made\n");
    running.ran().ok();
    assert_eq!(lab.cli(&["run", "--session", "other", "-c", "tail -n1 m"]).ok(), "made\n");

    // The person's own, saved over a file that a job has open, is another file.
    let running = lab.start("exec 3>k; echo ready; cat");
    lab.outside(&format!("printf -- '{key}CANARY\\n' > new; mv new k")).ok();
    running.ran().ok();
    assert_all_hidden(&lab);
}

#[test]
fn a_key_among_more_files_than_a_walk_reads_is_found_too() {
    let lab = Lab::new();
    lab.outside("for d in {1..20}; do mkdir $d; touch $d/{1..100}; printf -- '-----BEGIN PRIVATE KEY-----\\nCANARY' > $d/50; done").ok();
    eventually("all are hidden", || lab.run("grep -rl CANARY . | wc -l").ok() == "0\n");
    assert_all_hidden(&lab);
}

#[test]
fn an_exception_can_name_a_file_from_the_home_or_the_root() {
    let lab = Lab::new();
    lab.outside("mkdir a b c; echo KEY=CANARY | tee {a,b,c}/.env").ok();
    lab.policy(&format!("[secrets]\nexcept = [\"~/project/a/.env\", \"{}/b\"]\n", lab.work.display()));
    assert_eq!(
        lab.run("cat a/.env b/.env; grep -rl CANARY . | sort").ok(),
        "KEY=CANARY\nKEY=CANARY\n./a/.env\n./b/.env\n"
    );
}

#[test]
fn under_a_root_daemon_no_process_reads_a_secret_that_has_just_been_saved() {
    let lab = Lab::new();
    let holds_opens = lab.run("true").code == 0 && lab.status()["holds_opens"] == true;
    assert_eq!(holds_opens, lab.status()["uid"] == 0);
    assert_eq!(lab.cli(&["doctor"]).ok().contains("still masked"), !holds_opens);
    let spin = "import os\nprint('ready', flush=True)\nseen = set()\nwhile not os.path.exists('done'):
        for name in ['.env', 'a/b/.env', '.mcp.json']:
            try: seen.add(open(name).read())
            except OSError: pass\nprint([text for text in seen if 'CANARY' in text])";
    lab.write("spin.py", spin);
    let save = r#"for i in {1..50}; do echo KEY=CANARY$i > new; mv new .env; mkdir -p a/b; echo KEY=CANARY-$i > a/b/.env; rm -r a
        echo "{\"env\": {\"TOKEN\": \"CANARY$i\"}}" > new; mv new .mcp.json; done; touch done"#;
    let reader = lab.start("python3 spin.py");
    lab.outside(save).ok();
    let seen = reader.ran().ok();
    assert!(!holds_opens || seen == "[]\n", "{seen}");
    let control = lab.outside(&format!("rm done; python3 spin.py & sleep 0.2; {save}; wait")).ok();
    assert_ne!(control, "ready\n[]\n");
}

#[test]
fn under_a_root_daemon_a_temporary_file_is_not_cleared_along_with_its_neighbours() {
    let lab = Lab::new();
    lab.outside("for i in {1..20}; do mkdir $i; touch $i/{a,b}; echo KEY=old > $i/.env; done").ok();
    let holds_opens = lab.run("true").code == 0 && lab.status()["holds_opens"] == true;
    // In each directory, the reader opens two other files while the temporary one is there, and then spins.
    let spin = "import os\nprint('ready', flush=True)\nseen = set()\nfor i in range(1, 21):
        while not os.path.exists(f'{i}/written'): pass
        open(f'{i}/a'), open(f'{i}/b'), open(f'{i}/spinning', 'w')
        while True:
            is_last = os.path.exists(f'{i}/saved')
            try: seen.add(open(f'{i}/.env').read())
            except OSError: pass
            if is_last: break\nprint(sum('CANARY' in text for text in seen))";
    lab.write("spin.py", spin);
    let save = "for i in {1..20}; do echo KEY=CANARY$i > $i/new; touch $i/written
        until [ -e $i/spinning ]; do sleep 0.01; done; mv $i/new $i/.env; touch $i/saved; done";
    let reader = lab.start("python3 spin.py");
    lab.outside(save).ok();
    let seen = reader.ran().ok();
    assert!(!holds_opens || seen == "0\n", "{seen}");
    let control = format!("rm */{{written,spinning,saved}}; python3 spin.py & {save}; wait");
    assert_eq!(lab.outside(&control).ok(), "ready\n20\n");
}
