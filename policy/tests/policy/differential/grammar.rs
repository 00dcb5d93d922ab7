//! Makes scripts from `data/grammar.txt`.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// A verdict has room for a finding about each.
pub const STUBS: usize = 14;
/// The one stub that a script may run without showing it as a command.
pub const HIDDEN: &str = "hidden";

/// The productions of one kind.
pub fn section(kind: char) -> Vec<&'static str> {
    let (_, rest) = include_str!("../../data/grammar.txt").split_once(&format!("\n[{kind}]\n")).unwrap();
    rest.lines().take_while(|line| !line.is_empty()).collect()
}

pub struct Maker {
    random: TestRng,
    numbers: usize,
    /// How many of `s0`, `s1` and so on are in use.
    pub stubs: usize,
    pub decoys: Vec<String>,
    /// The next command is one that runs [`HIDDEN`].
    pub hides: bool,
}

impl Maker {
    pub fn new(seed: u64) -> Self {
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        Self { random, numbers: 0, stubs: 0, decoys: Vec::new(), hides: false }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.random.random_range(0..bound)
    }

    pub fn fill(&mut self, production: &str, depth: usize) -> String {
        self.numbers += 1;
        let (number, mut last_stub) = (self.numbers, String::new());
        let production = production.replace('⏎', "\n");
        let mut pieces = production.split('‹');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let (slot, rest) = piece.split_once('›').unwrap();
            text += &match slot {
                "N" => number.to_string(),
                "H" => HIDDEN.into(),
                "=" => last_stub.clone(),
                "S" | "D" => {
                    last_stub = format!("s{}", self.stubs);
                    self.stubs += 1;
                    self.decoys.extend((slot == "D").then(|| last_stub.clone()));
                    last_stub.clone()
                }
                "B" => escape(&self.any('C', depth), "\\`$"),
                "Q" => {
                    let command = self.any('C', depth);
                    self.quote(&command)
                }
                kind => self.any(kind.parse().unwrap(), depth),
            };
            text += rest;
        }
        text
    }

    fn any(&mut self, kind: char, depth: usize) -> String {
        let productions = match (kind, depth) {
            ('C', 0) if std::mem::take(&mut self.hides) => section('H'),
            ('W', 0) => vec!["$(‹S›)"],
            (_, 0) => vec!["‹S›"],
            _ => section(kind),
        };
        let production = productions[self.below(productions.len())];
        self.fill(production, depth.saturating_sub(1))
    }

    fn quote(&mut self, text: &str) -> String {
        match self.below(4) {
            0 => format!("\"{}\"", escape(text, "\\`$\"")),
            1 => format!("$'{}'", escape(text, "\\'").replace('\n', "\\n").replace('s', "\\x73").replace(' ', "\\040")),
            _ => format!("'{}'", text.replace('\'', r"'\''")),
        }
    }

    /// Continues the line at a few places, whatever stands there.
    pub fn break_lines(&mut self, script: &mut String) {
        for _ in 0..=self.below(3) {
            let at = self.below(script.len());
            if !script[..at].ends_with('\\') {
                script.insert_str(at, "\\\n");
            }
        }
    }
}

fn escape(text: &str, special: &str) -> String {
    text.chars().flat_map(|letter| special.contains(letter).then_some('\\').into_iter().chain([letter])).collect()
}
