use crate::support::*;

#[test]
fn installing_outside_the_project_is_refused() {
    expect(
        "global-install",
        r#"
        npm --registry https://example.com install -Dg x
        npm uninstall --global=true x
        npm i -g --prefix /usr/local x
        NPM_CONFIG_GLOBAL=TRUE npm i x
        export npm_config_location=global; npm i x
        bun add -g x
        pnpm -g add x
        yarn --cwd a global add x
        pip3.12 -q install x --user
        python -Im pip --no-input install --user x
        python3 -mpip install --user x
        env PIP_USER=1 pip install x
        python setup.py install --user
        python3 -m pipx install x
        cargo install --path .
        cargo install --root ~/.local x
        cargo install --root ../x x
        GOBIN=/usr/local/bin go install example.com/x@v1
        (export GOBIN=$PWD); go install -v example.com/x@v1
        DEBIAN_FRONTEND=noninteractive apt-get -o A=b -qq install x
        apt update
        apk add --no-cache x
        pacman -S x
        dpkg -i x.deb
        rpm -ivh x.rpm
        snap install x
        brew upgrade
        gem install x
        composer global require x
        dotnet tool install --global x
    "#,
    );
}

#[test]
fn queries_and_project_installs_are_allowed() {
    expect(
        "allow",
        r#"
        apt list --installed; apt search x; apt show x; apt-cache policy x
        apt-get install --dry-run x; apt-get -s install x; apt-get download x
        brew --version; brew list; brew info install; brew tap
        yum list; dnf search install; apk info; pacman -Ss x; pacman -Qi x; dpkg -l; rpm -qi x
        npm ci; npm i -D x; npm root -g; npm outdated -g; npm view x; npm config get prefix -g
        npm install x -- -g
        npm i --global=false x
        npm test -g install
        yarn add global; yarn global list
        pip list --user; pip show x; pip freeze; pip install --help
        pipx list; pipx run x; uvx ruff; uv tool run x; uv sync; uv add x
        cargo build; cargo add x; cargo install --list
        go build ./...; go mod download; go run example.com/x@v1; go install ./...
        export GOBIN="$PWD/bin" && go install example.com/x@v1
        make install; bundle install; composer install; install -m 755 a b
    "#,
    );
}

#[test]
fn what_only_the_gate_can_tell_is_deferred() {
    for script in scripts(
        r#"
        pip install x
        .venv/bin/python -m pip install -e .
        uv pip install x
        pip install --target /tmp/x x
        cargo install --root "$dir" x
    "#,
    ) {
        let verdict = check(&script);
        assert_eq!((outcome(&verdict), &verdict.deferred[..]), ("allow", &["global-install".into()][..]), "{script}");
    }
}

#[test]
fn what_the_flags_decide_is_not_deferred() {
    for script in scripts("pip install --target=libs x\npip install --user x\nnpm install\npip list") {
        assert_eq!(check(&script).deferred, [""; 0], "{script}");
    }
}
