//! Palisade's shell parser, rules and policy files.
