//! The `git` tool's arguments. For an agent with no shell, git must not become one.

/// The subcommands that run no program of the caller's choosing, but through [`RUNNING`].
const SUBCOMMANDS: &str = "add am apply blame branch cat-file check-ignore checkout cherry cherry-pick clean commit \
    describe diff fetch for-each-ref format-patch grep log ls-files ls-remote ls-tree merge merge-base mv notes pull \
    push range-diff rebase reflog remote reset restore rev-list rev-parse revert rm shortlog show show-ref stash \
    status switch tag";
/// The options that name a program: their subcommands, their long name, and their letter.
const RUNNING: [(&str, &str, Option<char>); 4] = [
    ("rebase push ls-remote", "--exec", Some('x')),
    ("fetch pull ls-remote", "--upload-pack", None),
    ("push", "--receive-pack", None),
    ("grep", "--open-files-in-pager", Some('O')),
];
/// A project's hooks run its scripts, and a plain directory can be dressed up as a bare repository.
const SETTINGS: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=false", "safe.bareRepository=explicit", "protocol.file.allow=never"];

/// All of git's command line.
pub fn argv(args: Vec<String>, has_shell: bool) -> Result<Vec<String>, String> {
    if has_shell {
        return Ok(["git".into()].into_iter().chain(args).collect());
    }
    let subcommand = args.first().map_or("", String::as_str);
    let is_among = |list: &str| list.split(' ').any(|name| name == subcommand);
    if !is_among(SUBCOMMANDS) {
        return Err(format!("Start with one of these subcommands: {SUBCOMMANDS}."));
    }
    for (_, long, letter) in RUNNING.into_iter().filter(|(subcommands, ..)| is_among(subcommands)) {
        // Git takes any unambiguous start of a long option, and letters in a cluster.
        let is_it = |arg: &&String| match arg.split('=').next().unwrap_or_default() {
            name if name.starts_with("--") => name.len() > 2 && long.starts_with(name),
            _ => arg.starts_with('-') && letter.is_some_and(|letter| arg.contains(letter)),
        };
        if args.iter().any(|arg| is_it(&arg)) {
            return Err(format!("Leave out {long}, which runs a program."));
        }
    }
    let settings = SETTINGS.into_iter().flat_map(|setting| ["-c", setting]);
    Ok(["git"].into_iter().chain(settings).map(String::from).chain(args).collect())
}

#[test]
fn without_a_shell_no_spelling_of_an_option_names_a_program() {
    let passes = |line: &str| argv(line.split(' ').map(Into::into).collect(), false).is_ok();
    for line in ["status", "commit -m x", "rebase --onto a b", "push -u origin main", "grep -o x", "log -- --exec"] {
        assert!(passes(line), "{line}");
    }
    for line in [
        "-c alias.x=!id x",
        "--exec-path=. status",
        "bisect run id",
        "submodule foreach id",
        "config alias.x !id",
        "rebase -x id",
        "rebase -ixid",
        "rebase --exe=id",
        "fetch --upl id",
        "push --rece=id",
        "grep -nOid x",
    ] {
        assert!(!passes(line), "{line}");
    }
}
