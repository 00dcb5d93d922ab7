//! Git config, checked against the real git. Planted values are only ever parsed, never run.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use palisade_policy::git_config::{
    Entry, Error, HostPath, MAX_BYTES, apply, host_paths, is_harmless, local_remotes, parse, personal, quote, redact,
    strip,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

/// A directory in which git runs with nothing of this machine's configuration.
struct Scratch {
    directory: TempDir,
    program: PathBuf,
}

impl Scratch {
    /// One for each distinct git on `PATH`.
    fn for_each_git() -> Vec<Self> {
        let path = std::env::var_os("PATH").unwrap();
        let programs = std::env::split_paths(&path).map(|directory| directory.join("git"));
        let programs: BTreeSet<_> = programs.filter_map(|git| git.canonicalize().ok()).collect();
        assert!(!programs.is_empty(), "these tests need git");
        let scratch = |program| Self { directory: TempDir::new().unwrap(), program };
        programs.into_iter().map(scratch).collect()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn try_git(&self, line: &str) -> Output {
        Command::new(&self.program)
            .args(["-c", "protocol.allow=never", "-c", "protocol.file.allow=always"])
            .args(["-c", "user.name=Tester", "-c", "user.email=tester@example.com"])
            .args(shlex::split(line).unwrap())
            .current_dir(self.directory.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.path("home"))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .output()
            .unwrap()
    }

    fn git(&self, line: &str) -> String {
        let output = self.try_git(line);
        assert!(output.status.success(), "git {line}: {}", lossy(&output.stderr));
        lossy(&output.stdout)
    }

    /// What git reads from `text`, or `None` if it refuses it.
    fn list(&self, text: &[u8]) -> Option<Vec<Entry>> {
        fs::write(self.path("listed"), text).unwrap();
        let output = self.try_git("config --file listed --list -z");
        let entry = |record: &[u8]| {
            let mut parts = record[..record.len() - 1].splitn(2, |&byte| byte == b'\n');
            Entry::new(parts.next().unwrap(), parts.next())
        };
        let records = output.stdout.split_inclusive(|&byte| byte == 0);
        output.status.success().then(|| records.map(entry).collect())
    }

    /// Runs git on the redacted view of `repository`'s config and carries its edit over.
    fn git_in_view(&self, repository: &str, line: &str) -> Result<String, Error> {
        let config = self.path(repository).join(".git/config");
        let real = fs::read(&config).unwrap();
        fs::write(&config, redact(&real)).unwrap();
        self.git(&format!("-C {repository} {line}"));
        let applied = apply(&real, &fs::read(&config).unwrap());
        fs::write(&config, applied.as_ref().unwrap_or(&real)).unwrap();
        applied.map(|text| lossy(&text))
    }

    /// Makes a repository with one commit, and `extra` at the end of its config.
    fn repository(&self, name: &str, extra: &str) {
        self.git(&format!("init -b main {name}"));
        self.git(&format!("-C {name} commit --allow-empty -m first"));
        let config = self.path(name).join(".git/config");
        fs::write(&config, fs::read_to_string(&config).unwrap() + extra).unwrap();
    }
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The entries of lines such as `core.bare=false`.
fn entries(lines: &str) -> Vec<Entry> {
    let entry = |line: &str| {
        let mut parts = line.trim().splitn(2, '=').map(str::as_bytes);
        Entry::new(parts.next().unwrap(), parts.next())
    };
    lines.trim().lines().map(entry).collect()
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Settings that each hide a CANARY.
const SECRETS: &[&str] = &[
    "[remote \"a\"]\n\turl = https://me:CANARY@example.com/a.git\n",
    "[remote \"b\"]\r\n\turl = https://CANARY@example.com/a.git ; same\r\n",
    "[remote \"c\"] pushurl = \"HTTPS://me:CAN\"\\\nARY@example.com:8443/c\n",
    "[remote \"d\"]\nurl = ssh://me:CANARY@example.com/d\nproxy = me:CANARY@proxy.test:3128\n",
    "[remote \"e\"]\nurl = https://me@corp.test:CANARY@example.com/e\n",
    "[remote \"f\"]\nurl = \"https://me:a/CANARY #b@example.com/f\"\n",
    "[remote \"g\"]\nurl = hg::https://me:CANARY@example.com/g\n",
    "[remote \"h\"]\nurl = https://example.com/h?a=1&private_token=CANARY\n",
    "[remote \"https://CANARY@example.com/i\"]\npromisor = true\n",
    "[submodule \"s\"]\nurl = https://me:CANARY@example.com/s\n",
    "[branch \"t\"]\nremote = https://me:CANARY@example.com/t\n",
    "[url \"https://me:CANARY@example.com/\"]\ninsteadOf = https://example.com/\n",
    "[http]\nproxy = socks5://me:CANARY@proxy.test\nextraHeader = X-Key: CANARY\n",
    "[http \"https://example.com/\"]\nextraheader = AUTHORIZATION: basic CANARY\n",
    "[credential]\nhelper =\nhelper = \"!f() { echo CANARY; }; f\"\nusername = CANARY\n",
    "[credential \"https://example.com\"]\nhelper = !echo CANARY\n",
    "[github]\ntoken = CANARY\n[sendemail]\nsmtpPass = CANARY\n[x]\nClient-Secret = CANARY\n",
    "[alias]\nci = !curl -H 'Authorization: Bearer CANARY' --password='a CANARY'\n",
    "[alias]\nboth = !echo https://CANARY@a.test https://b.test https://u:CANARY@c.test\n",
    "# was https://me:CANARY@example.com/old\n",
    "[core] ; extraheader = CANARY\n#\ttoken = CANARY\n",
];

/// Pieces of config, sound and broken, that make git's parser take each of its branches.
#[rustfmt::skip]
const FRAGMENTS: &[&[u8]] = &[
    b"\n", b"\n", b"\r\n", b"\r", b" ", b"\t", b"\x0b", b"\x0c", b"\"", b"\"\"", b"\" a;\t\"", b"\\",
    b"\\\n", b"\\\r\n", b"\\n", b"\\t", b"\\b", b"\\\\", b"\\\"", b"#", b";", b"=", b"[", b"]", b".",
    b"a", b"B", b"1", b"-", b"\xff", b"\xef\xbb\xbf", b"[core]", b"[A.b]", b"[a \"B\\\"\\c\"]",
    b"\nKey", b"\nk = ", b"\nk=v", b"://", b"https://u:p@h", b"@", b":", b"token=",
];

fn soup() -> impl Strategy<Value = Vec<u8>> {
    let starts: &[&[u8]] =
        &[b"", b"[s]\nk = ", b"[s]\nk=\"a\"", b"[s \"", b"\xef\xbb\xbf[user] name =", b"[remote \"o\"]\nurl = "];
    let pieces = prop::collection::vec(select(FRAGMENTS), 0..10);
    (select(starts), pieces).prop_map(|(start, pieces)| [start, &pieces.concat()].concat())
}

mod parsing {
    use super::*;

    fn assert_agrees_with_git(text: &[u8]) {
        for scratch in Scratch::for_each_git() {
            let mut both = [parse(text).ok(), scratch.list(text)];
            // Versions of git differ over unquoted tabs and carriage returns inside a value.
            if scratch.list(b"k=a\tb").unwrap() == entries("k=a b") {
                let values = both.iter_mut().flatten().flatten().flat_map(|e| &mut e.value);
                let blanks = values.flatten().filter(|byte| b"\t\r".contains(byte));
                blanks.for_each(|byte| *byte = b' ');
            }
            assert_eq!(both[0], both[1], "{}", text.escape_ascii());
        }
    }

    #[test]
    fn odd_corners_read_as_git_reads_them() {
        let texts: &[&[u8]] = &[
            b"",
            b"\xef\xbb\xbf[a]\r\nb=c\r\nd\r\n",
            b"\xef\xbb[a]",
            b"bare = 1",
            b"[A.B]C=1\n[A \"B\"]C\n[a.B \"C.d\"]e=\n[ \"x\"]y\n[a \"\"]b\n[.]c",
            b"[]",
            b"[a ]",
            b"[a \"b\" ]",
            b"[a\n\"b\"]",
            b"[a \"b\\\nc\"]",
            b"[a][b] c = d [e]",
            b"[a]b # comment",
            b"[a]b\r= c",
            b"[a]b = c \\\n  d \"\" # e \\\nf",
            b"[a]b = \"\" c \\",
            b"[a]b = \"c\\",
            b"[a]b = \\x",
            b"[a]b_c = 1",
            b"[a]1b = 1",
        ];
        texts.iter().for_each(|text| assert_agrees_with_git(text));
        assert_agrees_with_git(SECRETS.concat().as_bytes());
    }

    proptest! {
        #![proptest_config(seeded(400))]

        #[test]
        fn any_text_reads_as_git_reads_it(text in soup()) {
            assert_agrees_with_git(&text);
        }
    }

    #[test]
    fn quoted_values_come_back_exactly() {
        let pairs = FRAGMENTS.iter().flat_map(|a| FRAGMENTS.iter().map(|b| [*a, *b].concat()));
        let values: Vec<_> = pairs.chain([Vec::new()]).collect();
        let line = |value: &Vec<u8>| [b"[a] b = ", &quote(value)[..], b"\n"].concat();
        let text: Vec<u8> = values.iter().flat_map(line).collect();
        let expected: Vec<_> = values.iter().map(|v| Entry::new(b"a.b", Some(v))).collect();
        assert_eq!(parse(&text).unwrap(), expected);
        for scratch in Scratch::for_each_git() {
            assert_eq!(scratch.list(&text).unwrap(), expected);
        }
    }

    #[test]
    fn an_error_names_the_line() {
        let message = |text: &[u8]| parse(text).unwrap_err().to_string();
        assert_eq!(message(b"[a]\n\nb = \"c\n"), "line 3 of the git config has an unclosed quote");
        assert_eq!(message(b"[a]\n#\0"), "line 2 of the git config has a NUL byte");
    }

    #[test]
    fn the_text_and_its_keys_are_capped() {
        assert_eq!(parse(&vec![b'\n'; MAX_BYTES]), Ok(Vec::new()));
        assert_eq!(parse(&vec![b'\n'; MAX_BYTES + 1]), Err(Error::TooLarge));
        let text = format!("[{}]{}", "a".repeat(100_000), "b\n".repeat(200));
        assert_eq!(parse(text.as_bytes()), Err(Error::TooLarge));
    }
}

mod judging {
    use super::*;

    fn assert_all(harmless: bool, lines: &str) {
        for (entry, line) in entries(lines).iter().zip(lines.trim().lines()) {
            assert_eq!(is_harmless(entry), harmless, "{}", line.trim());
        }
    }

    #[test]
    fn ordinary_settings_are_harmless() {
        assert_all(
            true,
            "user.name=A. N. Other
            commit.gpgsign=false
            core.autocrlf=input
            core.filemode
            core.fsmonitor=false
            core.pager=cat
            core.commentchar=;
            core.sharedrepository=0660
            core.worktree=../../../sub
            pull.rebase=merges
            pull.twohead=ort
            gc.auto=0
            color.ui=auto
            color.diff.meta=bold yellow
            advice.detachedhead=false
            tag.sort=-version:refname
            blame.ignorerevsfile=.git-blame-ignore-revs
            branch.v1.2.mergeoptions=--no-ff -s ort -Xours --log=5
            branch.a.vscode-merge-base=origin/main
            branch.a.remote=.
            branch.a.remote=git@example.com:fork/a.git
            remote.a.url=https://me:token@example.com/a.git
            remote.a.url=ssh://me%40corp.test@example.com:2222/~me/a.git
            remote.a.url=ssh://git@[2001:db8::1]/a.git
            remote.a.url=[2001:db8::1]:a.git
            remote.a.url=git://example.com/a.git
            remote.a.url=file:///srv/a.git
            remote.a.url=../a dir/with::colons
            submodule.a.update=rebase",
        );
    }

    #[test]
    fn keys_that_run_code_or_reach_other_files_are_not() {
        let keys = "alias.st core.hookspath core.sshcommand core.editor core.pager core.askpass
            core.gitproxy core.fsmonitor core.alternaterefscommand core.excludesfile
            core.attributesfile commit.template format.outputdirectory include.path
            includeif.onbranch:a.path filter.a.clean filter.lfs.process diff.external
            diff.a.textconv diff.a.command diff.tool difftool.a.cmd merge.a.driver merge.tool
            remote.a.uploadpack remote.a.receivepack remote.a.vcs remote.a.proxy url.a.insteadof
            credential.helper http.proxy http.a.sslverify gpg.program sequence.editor pager.log
            protocol.ext.allow init.templatedir rebase.instructionformat gc.recentobjectshook
            uploadpack.packobjectshook trailer.a.cmd hook.a.command lfs.customtransfer.a.path
            interactive.difffilter core.unknown core.a.bare remote.url .color.ui unknown";
        for key in keys.split_whitespace() {
            assert_all(false, &format!("{key}=canary"));
        }
    }

    #[test]
    fn harmless_keys_with_dangerous_values_are_not() {
        assert_all(
            false,
            "remote.a.url=ext::canary
            remote.a.url=canary://example.com
            remote.a.url=HTTPS://example.com
            remote.a.pushurl=--upload-pack=canary
            remote.a.url=ssh://-oCanary/a
            remote.a.url=ssh://%2doCanary/a
            remote.a.url=ssh://`canary`.example.com/a
            remote.a.url=me@$(canary):a
            remote.a.url=example.com:a@[`canary`]:b
            remote.a.url=https://example.com/\ra
            remote.ext::canary.promisor=true
            remote.pushdefault=ext::canary
            remotes.all=origin ext::canary
            extensions.partialclone=ext::canary
            extensions.refstorage=files:///elsewhere
            branch.a.remote=ext::canary
            branch.a.mergeoptions=--no-ff -s canary
            branch.a.mergeoptions=-scanary
            branch.a.mergeoptions=--strateg=canary
            branch.a.mergeoptions=-X '-X' -scanary
            branch.a.mergeoptions=--no-verify
            pull.twohead=ort canary
            submodule.a.url=ext::canary
            submodule.a.update=!canary
            core.worktree=/elsewhere
            core.commentchar=exec canary
            core.sharedrepository=0666
            core.protectntfs=false
            blame.ignorerevsfile=../elsewhere
            blame.ignorerevsfile=~/elsewhere",
        );
    }

    #[test]
    fn text_that_a_later_edit_by_git_would_bring_to_life_is_refused() {
        let rename = "--rename-section branch.x branch.y";
        let remove = "--remove-section branch.x";
        let planted = &entries("core.canary=1")[0];
        for (text, edit) in [
            ("[branch \"x] [core] canary = 1 #\"]\n", rename),
            ("[branch \"x\"]\ndescription = a\\\n[core] canary = 1\n", remove),
        ] {
            assert!(!parse(text.as_bytes()).unwrap().contains(planted));
            assert!(matches!(apply(b"", text.as_bytes()), Err(Error::Added { .. })));
            for scratch in Scratch::for_each_git() {
                let comes_to_life = |text: &[u8]| {
                    fs::write(scratch.path("file"), text).unwrap();
                    scratch.try_git(&format!("config --file file {edit}"));
                    parse(&fs::read(scratch.path("file")).unwrap()).unwrap().contains(planted)
                };
                assert!(comes_to_life(text.as_bytes()));
                assert!(!comes_to_life(&strip(text.as_bytes()).text));
            }
        }
    }
}

mod redacting {
    use super::*;

    #[test]
    fn no_secret_is_shown() {
        for text in SECRETS {
            let view = redact(text.as_bytes());
            assert!(!lossy(&view).contains("ARY"), "{}", lossy(&view));
            assert_eq!(parse(&view).unwrap().len(), parse(text.as_bytes()).unwrap().len());
        }
    }

    #[test]
    fn addresses_still_lead_to_the_same_place() {
        for (real, shown) in [
            ("https://me:pw@example.com:8443/a@b", "https://example.com:8443/a@b"),
            ("ssh://me:pw@example.com/a", "ssh://me@example.com/a"),
        ] {
            let config = |url| format!("[remote \"a\"]\n\turl = {url} # main\n");
            assert_eq!(lossy(&redact(config(real).as_bytes())), config(shown));
        }
    }

    #[test]
    fn what_only_resembles_a_secret_is_left_alone() {
        let text = "# a note\n[remote \"token\"]\nurl = git@secret.test:token/a.git\n\
            url = ssh://git@example.com/a\nurl = https://example.com:8443/@scope/a\n\
            url = https://[2001:db8::1]/a@b\n[user]\nemail = me@example.com\n\
            [http]\nsslCertPasswordProtected = true\n[alias]\nup = !up --token=$TOKEN\n";
        assert_eq!(lossy(&redact(text.as_bytes())), text);
    }

    #[test]
    fn text_that_does_not_parse_is_hidden_and_cannot_be_edited() {
        let real = b"[a]\nb = \"CANARY\n";
        let view = redact(real);
        assert!(lossy(&view).contains("does not parse") && !lossy(&view).contains("CANARY"));
        assert_eq!(parse(&view), Ok(Vec::new()));
        assert_eq!(apply(real, &view).unwrap(), real);
        assert!(matches!(apply(real, b"[user]name=a"), Err(Error::Syntax { line: 2, .. })));
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn secrets_stay_hidden_and_survive_an_edit(
            pieces in prop::collection::vec(select(SECRETS), 0..8),
        ) {
            let (real, edit) = (pieces.concat(), "[user]\n\tname = Agent\n");
            let view = lossy(&redact(real.as_bytes()));
            prop_assert!(!view.contains("ARY"));
            let applied = apply(real.as_bytes(), (view + edit).as_bytes()).unwrap();
            prop_assert_eq!(lossy(&applied), real + edit);
        }
    }

    proptest! {
        #![proptest_config(seeded(4000))]

        #[test]
        fn any_view_parses_and_maps_back_to_its_text(real in soup()) {
            let view = redact(&real);
            prop_assert!(parse(&view).is_ok());
            prop_assert_eq!(&apply(&real, &view).unwrap(), &real);
            if parse(&real).is_ok() && !real.starts_with(b"\xef") {
                let edited = |text: &[u8]| [b"\n", text].concat();
                prop_assert_eq!(apply(&real, &edited(&view)).unwrap(), edited(&real));
            }
        }
    }
}

mod applying {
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
}

mod extracting {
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
}
