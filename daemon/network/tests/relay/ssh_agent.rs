//! An ssh-agent that the test starts, with a key that the test makes.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use palisade_network::{Prepared, Setup};
use palisade_policy::network::Reach;

use crate::isolated;
use crate::jail::{Jail, allowing, assert_has, host};

const SOCKET: &str = "/tmp/agent";

struct Agent(Child);

impl Drop for Agent {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn forwarding() -> Setup {
    let mut setup = Setup { ssh_agent: Some(SOCKET.into()), ..allowing(&["git.test:22"]) };
    setup.rules.ssh_agent = true;
    setup
}

#[test]
fn the_jail_can_sign_but_cannot_change_the_agent() {
    isolated(|| {
        let mut agent =
            Agent(Command::new("ssh-agent").args(["-D", "-a", SOCKET]).stdout(Stdio::piped()).spawn().unwrap());
        BufReader::new(agent.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        host(&format!("ssh-keygen -qt ed25519 -N '' -C CANARY -f key; SSH_AUTH_SOCK={SOCKET} ssh-add key; rm key"));
        let jail = Jail::new(forwarding());
        jail.run("ssh-add -T key.pub");
        jail.fail("ssh-add -D");
        assert_has(jail.failure(), "only lists keys and signs");
        assert_has(jail.run("ssh-add -l"), "CANARY");
        drop(agent);
        jail.fail("ssh-add -l");
        assert_has(jail.failure(), "unreachable ssh-agent");
    });
}

#[test]
fn the_agent_needs_the_operators_consent_and_a_network() {
    let is_forwarded = |change: fn(&mut Setup)| {
        let mut setup = forwarding();
        change(&mut setup);
        Prepared::new(setup).unwrap().env().iter().any(|(name, _)| name == "SSH_AUTH_SOCK")
    };
    assert!(is_forwarded(|_| ()));
    assert!(!is_forwarded(|setup| setup.rules.ssh_agent = false));
    assert!(!is_forwarded(|setup| setup.rules.reach = Reach::None));
    assert!(!is_forwarded(|setup| setup.ssh_agent = None));
}
