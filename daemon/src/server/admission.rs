//! Which session, if any, a caller's request may use.

use palisade_policy::{Agent, Profile};
use palisade_protocol::{ErrorCode, Failure, Target};

use super::Daemon;
use crate::messages::{Caller, SessionKey};

const MAX_NAME_BYTES: usize = 128;
const MAX_PATH_BYTES: usize = 4096;
/// The caller's variables that a jail is built from.
const LOCATIONS: &[&str] = &["HOME", "XDG_CONFIG_HOME", "CARGO_HOME"];

pub fn admit(daemon: &Daemon, caller: &Caller, target: &Target) -> Result<(SessionKey, Agent), Failure> {
    if daemon.config.launch.as_ref().zip(target.launch.as_ref()).is_some_and(|(ours, theirs)| ours != theirs) {
        daemon.make_way();
    }
    let name = target.agent.as_deref().unwrap_or("default");
    if target.session.as_ref().is_some_and(|name| name.is_empty() || name.len() > MAX_NAME_BYTES) {
        return Err(bad_request(format!("a session's name must be 1 to {MAX_NAME_BYTES} bytes long")));
    }
    if name.len() > MAX_NAME_BYTES || target.workdir.0.len() > MAX_PATH_BYTES {
        return Err(bad_request("the agent's name or the workdir is too long"));
    }

    daemon.refresh_policy();
    let agent = daemon.policy.borrow().policy.agent(name).map_err(|error| forbidden(error.to_string()))?;
    let widest = agent.profile();
    let profile = target.profile.as_deref().map_or(Ok(widest), str::parse::<Profile>).map_err(bad_request)?;
    if profile > widest {
        let message =
            format!("agent {name:?} has the profile {widest}, and a request can only narrow it; leave out --profile");
        return Err(forbidden(message));
    }

    let locations = LOCATIONS.iter().filter_map(|name| target.env.get_key_value(*name));
    let locations = locations.filter(|(_, path)| path.starts_with('/') && path.len() <= MAX_PATH_BYTES);
    let key = SessionKey {
        caller: caller.clone(),
        agent: name.into(),
        workdir: target.workdir.clone(),
        name: target.session.clone(),
        profile,
        locations: locations.map(|(name, path)| (name.clone(), path.into())).collect(),
    };
    Ok((key, agent))
}

pub fn forbidden(message: impl Into<String>) -> Failure {
    Failure::new(ErrorCode::Forbidden, message)
}

pub fn bad_request(message: impl Into<String>) -> Failure {
    Failure::new(ErrorCode::BadRequest, message)
}
