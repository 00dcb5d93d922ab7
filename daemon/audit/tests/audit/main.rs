//! The log, through its public interface and its files.

mod retention;
mod support;

mod chain;
mod journal;
mod pages;
mod recovery;
mod redaction;
