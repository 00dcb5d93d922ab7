//! Every key of a policy file, described as a JSON Schema for editors. Tests hold it to the parser.

use serde_json::{Map, Value, json};

use self::Kind::*;
use crate::rules::Runs;
use crate::{Decision, Profile};

enum Kind {
    Version,
    Flag,
    True,
    Text,
    Texts,
    Ports,
    Time,
    Size,
    /// The least, and the most.
    Number(u64, Option<u64>),
    Profiles,
    Decisions,
    RunKinds,
    /// A JSON Schema, or its properties.
    Schema,
    Required(&'static Kind),
    Table(Keys),
    Tables(Keys),
    /// A table whose keys are the operator's own names.
    Named(&'static Kind),
}

type Keys = &'static [(&'static str, Kind, &'static str)];

pub fn json_schema() -> Value {
    let mut schema = Table(FILE).schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Palisade policy".into();
    schema
}

impl Kind {
    fn schema(&self) -> Value {
        let choice = |names: &[&str]| json!({ "type": "string", "enum": names });
        match self {
            Version => json!({ "type": "integer", "enum": [1] }),
            Flag => json!({ "type": "boolean" }),
            True => json!({ "type": "boolean", "enum": [true] }),
            Text => json!({ "type": "string" }),
            Texts => json!({ "type": "array", "items": Text.schema() }),
            Ports => json!({ "type": "array", "items": Number(1, Some(u16::MAX.into())).schema() }),
            Time | Size => json!({ "type": ["string", "integer"], "minimum": 1 }),
            Number(least, None) => json!({ "type": "integer", "minimum": least }),
            Number(least, Some(most)) => json!({ "type": "integer", "minimum": least, "maximum": most }),
            Profiles => choice(&Profile::ALL.map(Profile::as_str)),
            Decisions => choice(&Decision::ALL.map(Decision::as_str)),
            RunKinds => choice(&Runs::NAMES.map(|(name, _)| name)),
            Schema => json!({ "type": "object" }),
            Required(kind) => kind.schema(),
            Tables(keys) => json!({ "type": "array", "items": Table(keys).schema() }),
            Named(kind) => json!({ "type": "object", "additionalProperties": kind.schema() }),
            Table(keys) => {
                let (mut properties, mut required) = (Map::new(), Vec::new());
                for &(name, ref kind, description) in *keys {
                    properties.entry(name).or_insert(kind.schema())["description"] = description.into();
                    required.extend(matches!(kind, Required(_)).then_some(name));
                }
                json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
            }
        }
    }
}

const FILE: Keys = &[
    ("version", Version, "The format of the file: 1."),
    ("approvers", Texts, "Users who decide on approvals, by name or uid, besides the daemon's own."),
    ("approvals", Table(APPROVALS), "How requests for approval wait."),
    ("undo", Table(UNDO), "What is kept so that commands can be undone."),
    ("agents", Named(&Table(AGENT)), "Each agent's settings, by name. `default` always exists."),
    ("resolve", Named(&Text), "Fixed IP addresses, by host name."),
    ("credentials", Named(&Table(CREDENTIAL)), "Tokens for the relay, tools and servers, by name."),
    ("tools", Named(&Table(TOOL)), "The operator's own tools, and terms for the others, by name."),
    ("mcp_servers", Named(&Table(SERVER)), "The catalogue of MCP servers, by name."),
    ("rules", Tables(RULE), "Commands and paths to allow, ask about or deny."),
    ("exceptions", Tables(EXCEPTION), "The only way past a rule."),
    ("secrets", Table(SECRETS), "Which files are secrets."),
    ("programs", Tables(PROGRAM), "How a program reads its options."),
    ("files", Tables(FILES), "Which of a command's arguments are files."),
    ("wrappers", Tables(WRAPPER), "Commands that run another."),
];

const APPROVALS: Keys = &[
    ("timeout", Time, "How long a request waits before it is refused. Default: 15m."),
    ("notify", Texts, "A program and its arguments, which gets each request as JSON."),
];

const UNDO: Keys = &[
    ("enabled", Flag, "Whether changes are recorded. Default: true."),
    ("store_size", Size, "The most that is kept for one workdir. Default: 8GiB."),
    ("file_size", Size, "The largest file that is kept. Default: 64MiB."),
];

const AGENT: Keys = &[
    ("sandbox_profile", Profiles, "What the jail allows: `read-only`, `edit` (default), `network` or `full`."),
    ("unmatched", Decisions, "The decision on a program that no rule names. Default: `allow`."),
    ("shell", Flag, "Whether the agent may run commands at all. Default: true."),
    ("users", Texts, "Who may act as this agent, by name or uid. Default: anyone."),
    ("workdirs", Texts, "The directories in and below which it may work. Default: any."),
    ("read_paths", Texts, "More host paths that the jail can read. Each starts with `/` or `~/`."),
    ("write_paths", Texts, "More host paths that the jail can write."),
    ("env", Named(&Text), "Variables that every command gets."),
    ("pass_env", Texts, "More of the caller's variables that carry over."),
    ("network", Texts, "The hosts that it may reach: `example.com`, `*.example.org`, `git.example.net:8443`."),
    ("host_ports", Ports, "Ports of the host's localhost that the jail can reach."),
    ("publish_ports", Ports, "Ports of the jail that the host's localhost can reach."),
    ("credentials", Texts, "The names of the credentials that go with its requests."),
    ("ssh_agent", Flag, "Whether the jail can use the caller's ssh-agent. Default: false."),
    ("limits", Table(LIMITS), "What a session may use."),
    ("tool_policy", Profiles, "The most power that a tool may have. Default: `sandbox_profile`."),
    ("tools", Table(GRANTS), "Which tools it has besides the built-in ones."),
    ("mcp_servers", Texts, "The servers of the catalogue whose tools it has."),
];

const GRANTS: Keys = &[
    ("required", Texts, "Tools and servers without which `palisade mcp` does not start."),
    ("optional", Texts, "Tools that it has whenever they are there."),
    ("without", Texts, "Built-in tools, and tools of servers, that it does not have."),
];

const TOOL: Keys = &[
    ("description", Text, "What the model is told."),
    ("command", Texts, "A program and its arguments, with `{name}` where an input goes."),
    ("input", Schema, "A JSON Schema for each input, by name."),
    ("output", Schema, "The same for the JSON object that the program prints."),
    ("power", Profiles, "The profile of its jail. Default: `edit`, or a lower `tool_policy`."),
    ("approval", Flag, "Whether each call waits for a person. Default: false."),
    ("timeout", Time, "The longest that a call may take."),
    ("network", Texts, "The hosts that it may reach, besides its credentials'. Default: the agent's."),
    ("env", Named(&Text), "Variables that it gets."),
    ("read_paths", Texts, "More host paths that it can read."),
    ("credential_env", Named(&Text), "Variables that hold a token, each with the name of its credential."),
    ("url", Text, "For `web.search`: the endpoint, with `{query}` in it."),
];

const SERVER: Keys = &[
    ("command", Texts, "The program of a stdio server, and its arguments."),
    ("power", Profiles, "The profile of its jail. Default: `edit`, or a lower `tool_policy`."),
    ("approval", Texts, "Patterns for its tools that wait for a person, such as `delete_*`."),
    ("timeout", Time, "How long a call may go without an answer or progress. Default: 2m."),
    ("network", Texts, "The hosts that it may reach, besides its credentials'. Default: the agent's."),
    ("env", Named(&Text), "Variables that it gets."),
    ("read_paths", Texts, "More host paths that it can read."),
    ("credential_env", Named(&Text), "Variables that hold a token, each with the name of its credential."),
    ("url", Text, "Instead of `command`: a remote server's address."),
    ("credential", Text, "The credential that goes to `url`. Without one, each user logs in."),
    ("client_id", Text, "The OAuth client, for a server that does not register clients itself."),
    ("scopes", Texts, "The OAuth scopes to ask for. Default: those that the server names."),
];

const LIMITS: Keys = &[
    ("timeout", Time, "The longest that a command may run, in seconds or as `10m`."),
    ("memory", Size, "A session's memory, in bytes or as `4GiB`. At least 16MiB."),
    ("processes", Number(16, None), "A session's processes and threads. At least 16. Default: 4096."),
    ("file_size", Size, "The largest file that it may write. Default: 64GiB."),
    ("idle", Time, "How long a session lasts with no command. Default: 2h."),
];

const CREDENTIAL: Keys = &[
    ("file", Required(&Text), "The file that holds the token."),
    ("hosts", Texts, "The hosts that get it."),
    ("header", Text, "The header, with `{}` for the token. Default: `Authorization: Bearer {}`."),
];

const RULE: Keys = &[
    ("id", Required(&Text), "One word, which refusals cite and exceptions name."),
    ("decision", Required(&Decisions), "`allow`, `ask` or `deny`. The strictest rule that matches wins."),
    ("commands", Texts, "Command patterns that it matches, such as `git push {-f,--force}`."),
    ("except", Texts, "Command patterns that it leaves alone."),
    ("reads", Texts, "Patterns for paths that a command or a redirection reads."),
    ("writes", Texts, "Patterns for paths that it writes."),
    ("removes", Texts, "Patterns for trees that it deletes, as `rm -r` does."),
    ("sweeps", Texts, "Patterns for trees that it changes throughout, as `chmod -R` does."),
    ("except_paths", Texts, "Patterns for paths that the rule leaves alone."),
    ("when", Table(CONDITION), "The rule applies only if one of these conditions holds."),
    ("unless", Table(CONDITION), "The rule does not apply if one of these conditions holds."),
    ("gate", Flag, "If false, the rule applies at the check only."),
    ("agents", Texts, "The agents that it applies to. Default: all."),
    ("reason", Text, "Why, for the agent and the approver."),
    ("hint", Text, "What the agent can do instead."),
    ("examples", Table(EXAMPLES), "Scripts that are tried on the rule as the policy loads."),
];

const CONDITION: Keys = &[
    ("virtualenv", True, "A virtualenv is active."),
    (
        "project_program",
        True,
        "The project built or installed the program. At the check: it is a relative path with a slash.",
    ),
    ("env", Texts, "`NAME=pattern`: the variable's value matches, in any letter case."),
    ("inside_workdir", Text, "`--option NAME`: the option, or else the variable, is a path in the workdir."),
];

const EXAMPLES: Keys =
    &[("match", Texts, "Scripts that the rule must match."), ("no_match", Texts, "Scripts that it must not match.")];

const EXCEPTION: Keys = &[
    ("rule", Required(&Text), "The id of the rule to lift."),
    ("commands", Texts, "Command patterns to lift it for."),
    ("argv", Texts, "Instead of `commands`: one program and exactly its arguments, with no patterns."),
    ("agents", Texts, "The agents that it applies to. Default: all."),
];

const SECRETS: Keys = &[
    ("except", Texts, "Files that are never secrets."),
    ("hide", Texts, "Files that are always secrets, even in dependency trees. Relative to the workdir."),
    ("harmless", Texts, "Files taken out of `always` and `unless_committed`, as `*.pub` is."),
    ("always", Texts, "Files that are secrets, as `.env` and `.ssh` are."),
    ("unless_committed", Texts, "Files that are secrets unless committed and unchanged, as `*.key` is."),
];

const PROGRAM: Keys = &[
    ("names", Required(&Text), "The programs described, with blanks between them."),
    ("aliases", Text, "Patterns for other names of the first."),
    ("subcommands", Text, "The table is for these subcommands alone."),
    ("values", Text, "Options that take a value."),
    ("pairs", Text, "Options that take two."),
    ("attached", Text, "Options that may have a value, but only in the same word."),
    ("chdir", Text, "Options whose value is the directory to work in."),
    ("clusters", Flag, "If false, `-abc` is one option."),
    ("dashed", Flag, "If true, `gen-x` is `gen x`."),
];

const FILES: Keys = &[
    ("commands", Required(&Texts), "Patterns for the commands described."),
    ("except", Texts, "Command patterns to leave out."),
    ("reads", Text, "Selectors for the arguments that it reads, such as `all -t`."),
    ("writes", Text, "Selectors for those that it writes."),
    ("removes", Text, "Selectors for the trees that it deletes."),
    ("sweeps", Text, "Selectors for the trees that it changes throughout."),
];

const WRAPPER: Keys = &[
    ("commands", Required(&Texts), "Patterns for the commands described."),
    ("except", Texts, "Command patterns to leave out."),
    ("runs", Required(&RunKinds), "What it makes of its operands."),
    ("skip", Number(0, Some(255)), "How many operands come before what it runs."),
    ("after_dashes", Flag, "What it runs follows `--`."),
    ("elsewhere", Flag, "What it runs starts in another directory."),
    ("program_options", Text, "Options that name a program."),
    ("script_options", Text, "Options that hold a script."),
    ("scripts", Text, "Patterns for the paths that an interpreter runs as programs."),
];
