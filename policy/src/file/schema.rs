//! The tables and keys of a policy file.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

pub(crate) type Text = Spanned<String>;
/// Words with blanks between them.
pub(crate) type Words = Option<Text>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct File {
    pub(crate) version: Option<Spanned<toml::Value>>,
    pub(crate) agents: BTreeMap<Text, AgentTable>,
    pub(crate) approvers: Option<Vec<Text>>,
    pub(crate) approvals: ApprovalsTable,
    pub(crate) undo: UndoTable,
    pub(crate) resolve: BTreeMap<String, Text>,
    pub(crate) credentials: BTreeMap<String, CredentialTable>,
    pub(crate) tools: BTreeMap<Text, ToolTable>,
    pub(crate) mcp_servers: BTreeMap<Text, ServerTable>,
    pub(crate) rules: Vec<RuleTable>,
    pub(crate) exceptions: Vec<ExceptionTable>,
    pub(crate) secrets: SecretsTable,
    pub(crate) programs: Vec<ProgramTable>,
    pub(crate) wrappers: Vec<WrapperTable>,
    pub(crate) files: Vec<FilesTable>,
}

/// What a file of any version holds.
#[derive(Deserialize)]
pub(crate) struct Header {
    pub(crate) version: Option<Spanned<toml::Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [agents.default]")]
pub(crate) struct AgentTable {
    pub(crate) sandbox_profile: Option<Text>,
    pub(crate) unmatched: Option<Text>,
    #[serde(default)]
    pub(crate) limits: LimitsTable,
    pub(crate) read_paths: Option<Vec<Text>>,
    pub(crate) write_paths: Option<Vec<Text>>,
    #[serde(default)]
    pub(crate) env: BTreeMap<String, Text>,
    pub(crate) pass_env: Option<Vec<Text>>,
    pub(crate) users: Option<Vec<Text>>,
    pub(crate) workdirs: Option<Vec<Text>>,
    pub(crate) shell: Option<bool>,
    pub(crate) network: Option<Vec<Text>>,
    pub(crate) host_ports: Option<Spanned<Vec<u16>>>,
    pub(crate) publish_ports: Option<Spanned<Vec<u16>>>,
    pub(crate) credentials: Option<Vec<Text>>,
    pub(crate) ssh_agent: Option<bool>,
    pub(crate) tool_policy: Option<Text>,
    #[serde(default)]
    pub(crate) tools: GrantsTable,
    pub(crate) mcp_servers: Option<Vec<Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `required`, `optional` and `without`")]
pub(crate) struct GrantsTable {
    pub(crate) required: Option<Vec<Text>>,
    pub(crate) optional: Option<Vec<Text>>,
    pub(crate) without: Option<Vec<Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [tools.\"pr.create\"]")]
pub(crate) struct ToolTable {
    pub(crate) description: Option<String>,
    pub(crate) command: Option<Spanned<Vec<Text>>>,
    pub(crate) input: Option<Spanned<toml::Value>>,
    pub(crate) output: Option<Spanned<toml::Value>>,
    pub(crate) power: Option<Text>,
    pub(crate) approval: Option<bool>,
    pub(crate) timeout: Option<Spanned<toml::Value>>,
    pub(crate) network: Option<Vec<Text>>,
    pub(crate) env: BTreeMap<String, Text>,
    pub(crate) read_paths: Option<Vec<Text>>,
    pub(crate) credential_env: BTreeMap<String, Text>,
    pub(crate) url: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [mcp_servers.tracker]")]
pub(crate) struct ServerTable {
    pub(crate) command: Option<Spanned<Vec<Text>>>,
    pub(crate) power: Option<Text>,
    pub(crate) approval: Option<Vec<String>>,
    pub(crate) timeout: Option<Spanned<toml::Value>>,
    pub(crate) network: Option<Vec<Text>>,
    pub(crate) env: BTreeMap<String, Text>,
    pub(crate) read_paths: Option<Vec<Text>>,
    pub(crate) credential_env: BTreeMap<String, Text>,
    pub(crate) url: Option<Text>,
    pub(crate) credential: Option<Text>,
    pub(crate) client_id: Option<String>,
    pub(crate) scopes: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [approvals] table")]
pub(crate) struct ApprovalsTable {
    pub(crate) timeout: Option<Spanned<toml::Value>>,
    pub(crate) notify: Option<Vec<Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [undo] table")]
pub(crate) struct UndoTable {
    pub(crate) enabled: Option<bool>,
    pub(crate) store_size: Option<Spanned<toml::Value>>,
    pub(crate) file_size: Option<Spanned<toml::Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [credentials.forge]")]
pub(crate) struct CredentialTable {
    pub(crate) file: Text,
    #[serde(default)]
    pub(crate) hosts: Vec<Text>,
    pub(crate) header: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of limits")]
pub(crate) struct LimitsTable {
    pub(crate) timeout: Option<Spanned<toml::Value>>,
    pub(crate) memory: Option<Spanned<toml::Value>>,
    pub(crate) processes: Option<Spanned<toml::Value>>,
    pub(crate) file_size: Option<Spanned<toml::Value>>,
    pub(crate) idle: Option<Spanned<toml::Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[rules]] table")]
pub(crate) struct RuleTable {
    pub(crate) id: Text,
    pub(crate) decision: Text,
    #[serde(default)]
    pub(crate) commands: Vec<Text>,
    #[serde(default)]
    pub(crate) except: Vec<Text>,
    #[serde(default)]
    pub(crate) reads: Vec<Text>,
    #[serde(default)]
    pub(crate) writes: Vec<Text>,
    #[serde(default)]
    pub(crate) removes: Vec<Text>,
    #[serde(default)]
    pub(crate) sweeps: Vec<Text>,
    #[serde(default)]
    pub(crate) except_paths: Vec<Text>,
    pub(crate) when: Option<ConditionTable>,
    pub(crate) unless: Option<ConditionTable>,
    pub(crate) gate: Option<bool>,
    pub(crate) agents: Option<Spanned<Vec<Text>>>,
    pub(crate) reason: Option<String>,
    pub(crate) hint: Option<String>,
    #[serde(default)]
    pub(crate) examples: ExamplesTable,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of conditions")]
pub(crate) struct ConditionTable {
    pub(crate) virtualenv: Option<Spanned<bool>>,
    pub(crate) project_program: Option<Spanned<bool>>,
    pub(crate) env: Vec<Text>,
    pub(crate) inside_workdir: Words,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `match` and `no_match`")]
pub(crate) struct ExamplesTable {
    pub(crate) r#match: Vec<Text>,
    pub(crate) no_match: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[exceptions]] table")]
pub(crate) struct ExceptionTable {
    pub(crate) rule: Text,
    #[serde(default)]
    pub(crate) commands: Vec<Text>,
    pub(crate) argv: Option<Spanned<Vec<String>>>,
    pub(crate) agents: Option<Spanned<Vec<Text>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [secrets] table")]
pub(crate) struct SecretsTable {
    pub(crate) hide: Vec<Text>,
    pub(crate) except: Vec<Text>,
    pub(crate) always: Vec<Text>,
    pub(crate) unless_committed: Vec<Text>,
    pub(crate) harmless: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[programs]] table")]
pub(crate) struct ProgramTable {
    pub(crate) names: Text,
    pub(crate) aliases: Words,
    pub(crate) subcommands: Words,
    pub(crate) values: Words,
    pub(crate) pairs: Words,
    pub(crate) attached: Words,
    pub(crate) chdir: Words,
    pub(crate) clusters: Option<bool>,
    #[serde(default)]
    pub(crate) dashed: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[wrappers]] table")]
pub(crate) struct WrapperTable {
    pub(crate) commands: Vec<Text>,
    #[serde(default)]
    pub(crate) except: Vec<Text>,
    pub(crate) runs: Text,
    #[serde(default)]
    pub(crate) skip: u8,
    #[serde(default)]
    pub(crate) after_dashes: bool,
    #[serde(default)]
    pub(crate) elsewhere: bool,
    pub(crate) program_options: Words,
    pub(crate) script_options: Words,
    pub(crate) scripts: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[files]] table")]
pub(crate) struct FilesTable {
    pub(crate) commands: Vec<Text>,
    #[serde(default)]
    pub(crate) except: Vec<Text>,
    pub(crate) reads: Words,
    pub(crate) writes: Words,
    pub(crate) removes: Words,
    pub(crate) sweeps: Words,
}
