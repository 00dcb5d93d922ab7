//! What we say on standard error while a command runs.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::thread::{self, JoinHandle};

use crate::print;

pub struct Words<'a> {
    /// Through the command's own pipe, our words come after what it has written, never in its midst.
    pipe: Option<BorrowedFd<'a>>,
    last: Option<JoinHandle<()>>,
}

impl<'a> Words<'a> {
    pub fn new(pipe: Option<BorrowedFd<'a>>) -> Self {
        Self { pipe, last: None }
    }

    /// From a thread, so that a reader that stalls does not hold up Ctrl-C. Each waits for the one before.
    pub fn say(&mut self, text: String) {
        let (before, pipe) = (self.last.take(), self.pipe.and_then(|pipe| pipe.try_clone_to_owned().ok()));
        let write = move || {
            before.map(JoinHandle::join);
            match pipe {
                Some(pipe) => print::aside_to(File::from(pipe), text),
                None => print::aside(text),
            }
        };
        self.last = thread::Builder::new().spawn(write).ok();
    }

    pub fn finish(self) {
        self.last.map(JoinHandle::join);
    }
}
