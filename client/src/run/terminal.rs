//! Our own terminal, while the command has one in the jail.

use palisade_protocol::Size;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::print;

/// While this lives, every key goes to the command, Ctrl-C too.
pub struct Raw(Termios);

impl Raw {
    /// `None` if standard input is no terminal.
    pub fn enter() -> Option<Self> {
        let usual = tcgetattr(stdin()).ok()?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw).ok()?;
        print::set_raw(true);
        Some(Self(usual))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        print::set_raw(false);
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

pub fn size() -> Size {
    let known =
        [stdin(), stdout(), stderr()].into_iter().find_map(|fd| tcgetwinsize(fd).ok().filter(|size| size.ws_row > 0));
    known.map_or(Size { rows: 24, columns: 80 }, |size| Size { rows: size.ws_row, columns: size.ws_col })
}
