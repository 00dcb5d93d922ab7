use super::*;

const ORIGIN: &str = "[remote \"origin\"]\n\turl = https://me:CANARY@example.com/a.git\n";

fn try_edit(real: &str, from: &str, to: &str) -> Result<String, Error> {
    let view = lossy(&redact(real.as_bytes()));
    assert!(view.contains(from), "{view}");
    apply(real.as_bytes(), view.replacen(from, to, 1).as_bytes()).map(|text| lossy(&text))
}

fn assert_configs_are_harmless(directory: &Path) -> usize {
    let check = |path: PathBuf| {
        if path.is_dir() {
            return assert_configs_are_harmless(&path);
        }
        if !path.ends_with("config") && !path.ends_with("config.worktree") {
            return 0;
        }
        let text = fs::read(&path).unwrap();
        assert_eq!(apply(b"", &text), Ok(text), "{}", path.display());
        1
    };
    fs::read_dir(directory).unwrap().map(|child| check(child.unwrap().path())).sum()
}

#[test]
fn every_kind_of_new_repository_is_accepted() {
    for scratch in Scratch::for_each_git() {
        scratch.repository("up", "[uploadpack]\nallowFilter = true\n");
        scratch.repository("library", "");
        scratch.git("-C up submodule add ../library");
        scratch.git("-C up commit -m library");
        let url = format!("file://{}", scratch.path("up").display());
        let mut lines = ["", "--bare", "--shared", "--shared=0640", "--object-format=sha256"]
            .map(|options| format!("init {options}"))
            .to_vec();
        if lossy(&scratch.try_git("init -h").stdout).contains("ref-format") {
            lines.push("init --ref-format=reftable".into());
        }
        let clones = "--bare,--mirror,--depth 1,--filter=blob:none,--sparse,--no-tags -o up,\
            --recurse-submodules --reference-if-able up";
        lines.extend(clones.split(',').map(|options| format!("clone {options} {url}")));
        for (number, line) in lines.iter().enumerate() {
            scratch.git(&format!("{line} new{number}"));
        }
        assert!(assert_configs_are_harmless(scratch.directory.path()) > lines.len());
    }
}

#[test]
fn ordinary_work_is_accepted_and_keeps_the_users_own_settings() {
    let work = "remote add -t main --no-tags near ../bare
        remote add --mirror=push mirror git@example.com:a.git
        remote set-url --add --push mirror https://example.com/mirror.git
        remote set-branches --add near 'topic/*'
        push -u near main
        checkout -b topic/x
        push -u ../bare topic/x
        branch --set-upstream-to near/main
        branch -c copy
        branch -m renamed
        remote rename near close
        checkout main
        branch -d renamed copy
        worktree add --track -b tree ../tree close/main
        submodule add ../library
        commit -m library
        submodule deinit library
        submodule init
        submodule update
        submodule sync
        sparse-checkout set --sparse-index docs
        sparse-checkout disable
        fetch --filter=blob:none close
        config user.name 'A \"B\" #C'
        config commit.gpgsign false
        config --unset user.name
        remote remove mirror
        gc";
    let own = "[core]\n\thooksPath = .githooks\n[alias]\n\tst = status\n\
        [remote \"far\"]\n\turl = https://me:CANARY@example.com/a.git\n\
        [http \"https://example.com\"]\n\textraHeader = Key: CANARY\n";
    for scratch in Scratch::for_each_git() {
        scratch.git("init --bare bare");
        scratch.repository("library", "");
        scratch.repository("work", own);
        for line in work.lines() {
            let real = scratch.git_in_view("work", line);
            let real = real.unwrap_or_else(|error| panic!("{line}: {error}"));
            assert_eq!(real.matches("CANARY").count(), 2, "{line}");
        }
        assert!(assert_configs_are_harmless(&scratch.path("work/.git/modules")) > 0);
    }
}

#[test]
fn credentials_follow_a_renamed_remote_and_go_nowhere_else() {
    for scratch in Scratch::for_each_git() {
        let proxy = "\tproxy = http://me:PROXIED@proxy.test\n";
        scratch.repository("work", &format!("{ORIGIN}{proxy}"));
        let run = |line| scratch.git_in_view("work", line).unwrap();
        let url = |name| scratch.git(&format!("-C work remote get-url {name}"));
        run("remote add twin https://example.com/a.git");
        run("remote rename twin other");
        assert!(run("remote rename origin upstream").contains(proxy));
        assert_eq!(url("upstream"), "https://me:CANARY@example.com/a.git\n");
        assert_eq!(url("other"), "https://example.com/a.git\n");
        assert!(!run("remote set-url upstream https://example.com/b.git").contains("CANARY"));
    }
}

#[test]
fn a_credential_is_put_back_only_once_and_only_on_its_own_url() {
    let url = "url = https://example.com/a.git\n";
    let count = |from, to: &str| try_edit(ORIGIN, from, to).unwrap().matches("CANARY").count();
    assert_eq!(count(url, &url.repeat(2)), 1);
    assert_eq!(count("origin\"]", &format!("a\"]\n{url}[remote \"b\"]")), 1);
    assert_eq!(count("example.com", "example.com.other.test"), 0);
    assert_eq!(count("https", "http"), 0);
    assert_eq!(count("origin", &"n".repeat(255)), 1);
    assert_eq!(count("origin", &"n".repeat(256)), 0);
    assert_eq!(count("[remote", "[submodule"), 0);
    let copy = format!("[remote \"copy\"]\n{url}");
    assert_eq!(try_edit(ORIGIN, "", &copy).unwrap(), copy + ORIGIN);
}

#[test]
fn hidden_comments_keep_their_places_when_one_is_deleted() {
    let applied = try_edit("# token 1\n# token 2\n", "# comment 1 is redacted\n", "");
    assert_eq!(applied.unwrap(), "# token 2\n");
}

#[test]
fn a_refusal_names_the_key_and_what_was_done_to_it() {
    let real = "[alias]\na = b\n[core]\nhooksPath = h\n[include]\npath = p\n";
    let refusal = |from, to| try_edit(real, from, to).unwrap_err();
    let key = String::from;
    assert_eq!(refusal("a = b", "a = b\nc = d"), Error::Added { key: key("alias.c") });
    assert_eq!(refusal("= h", "= i"), Error::Changed { key: key("core.hookspath") });
    assert_eq!(refusal("a = b", ""), Error::Removed { key: key("alias.a") });
    assert!(refusal("path = p", "").to_string().contains("`include.path`"));
}

#[test]
fn a_refusal_shows_no_credential_and_no_control_byte() {
    let real = "[url \"https://CANARY@example.com/\x1b\"]\ninsteadOf = a\n";
    let key = "url.https://example.com/\\u{1b}.insteadof".into();
    assert_eq!(try_edit(real, "= a", "= b"), Err(Error::Changed { key }));
}

#[test]
fn order_counts_only_where_it_can_change_the_outcome() {
    let swap = |a: &str, b: &str| apply([a, b].concat().as_bytes(), [b, a].concat().as_bytes());
    let hooks = "[core]\nhooksPath = h\n";
    assert!(swap(hooks, "[alias]\na = b\n").is_ok());
    assert!(swap(hooks, "[core]\nbare = false\n").is_ok());
    assert!(matches!(swap(hooks, "[include]\npath = p\n"), Err(Error::Reordered { .. })));
    assert!(matches!(swap(hooks, "[core]\nhooksPath = i\n"), Err(Error::Changed { .. })));
    let rewrites = swap("[url \"a\"]\ninsteadOf = x\n", "[url \"b\"]\ninsteadOf = x\n");
    assert!(matches!(rewrites, Err(Error::Reordered { .. })));
}

#[test]
fn a_harmless_edit_cannot_wake_one_of_the_users_commands() {
    let overridden = "[core]\nfsmonitor = canary\nfsmonitor = false\n";
    assert!(try_edit(overridden, "fsmonitor = false", "").is_err());
    let remote = "[remote \"a\"]\nurl = example.com:a\n";
    assert!(try_edit(remote, "example.com:a", "./a").is_ok());
    let with_command = format!("{remote}uploadpack = bin/canary\n");
    assert!(try_edit(&with_command, "example.com:a", "./a").is_err());
    assert!(try_edit(&with_command, "\"a\"", "\"ext::canary\"").is_err());
}
