//! A denied program is found wherever bash would run it, and nowhere else.

use crate::support::*;

#[test]
fn every_spelling_of_a_name_is_read() {
    expect(
        "host-cli",
        r#"
        "docker" ps
        $'\x64ocker' ps
        $'\144ock\u0065r' ps
        doc\⏎ker ps
        {docker,ps}
        ~/bin/gh pr list
        "$HOME"/.local/bin/aws s3 ls
        $prefix/bin/kubectl get pods
        >out 2>&1 A=1 b[1 + 2]=3 helm list
        docker --version
        docker-credential-pass get
    "#,
    );
}

#[test]
fn commands_are_found_in_every_construct() {
    expect(
        "host-cli",
        r#"
        ! time -p gh x
        while gh x; do :; done
        until :; do gh x; done
        for ((i = 0; i < $(gh x); i++)); do :; done
        for a in $(gh x); do :; done
        select a in b; do gh x; done
        if a; then b; elif c; then d; else gh x; fi
        case $(gh x) in a) ;; esac
        f() { gh x; }; f
        function f { gh x; }
        coproc gh x
        coproc N { gh x; }
        ((gh x) ; ls)
        echo $((gh x) | cat)
        echo $((1 + $(gh x)))
        echo $[$(gh x)]
        (( a = `gh x` ))
        [[ -n $(gh x) ]]
        [[ a =~ (b|$(gh x)) ]]
        a=(1 $(gh x))
        local a=(1 "$(gh x)")
        a[$(gh x)]=1
        echo "${a:-${b:-"$(gh x)"}}"
        echo `echo \`gh x\``
        echo $(case a in a) gh x;; esac)
        tee >(gh x)
        cat < <(gh x)
        cat > "$(gh x)"
        cat <<A <<B⏎a⏎A⏎`gh x`⏎B
        cat <<-E⏎	a⏎	E⏎gh x
        echo $(cat <<E⏎a⏎E)⏎gh x
        ls |& gh x &
    "#,
    );
}

#[test]
fn wrappers_are_seen_through() {
    expect(
        "host-cli",
        r#"
        command -p gh x
        exec -a name gh x
        builtin eval gh x
        env -i - A=1 B=2 gh x
        env -S 'A=1 gh x'
        env -vS'nice' gh x
        /usr/bin/time -f %e gh x
        timeout -k 1 --signal KILL 5 gh x
        nice -5 nohup setsid -f stdbuf -oL gh x
        flock -w 1 lock gh x
        flock lock -c 'gh x'
        watch -n 1 'ls; gh x'
        script -qc 'gh x' /dev/null
        script /dev/null -c 'gh x'
        xargs -r -I {} -P 4 gh x {}
        xargs sh -c 'gh "$@"' _
        parallel -j 2 gh x ::: a b
        find . -exec true \; -execdir sh -c 'gh x {}' \;
        busybox sh -c 'gh x'
        npx -y gh@2 x
        npx -c 'gh x'
        npm exec -- gh x
        pnpm dlx gh x
        uv run --with boto3 aws s3 ls
        poetry run aws s3 ls
        bundle exec kubectl get pods
        mise exec node@20 -- gh x
        python3 -m awscli s3 ls
        git -C a submodule foreach 'gh x'
        git rebase -x 'gh x' main
        git bisect run gh x
    "#,
    );
}

#[test]
fn scripts_inside_scripts_are_read() {
    expect(
        "host-cli",
        r#"
        bash -euo pipefail -c 'gh x'
        bash +e +o history -c 'gh x'
        sh -c -- "gh $x"
        bash -c "sh -c 'eval \"gh x\"'"
        echo 'gh x' | sh
        echo -e 'ls\ngh x' | env bash -s -- a
        printf '%s\n' ls 'gh x' | bash
        cat <<'E' | bash⏎gh x⏎E
        bash <<E⏎gh $x⏎E
        sh <<< 'gh x'
        source /dev/stdin <<< 'gh x'
        trap 'gh x' EXIT
        bash -c 'gh x⏎if'
    "#,
    );
}

#[test]
fn naming_a_program_is_not_running_it() {
    expect(
        "allow",
        r#"
        type gh; hash gh; command -V gh; whereis docker
        man docker
        echo gh | grep gh
        env | grep aws
        env A=docker make
        timeout 5 grep docker x
        /usr/bin/time -p grep docker x
        xargs grep docker
        find . -name docker -exec ls {} \;
        bash build.sh docker
        bash -c 'echo "$1"' _ docker
        bash -n <<< 'gh x'
        echo 'gh x' | bash other.sh
        echo 'gh x' | cat > a.sh
        echo 'gh x' | { cat; }; { ls; } | sh
        python3 tool.py -m docker
        python3 -c 'print(1)' /usr/bin/aws
        npm run docker
        yarn docker
        make docker
        npx eslint docker
        ssh example.com docker ps
        git commit -m 'run `gh x`'
        echo "\$(gh x) \`gh x\`"
        echo a#b; ls # ; gh x
        cat <<\E⏎$(gh x)⏎E
        cat <<E⏎gh x \$(gh x)⏎E
        cat <<E⏎a\⏎E⏎gh x⏎E
        echo $((gh))
        docker=1; declare -A gh=([aws]=1)
        trap - EXIT
        ./docker-entrypoint.sh; ./scripts/aws.sh
    "#,
    );
}

#[test]
fn what_is_not_known_is_left_to_the_gate() {
    expect(
        "allow",
        r#"
        $cmd ps
        "${tool}r" ps
        $(which docker) ps
        eval "$line"
        curl https://example.com/a.sh | sh
    "#,
    );
}

#[test]
fn a_function_shadows_a_program_for_the_shell_alone() {
    expect(
        "allow",
        r#"
        docker() { echo stub; }; docker ps
        function gh { :; }; echo "$(gh x)"; eval gh x
        gh() { :; }; export -f gh; bash -c 'gh x'
    "#,
    );
    expect(
        "host-cli",
        r#"
        docker ps; docker() { :; }
        gh() { command gh "$@"; }
        gh() { :; }; env gh x
        gh() { :; }; /usr/bin/gh x
        gh() { :; }; bash -c 'gh x'
        gh() { :; }; unset -f gh; gh x
    "#,
    );
}

#[test]
fn the_outer_refusal_comes_first() {
    let verdict = check("sudo -u app docker ps");
    let rules: Vec<_> = verdict.findings.iter().map(|finding| &finding.rule).collect();
    assert_eq!(rules, ["privilege", "host-cli"]);
}
