//! The two halves of a terminal's master side.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use nix::fcntl::{F_SETFL, OFlag, fcntl};
use pty_process::{OwnedReadPty, OwnedWritePty, Pty};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub fn split(master: OwnedFd) -> io::Result<(Screen, OwnedWritePty)> {
    fcntl(&master, F_SETFL(OFlag::O_NONBLOCK))?;
    // SAFETY: the supervisor opened this descriptor as the master side of a terminal.
    let (screen, keyboard) = unsafe { Pty::from_fd(master) }.map_err(io::Error::other)?.into_split();
    Ok((Screen(screen), keyboard))
}

/// A terminal's output, which ends as a pipe does.
pub struct Screen(OwnedReadPty);

impl AsyncRead for Screen {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // Linux reports that the other side has closed as an error.
        let is_end = |error: &io::Error| error.raw_os_error() == Some(libc::EIO);
        Pin::new(&mut self.0).poll_read(cx, buf).map(|read| read.or_else(|error| if is_end(&error) { Ok(()) } else { Err(error) }))
    }
}

/// A terminal's input, which announces each write before it is made.
pub struct Keyboard {
    input: OwnedWritePty,
    before_typing: Box<dyn Fn() + Send + Sync>,
}

impl Keyboard {
    pub fn new(input: OwnedWritePty, before_typing: impl Fn() + Send + Sync + 'static) -> Self {
        Self { input, before_typing: Box::new(before_typing) }
    }
}

impl AsyncWrite for Keyboard {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        (self.before_typing)();
        Pin::new(&mut self.input).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
