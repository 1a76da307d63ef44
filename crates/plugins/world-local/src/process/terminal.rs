//! The two halves of a terminal's master side.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use nix::fcntl::{F_SETFL, OFlag, fcntl};
use pty_process::{OwnedReadPty, OwnedWritePty, Pty};
use tokio::io::{AsyncRead, ReadBuf};

pub fn split(master: OwnedFd) -> io::Result<(Screen, OwnedWritePty)> {
    fcntl(&master, F_SETFL(OFlag::O_NONBLOCK))?;
    // SAFETY: the supervisor opened this descriptor as the master side of a terminal.
    let (screen, keyboard) = unsafe { Pty::from_fd(master) }
        .map_err(io::Error::other)?
        .into_split();
    Ok((Screen(screen), keyboard))
}

/// A terminal's output, which ends as a pipe does.
pub struct Screen(OwnedReadPty);

impl AsyncRead for Screen {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Linux reports that the other side has closed as an error.
        let is_end = |error: &io::Error| error.raw_os_error() == Some(libc::EIO);
        Pin::new(&mut self.0)
            .poll_read(cx, buf)
            .map(|read| read.or_else(|error| if is_end(&error) { Ok(()) } else { Err(error) }))
    }
}
