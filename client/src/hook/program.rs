//! The agent programs, and where each keeps its own files.

use std::path::PathBuf;
use std::{env, fmt};

use anyhow::Result;
use clap::ValueEnum;

use crate::paths;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Program {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    Gemini,
}

impl Program {
    /// The file that names the hook.
    pub fn settings(self) -> Result<PathBuf> {
        Ok(self.home()?.join(if self == Self::Codex { "config.toml" } else { "settings.json" }))
    }

    /// The directory of the user's settings.
    pub fn home(self) -> Result<PathBuf> {
        let (variable, below) = match self {
            Self::Claude => ("CLAUDE_CONFIG_DIR", ""),
            Self::Codex => ("CODEX_HOME", ""),
            Self::Gemini => ("GEMINI_CLI_HOME", ".gemini"),
        };
        match env::var_os(variable).filter(|named| !named.is_empty()) {
            Some(named) => Ok(std::path::absolute(named)?.join(below)),
            None => Ok(paths::home()?.join(format!(".{self}"))),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        })
    }
}
