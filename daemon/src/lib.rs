//! Palisade's socket server, sessions and jail.
