use super::*;

#[test]
fn stripping_takes_out_only_what_is_not_harmless() {
    let stripped = strip(
        b"# note\n[core]\n\tbare = false\n\tpager = a\\\nb ; c\r\n\tpager = d\n\
        [alias] a = b\n[user]\n\tname = A\n",
    );
    let expected = "# note\n[core]\n\tbare = false\n[alias]\n[user]\n\tname = A\n";
    assert_eq!(lossy(&stripped.text), expected);
    assert_eq!(stripped.removed, ["core.pager", "alias.a"]);
}

#[test]
fn stripping_a_broken_config_leaves_a_working_repository() {
    let stripped = strip(b"[core\n");
    assert!(stripped.removed[0].contains("line 1"));
    for scratch in Scratch::for_each_git() {
        scratch.repository("work", "");
        fs::write(scratch.path("work/.git/config"), &stripped.text).unwrap();
        assert_eq!(scratch.git("-C work status --short --branch"), "## main\n");
    }
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn stripping_keeps_exactly_the_harmless_entries(a in soup(), b in soup()) {
        let text = [a, b].join(&b'\n');
        let stripped = strip(&text);
        prop_assert!(apply(b"", &stripped.text).is_ok());
        prop_assert_eq!(stripped.removed.is_empty(), stripped.text == text);
        if let Ok(mut entries) = parse(&text) {
            entries.retain(is_harmless);
            prop_assert_eq!(parse(&stripped.text).unwrap(), entries);
        }
    }
}

#[test]
fn the_jail_gets_identity_and_preferences_and_nothing_else() {
    let kept = entries(
        "user.name=A \"B\" #C
        user.email=a@example.com
        init.defaultbranch=main
        pull.rebase
        core.autocrlf=input
        alias.lg=!git log --oneline; true
        merge.conflictstyle=zdiff3
        safe.directory=*
        filter.lfs.clean=git-lfs clean -- %f
        url.https://example.com/\"a\\.insteadof=ex:",
    );
    let mut all = entries(
        "user.signingkey=ABCD
        commit.gpgsign=true
        credential.helper=store
        http.postbuffer=1
        include.path=more
        url.git@example.com:.insteadof=https://example.com/
        core.excludesfile=~/.ignore
        core.attributesfile=~/.attributes
        core.hookspath=~/.hooks
        core.fsmonitor=true
        core.editor=vi
        core.pager=cat
        pull.rebase=interactive",
    );
    all.extend(parse(SECRETS.concat().as_bytes()).unwrap());
    all.extend(kept.clone());
    for scratch in Scratch::for_each_git() {
        assert_eq!(scratch.list(&personal(&all)).unwrap(), kept);
    }
}

#[test]
fn host_paths_are_listed_as_written() {
    let all = entries(
        "core.hookspath=.husky/_
        include.path=~/more
        includeif.gitdir:~/a.b/.path=../other
        core.fsmonitor=true
        core.fsmonitor=tools/watch
        core.worktree=../../sub
        submodule.a.path=a",
    );
    let expected = [
        HostPath::Hooks(".husky/_".into()),
        HostPath::Include("~/more".into()),
        HostPath::Include("../other".into()),
        HostPath::Program("tools/watch".into()),
        HostPath::WorkTree("../../sub".into()),
    ];
    assert_eq!(host_paths(&all), expected);
}

#[test]
fn local_remotes_include_names_that_git_would_take_for_paths() {
    let all = entries(
        "remote.a.url=https://example.com/a
        remote.a.url=example.com:a/b
        remote.a.pushurl=../push:here
        remote.b.url=file:///srv/a%20b.git
        submodule.c.url=/srv/c
        branch.main.remote=a
        branch.main.pushremote=backup
        branch.topic.remote=.
        remote.nameless.fetch=refs/heads/main",
    );
    let expected = ["../push:here", "/srv/a b.git", "/srv/c", "backup", "nameless"];
    assert_eq!(local_remotes(&all), expected.map(PathBuf::from));
}
