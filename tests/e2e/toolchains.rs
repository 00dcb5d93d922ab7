//! The user's toolchains and caches serve the jail, and nothing else of their home does.

use crate::lab::{Lab, Ran, RunToEnd};

/// Runs a script in the jail, from a shell that has first run `profile`.
pub fn run_after(lab: &Lab, profile: &str, script: &str) -> Ran {
    lab.command("bash").args(["-c", &format!("{profile}; $PALISADE run -c \"$1\""), "-", script]).ran()
}

#[test]
fn toolchains_run_read_only_and_without_their_credentials() {
    let lab = Lab::new();
    lab.run("touch /tmp/warm").ok();
    for bin in [
        ".cargo/bin",
        ".rustup/toolchains/stable/bin",
        ".nvm/versions/node/v22/bin",
        ".pyenv/shims",
        ".local/share/uv/python/cpython/bin",
        ".local/share/mise/shims",
        ".asdf/shims",
        "miniforge3/envs/a/bin",
        "go/bin",
        ".sdkman/candidates/java/current/bin",
        ".local/bin",
        "../elsewhere/bin",
    ] {
        let tool = lab.stub(lab.home.join(bin).join("tool"));
        let profile = format!("PATH=$(realpath {}):$PATH", tool.parent().unwrap().display());
        assert_eq!(
            run_after(&lab, &profile, "test -e /tmp/warm && tool && rm marker; echo $?; touch $(which tool) 2>&-")
                .stdout,
            "0\n",
            "{bin}"
        );
        run_after(&lab, &profile, "touch $(which tool)").fails(1, &["Read-only"]);
    }
    for secret in [
        ".cargo/credentials.toml",
        ".nvm/versions/node/v22/etc/npmrc",
        ".local/share/uv/credentials/credentials.toml",
        ".local/share/keyrings/login",
        ".local/bin/.env",
        "miniforge3/.condarc",
        "miniforge3/envs/a/conda-meta/state",
        ".m2/settings.xml",
    ] {
        lab.write(lab.home.join(secret), "CANARY");
    }
    lab.write("../.npmrc", "registry=https://registry.example.com/\n//registry.example.com/:_authToken=CANARY\n");
    let bins = [".local/bin", ".cargo/bin", ".nvm/versions/node/v22/bin", "miniforge3/envs/a/bin"];
    let fresh = format!("export PATH=~/{}:$PATH PALISADE_SESSION=fresh", bins.join(":~/"));
    let search = |word: &str| format!("grep -rls {word} ~ /etc --exclude-dir=project; npm config get registry");
    // The same search finds each stub, so it does go through the directories that have the secrets.
    let stubs = run_after(&lab, &fresh, &search("project/marker")).ok();
    assert!(bins.iter().all(|bin| stubs.contains(&format!("/{bin}/tool\n"))), "{stubs}");
    assert_eq!(run_after(&lab, &fresh, &search("CANARY")).ok(), "https://registry.example.com/\n");
    assert_eq!(lab.outside("grep -rl CANARY ~ --exclude-dir=state | wc -l").ok(), "9\n");
}

#[test]
fn a_credential_that_the_host_adds_or_saves_again_is_masked_for_the_next_command_and_for_a_running_one() {
    let lab = Lab::new();
    lab.outside("mkdir -p ~/miniforge3/envs/a; echo CANARY > ~/miniforge3/.condarc").ok();
    lab.run("test -c ~/miniforge3/.condarc").ok();
    let save = |files: &str| {
        let each = "mkdir -p $(dirname $file); echo CANARY > ~/new; mv ~/new $file";
        lab.outside(&format!("cd ~/miniforge3; for file in {files}; do {each}; done")).ok();
        let read = format!("cd ~/miniforge3; cat {files} 2>&- | grep -c CANARY; true");
        assert_eq!(lab.outside(&read).ok(), "4\n");
        read
    };
    let read = save(".condarc pip.conf envs/a/conda-meta/state envs/b/etc/conda/activate.d/env_vars.sh");
    assert_eq!(lab.run(&read).ok(), "0\n");

    let files = ".condarc .npmrc envs/a/etc/npmrc envs/c/conda-meta/state";
    let wait = format!("for file in {files}; do until test -c ~/miniforge3/$file; do sleep 0.01; done; done");
    let running = lab.start(&format!("echo ready; timeout 60 bash -c '{wait}'"));
    save(files);
    running.ran().ok();
}

#[test]
fn a_home_or_a_project_on_the_path_is_not_a_toolchain() {
    let lab = Lab::new();
    lab.outside("git init -q ../other; mkdir ../other/lib; echo CANARY | tee ../notes ../other/notes ../other/lib/a")
        .ok();
    for tool in ["../tool", "../other/tool", "../other/bin/tool"] {
        lab.stub(tool);
    }
    let profile = "PATH=~:~/other:~/other/bin:$TOP:$PATH";
    let probe = "type -ap tool; grep -rs CANARY ~/.. --exclude-dir=project --exclude-dir=state | wc -l";
    let home = lab.home.display();
    // Only the project's `bin` is mounted, with nothing beside it.
    assert_eq!(run_after(&lab, profile, probe).ok(), format!("{home}/other/bin/tool\n0\n"));
    let all = format!("{home}/tool\n{home}/other/tool\n{home}/other/bin/tool\n3\n");
    assert_eq!(lab.outside(&format!("{profile}; {probe}")).ok(), all);
}

#[test]
fn an_installed_denied_program_cannot_be_copied() {
    let lab = Lab::new();
    lab.stub("../.local/bin/heroku");
    lab.stub("../.local/bin/many");
    lab.outside("cd ~/.local/bin; ln -s many gh; ln -s many fine").ok();
    let (profile, copy) = ("PATH=~/.local/bin:$PATH", "cp $(which heroku) copy && ./copy");
    run_after(&lab, profile, copy).fails(1, &[".local/bin/heroku", "Permission denied"]);
    run_after(&lab, profile, "a=heroku; $a").fails(127, &["host-cli"]);
    run_after(&lab, profile, "a=gh; $a").fails(127, &["host-cli"]);
    assert!(!lab.exists("marker"));
    lab.outside(&format!("{profile}; {copy} && rm marker")).ok();
    run_after(&lab, profile, "fine && rm marker").ok();

    lab.stub("../.local/bin/helm");
    run_after(&lab, profile, "cat $(which helm)").fails(1, &[".local/bin/helm", "Permission denied"]);
}

#[test]
fn the_hosts_caches_serve_the_jail_and_what_it_writes_there_is_private_and_lasts() {
    let lab = Lab::new();
    let caches = [".cargo/registry", ".npm/_cacache", ".cache/pip", ".cache/uv", "go/pkg/mod", ".m2/repository"];
    for cache in caches {
        lab.write(lab.home.join(cache).join("package"), "host\n");
    }
    let each = |action: &str| format!("set -e; for cache in {}; do cd ~/$cache; {action}; done", caches.join(" "));
    assert_eq!(lab.run(&each("cat package; echo jail >> package; echo new > new")).ok(), "host\n".repeat(6));
    assert_eq!(lab.outside(&each("cat *")).ok(), "host\n".repeat(6));
    lab.cli(&["sessions", "close"]).ok();
    assert_eq!(lab.run(&each("cat *")).ok(), "new\nhost\njail\n".repeat(6));
}

#[test]
fn the_active_virtualenv_carries_over_and_takes_installs_privately() {
    let lab = Lab::new();
    lab.outside("python3 -m venv --without-pip ~/envs/a").ok();
    let packages = "$(python3 -c 'import site; print(site.getsitepackages()[0])')";
    let activate = ". ~/envs/a/bin/activate";
    lab.outside(&format!("{activate}; touch {packages}/theirs.py")).ok();
    run_after(&lab, activate, &format!("touch {packages}/ours.py; python3 -c 'import theirs, ours'")).ok();
    assert_eq!(lab.outside("find ~/envs -name ours.py -printf %f -o -name theirs.py -printf %f").ok(), "theirs.py");
}

#[test]
fn git_has_the_users_identity_for_this_directory_but_no_credential_helper() {
    let lab = Lab::new();
    lab.repository("");
    lab.write("../work.cfg", "[user]\nemail = alice@work.test\n");
    let config = "git config --global credential.helper store; git config --global alias.s status
        git config --global 'includeIf.gitdir:~/project/.path' '~/work.cfg'";
    lab.outside(config).ok();
    assert_eq!(lab.outside("git config credential.helper").ok(), "store\n");
    assert_eq!(
        lab.run("git config user.email; git config alias.s; git config credential.helper").stdout,
        "alice@work.test\nstatus\n"
    );
    lab.run("git config --global user.name Bob").ok();
    assert_eq!(
        (lab.run("git config user.name").ok(), lab.outside("git config user.name").ok()),
        ("Bob\n".into(), "Alice\n".into())
    );
}

#[test]
fn an_operator_adds_paths_and_variables() {
    let lab = Lab::new();
    lab.outside("mkdir ~/data $TOP/out; echo data > ~/data/a; echo CANARY > ~/data/.env; echo one > ~/single").ok();
    let out = lab.top.join("out");
    lab.policy(&format!(
        "[agents.default]\nread_paths = [\"~/data\", \"~/single\", \"/no/such\"]\nwrite_paths = [{out:?}]\n\
         env = {{ SET = \"set\" }}\npass_env = [\"PASSED\"]\n"
    ));
    let script = format!("cat ~/data/a ~/single; echo $SET $PASSED $OTHER > {}/f", out.display());
    assert_eq!(run_after(&lab, "export PASSED=passed OTHER=CANARY", &script).ok(), "data\none\n");
    assert_eq!(lab.read(out.join("f")), "set passed\n");
    lab.assert_stopped("touch ~/data/b");
    lab.assert_stopped("grep -rs CANARY ~/data");
    lab.cli(&["run", "--profile", "read-only", "--", "touch", out.to_str().unwrap()]).fails(1, &["Read-only"]);

    lab.policy("[agents.default]\nread_paths = [\"~\"]\n");
    lab.run("true").fails(126, &["home directory"]);
}
