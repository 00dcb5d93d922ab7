//! The built-in tools that are Palisade's own code. Each call is a process in the jail, behind the
//! gate, so it can reach just what a command can.

mod files;
mod web;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use palisade_audit::Redactor;
use palisade_network::Upstream;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The most text that one call gives a model.
const PAGE_BYTES: usize = 256 << 10;
const MAX_SCAN_BYTES: usize = 1 << 20;
const MAX_FINDINGS: usize = 1000;

/// A tool's name and its arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    #[serde(rename = "fs.read")]
    Read { path: PathBuf, offset: Option<usize>, limit: Option<usize> },
    #[serde(rename = "fs.write")]
    Write { path: PathBuf, content: String },
    #[serde(rename = "fs.edit")]
    Edit { path: PathBuf, old_text: String, new_text: String, replace_all: Option<bool> },
    #[serde(rename = "web.fetch")]
    Fetch { url: String, offset: Option<usize>, raw: Option<bool> },
    #[serde(rename = "web.search")]
    Search { endpoint: String, query: String, limit: Option<usize> },
    #[serde(rename = "redaction.scan")]
    Scan { text: Option<String>, path: Option<PathBuf> },
}

#[derive(Serialize, Deserialize)]
pub struct Done {
    pub text: String,
    /// Absent if it failed.
    pub structured: Option<Value>,
}

impl Done {
    fn new(text: impl Into<String>, structured: Value) -> Result<Self> {
        Ok(Self { text: text.into(), structured: Some(structured) })
    }
}

impl Task {
    /// The file that it is about, and whether it writes to it.
    pub fn file(&mut self) -> Option<(&mut PathBuf, bool)> {
        match self {
            Self::Read { path, .. } | Self::Scan { path: Some(path), .. } => Some((path, false)),
            Self::Write { path, .. } | Self::Edit { path, .. } => Some((path, true)),
            _ => None,
        }
    }

    /// `certificates` is the file of those that the jail trusts.
    pub fn run(self, certificates: Option<&str>) -> Done {
        let trust = Upstream::from_variables(|name| certificates.filter(|_| name == "SSL_CERT_FILE").map(Into::into));
        let done = match self {
            Self::Read { path, offset, limit } => files::read(&path, offset, limit),
            Self::Write { path, content } => files::write(&path, &content),
            Self::Edit { path, old_text, new_text, replace_all } => {
                files::edit(&path, old_text, new_text, replace_all.unwrap_or(false))
            }
            Self::Fetch { url, offset, raw } => web::fetch(&trust, &url, offset.unwrap_or(0), raw.unwrap_or(false)),
            Self::Search { endpoint, query, limit } => web::search(&trust, &endpoint, &query, limit.unwrap_or(10)),
            Self::Scan { text, path } => scan(text, path.as_deref()),
        };
        done.unwrap_or_else(|error| Done { text: format!("{error:#}"), structured: None })
    }
}

fn scan(text: Option<String>, path: Option<&Path>) -> Result<Done> {
    let text = match (text, path) {
        (Some(text), None) => text,
        (None, Some(path)) => files::whole(path, MAX_SCAN_BYTES)?,
        _ => bail!("give either `text` or `path`"),
    };
    ensure!(text.len() <= MAX_SCAN_BYTES, "the text is over {} MiB; scan it in parts", MAX_SCAN_BYTES >> 20);
    let starts = Redactor::starts(&text);
    let (mut line, mut counted) = (1, 0);
    let line_of = |start: &usize| {
        line += text.as_bytes()[counted..*start].iter().filter(|&&byte| byte == b'\n').count();
        counted = *start;
        json!({ "line": line })
    };
    let findings: Vec<_> = starts.iter().take(MAX_FINDINGS).map(line_of).collect();
    let redacted = Redactor::default().clean(&text, PAGE_BYTES);
    let summary = match starts.len() {
        0 => "No secret was found.".into(),
        count => format!("Secrets found: {count}. Without them:\n{redacted}"),
    };
    Done::new(summary, json!({ "findings": findings, "redacted": redacted, "truncated": text.len() > PAGE_BYTES }))
}
