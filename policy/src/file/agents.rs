//! Compiles the `[agents.NAME]` tables.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use toml::{Spanned, Value};

use super::compile::decision;
use super::schema::{AgentTable, LimitsTable, Text};
use super::{Document, PolicyError};
use crate::{Limits, Settings};

pub(crate) type Agents = BTreeMap<String, Settings>;

/// Below these, a shell cannot even start.
const MIN_MEMORY: u64 = 16 << 20;
const MIN_PROCESSES: u64 = 16;

/// A key in a later file replaces the same key in an earlier one.
pub(crate) fn settings(documents: &[Document]) -> Result<Agents, PolicyError> {
    let mut agents = Agents::from([("default".into(), Settings::default())]);
    for document in documents {
        for (name, table) in &document.file.agents {
            document.agent(table, agents.entry(name.clone()).or_default())?;
        }
    }
    Ok(agents)
}

impl Document<'_> {
    fn agent(&self, table: &AgentTable, settings: &mut Settings) -> Result<(), PolicyError> {
        if let Some(profile) = &table.sandbox_profile {
            settings.profile = self.convert(profile, str::parse)?;
        }
        if let Some(unmatched) = &table.unmatched {
            settings.unmatched = self.convert(unmatched, decision)?;
        }
        self.limits(&table.limits, &mut settings.limits)?;
        self.replace_list(&table.read_paths, &mut settings.read_paths, host_path)?;
        self.replace_list(&table.write_paths, &mut settings.write_paths, host_path)?;
        self.replace_list(&table.pass_env, &mut settings.pass_env, variable)?;
        for (name, value) in &table.env {
            let checked = |text: &str| match text.contains('\0') {
                true => Err("a variable cannot hold a NUL".into()),
                false => Ok((variable(name)?, text.into())),
            };
            settings.env.extend([self.convert(value, checked)?]);
        }
        Ok(())
    }

    pub(super) fn replace_list<T>(
        &self,
        given: &Option<Vec<Text>>,
        list: &mut Vec<T>,
        convert: impl Fn(&str) -> Result<T, String>,
    ) -> Result<(), PolicyError> {
        if let Some(given) = given {
            *list = given.iter().map(|item| self.convert(item, &convert)).collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    fn limits(&self, table: &LimitsTable, limits: &mut Limits) -> Result<(), PolicyError> {
        let size = |least: u64| {
            move |value: &Value| {
                let bytes =
                    whole(value).or_else(|| Some(value.as_str()?.trim().parse::<bytesize::ByteSize>().ok()?.as_u64()));
                bytes
                    .filter(|&bytes| bytes >= least)
                    .ok_or_else(|| format!("write a size of at least {}, such as \"4GiB\"", bytesize::ByteSize(least)))
            }
        };
        let count = |value: &Value| {
            whole(value)
                .filter(|&count| count >= MIN_PROCESSES)
                .ok_or_else(|| format!("write a number of at least {MIN_PROCESSES}"))
        };
        limits.timeout = self.optional(&table.timeout, time)?.or(limits.timeout);
        limits.idle = self.optional(&table.idle, time)?.unwrap_or(limits.idle);
        limits.memory = self.optional(&table.memory, size(MIN_MEMORY))?.or(limits.memory);
        limits.file_size = self.optional(&table.file_size, size(1))?.unwrap_or(limits.file_size);
        limits.processes = self.optional(&table.processes, count)?.unwrap_or(limits.processes);
        Ok(())
    }

    pub(super) fn optional<T>(
        &self,
        value: &Option<Spanned<Value>>,
        convert: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Result<Option<T>, PolicyError> {
        value.as_ref().map(|value| convert(value.get_ref()).map_err(|message| self.error(value, message))).transpose()
    }
}

fn whole(value: &Value) -> Option<u64> {
    value.as_integer()?.try_into().ok()
}

/// Seconds, or a text such as `10m`. Case is ignored, so `10M` is minutes and not months.
pub(super) fn time(value: &Value) -> Result<Duration, String> {
    let time = whole(value)
        .map(Duration::from_secs)
        .or_else(|| humantime::parse_duration(&value.as_str()?.trim().to_lowercase()).ok());
    time.filter(|time| !time.is_zero())
        .ok_or_else(|| "write a time with its unit, such as \"90s\", \"10m\" or \"2h\"".into())
}

pub(super) fn host_path(text: &str) -> Result<PathBuf, String> {
    let path = Path::new(text);
    if (path.is_absolute() || path.starts_with("~"))
        && !text.contains('\0')
        && !path.components().any(|part| part == Component::ParentDir)
    {
        Ok(path.components().collect())
    } else {
        Err("write a path that starts with / or ~/, without `..`".into())
    }
}

fn variable(name: &str) -> Result<String, String> {
    if !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
        Ok(name.into())
    } else {
        Err("a variable's name has only letters, digits and `_`".into())
    }
}
