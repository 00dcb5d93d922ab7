//! Common clients work with no set-up.

use std::fs;
use std::path::Path;

use crate::credentials::{TOKEN, trusting, with_token};
use crate::isolated;
use crate::jail::{Jail, allowing, assert_has, host};
use crate::servers::{self, Identity, hello};

const JAVA: &str = "class Get { public static void main(String[] urls) throws Exception {
    for (var url : urls) System.out.println(new String(java.net.URI.create(url).toURL().openStream().readAllBytes()));
} }";
const URLS: &str = "http://open.test/ https://open.test/ https://forge.test/";

/// `script` fetches [`URLS`]: in the clear, passed through, and intercepted.
fn fetches(script: &str) {
    isolated(|| {
        let identity = Identity::new(&["open.test", "forge.test"]);
        servers::http("127.0.0.1:80", None, hello);
        let secure = servers::http("127.0.0.1:443", Some(&identity), hello);
        fs::write("Get.java", JAVA).unwrap();
        let setup = trusting(&identity, allowing(&["open.test", "forge.test"]));
        let jail = Jail::new(with_token(setup, "forge.test", "Authorization: Bearer {}"));
        assert_eq!(jail.run(&format!("{script} {URLS}")).replace('\n', ""), "hello".repeat(3));
        let sent: Vec<_> = secure.requests().iter().map(|request| request.header("authorization")).collect();
        assert_eq!(sent, [String::new(), format!("Bearer {TOKEN}")]);
    });
}

#[test]
fn curl_works_even_with_a_clean_environment() {
    fetches("env -i curl -fsS");
}

#[test]
fn node_fetch_works() {
    fetches(
        "node -e '(async () => {
            for (const url of process.argv.slice(1)) console.log(await (await fetch(url)).text())
        })()'",
    );
}

#[test]
fn python_works_with_strict_verification() {
    fetches(
        "python3 -c 'import ssl, sys, urllib.request as r
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
for url in sys.argv[1:]: print(r.urlopen(url, context=context).read().decode())'",
    );
}

#[test]
fn java_works() {
    fetches("java -XX:TieredStopAtLevel=1 Get.java");
}

#[test]
fn a_java_outside_the_system_can_be_pointed_at_the_sessions_store() {
    let store = "-Djavax.net.ssl.trustStore=/run/palisade/network/cacerts -Djavax.net.ssl.trustStorePassword=changeit";
    fetches(&format!("java -XX:TieredStopAtLevel=1 {store} Get.java"));
}

#[test]
fn git_clones_pulls_and_pushes_with_a_token_that_it_never_sees() {
    isolated(|| {
        host(
            "git config --global user.name Test; git config --global user.email test@example.com
             git init -q --bare -b main served/app.git; git init -q -b main seed; cd seed
             git commit -q --allow-empty -m first; git push -q ../served/app.git main",
        );
        let identity = Identity::new(&["git.test"]);
        let basic = format!("Basic {}", host(&format!("printf agent:{TOKEN} | base64")));
        let server = servers::http("127.0.0.1:8443", Some(&identity), servers::git(Path::new("/tmp/served"), &basic));
        let setup = || trusting(&identity, allowing(&["git.test:8443"]));
        let clone = "GIT_TERMINAL_PROMPT=0 git clone -q https://git.test:8443/app.git";
        assert_has(Jail::new(setup()).fail(clone), "Username");

        let jail = Jail::new(with_token(setup(), "git.test:8443", "Authorization: Basic {base64:agent:{}}"));
        jail.run(clone);
        host("cd seed; git commit -q --allow-empty -m second; git push -q ../served/app.git main");
        assert_eq!(jail.run("cd app; git pull -q; git log -1 --format=%s"), "second");
        jail.run("cd app; head -c 3000000 /dev/urandom > big; git add big; git commit -qm third; git push -q");
        assert_eq!(host("git -C served/app.git log -1 --format=%s"), "third");
        assert!(server.requests().iter().any(|request| request.header("transfer-encoding") == "chunked"));
        assert_eq!(
            jail.run(&format!("{{ env; grep -rh '' app/.git/config /run/palisade; }} | grep -ac {TOKEN} || :")),
            "0"
        );
    });
}
