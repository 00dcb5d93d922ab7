//! Times the check.
//!
//! `cargo bench -p palisade-policy -- [FILE...]`, where each line of a file is `{"command": ...}`.

use std::error::Error;
use std::fmt::Write;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use palisade_policy::{Agent, MAX_SCRIPT_BYTES, Place, Policy, Source};

const ROUNDS: usize = 5;

/// Scripts that repeat a piece between a start and an end.
const SHAPES: [(&str, &str, &str, &str); 9] = [
    ("commands", "", "git status && grep -n x src/a.rs | wc -l\n", ""),
    ("arguments", "cat", " a/b", ""),
    ("here-documents", "", "cat <<E\n$(date)\nE\n", ""),
    ("substitutions", "echo", " \"$(a `b` $((1 + (2))))\"", ""),
    ("subshell pairs", "", "((((a) ) ) )\n", ""),
    ("brace expansion", "echo", " {a,b}{c,d}{e,f}{g,h}", ""),
    ("eval of eval", "", "eval ", "ls"),
    ("wrappers", "", "env ", "ls"),
    ("open $((", "echo ", "$((", ""),
];

fn place() -> Place<'static> {
    let app = Path::new("/srv/app");
    Place { cwd: app, workdir: app, home: Path::new("/home/user") }
}

fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    black_box(work());
    start.elapsed()
}

fn median<T>(mut work: impl FnMut() -> T) -> Duration {
    let mut times = [(); ROUNDS].map(|()| time(&mut work));
    times.sort_unstable();
    times[ROUNDS / 2]
}

fn commands() -> Result<Vec<String>, Box<dyn Error>> {
    let mut files: Vec<String> = std::env::args().skip(1).filter(|a| !a.starts_with("--")).collect();
    if files.is_empty() {
        files.push(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/verdicts.jsonl").into());
    }
    let mut commands = Vec::new();
    for file in files {
        let text = std::fs::read_to_string(&file).map_err(|error| format!("{file}: {error}"))?;
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let row: serde_json::Value = serde_json::from_str(line)?;
            commands.push(row["command"].as_str().ok_or("a line has no \"command\"")?.to_owned());
        }
    }
    if commands.is_empty() { Err("no commands to check".into()) } else { Ok(commands) }
}

fn report(label: &str, agent: &Agent, commands: &[String]) -> Duration {
    let mut times = vec![Vec::new(); commands.len()];
    // Each round goes through all commands, so that none is timed with its own branches still warm.
    for _ in 0..ROUNDS {
        for (command, times) in commands.iter().zip(&mut times) {
            times.push(time(|| agent.check_script(command.as_bytes(), &place())));
        }
    }
    times.iter_mut().for_each(|times| times.sort_unstable());
    let mut times: Vec<Duration> = times.iter().map(|times| times[ROUNDS / 2]).collect();
    times.sort_unstable();
    let (median, p99) = (times[times.len() / 2], times[times.len() * 99 / 100]);
    println!("check, {label}: median {median:.2?}, p99 {p99:.2?} over {} commands", times.len());
    median
}

fn thousand_rules() -> Result<Source, std::fmt::Error> {
    let mut text = String::new();
    for n in 0..1000 {
        let command = [format!("tool{n} deploy"), format!("git task{n}"), format!("team{n}-*")];
        writeln!(text, "[[rules]]\nid = 'r{n}'\ndecision = 'deny'\ncommands = ['{}']", command[n % 3])?;
    }
    Ok(Source { name: "bench".into(), text })
}

fn growth(agent: &Agent) {
    let sizes = [MAX_SCRIPT_BYTES >> 6, MAX_SCRIPT_BYTES >> 4, MAX_SCRIPT_BYTES >> 2, MAX_SCRIPT_BYTES];
    println!("\n{:16}{}", "", sizes.map(|size| format!("{:>8} KiB", size >> 10)).concat());
    for (label, start, piece, end) in SHAPES {
        print!("{label:16}");
        let mut outcome = String::new();
        for size in sizes {
            let count = (size - start.len() - end.len()) / piece.len();
            let script = [start, &piece.repeat(count), end].concat();
            let took = time(|| {
                let verdict = agent.check_script(script.as_bytes(), &place());
                outcome = verdict.findings.first().map_or("allow", |f| &f.rule).into();
            });
            print!("{took:>12.1?}");
        }
        println!("  {outcome}");
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let first = time(|| Policy::new(&[]));
    println!("compile the defaults: {first:.2?} at first, then {:.2?}", median(|| Policy::new(&[])));
    let (commands, agent) = (commands()?, Policy::new(&[])?.agent("default")?);
    let few = report("defaults", &agent, &commands);
    let many = report("1,000 more rules", &Policy::new(&[thousand_rules()?])?.agent("default")?, &commands);
    println!("1,000 more rules make the median check {:.2} times as long", many.div_duration_f64(few));

    let names = ["main.rs", "index.test.ts", "README.md", "config.py", ".gitignore", "schema.json"];
    let names = || names.iter().cycle().take(1_000_000).map(|name| black_box(name.as_bytes()));
    let took = median(|| names().filter(|name| agent.secrets().may_match(name)).count());
    println!("filter 1,000,000 file names for secrets: {took:.2?}");
    growth(&agent);
    Ok(())
}
