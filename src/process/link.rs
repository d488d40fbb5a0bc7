//! Carries messages and sockets between two of our processes.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::cmsg_space;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

pub struct Link(pub(super) UnixStream);

impl Link {
    pub fn send(&mut self, message: &[u8], sockets: &[OwnedFd]) -> io::Result<()> {
        self.0.write_all(&[message.len(), sockets.len()].map(usize::to_ne_bytes).concat())?;
        self.0.write_all(message)?;
        // One at a time, since the kernel limits how many a message can carry.
        for socket in sockets {
            let rights = [ControlMessage::ScmRights(&[socket.as_raw_fd()])];
            let byte = [IoSlice::new(&[0])];
            sendmsg::<()>(self.0.as_raw_fd(), &byte, &rights, MsgFlags::empty(), None)?;
        }
        Ok(())
    }

    /// The error is `WouldBlock` if the other side is silent for longer than `patience`.
    pub fn receive(&mut self, patience: Option<Duration>) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        // macOS refuses this once the other side has gone, and then no read can block.
        let _ = self.0.set_read_timeout(patience);
        let (length, count) = (self.receive_number()?, self.receive_number()?);
        let mut message = vec![0; length];
        self.0.read_exact(&mut message)?;
        let sockets = (0..count).map(|_| self.receive_socket()).collect::<io::Result<_>>()?;
        Ok((message, sockets))
    }

    fn receive_number(&mut self) -> io::Result<usize> {
        let mut bytes = [0; size_of::<usize>()];
        self.0.read_exact(&mut bytes)?;
        Ok(usize::from_ne_bytes(bytes))
    }

    fn receive_socket(&mut self) -> io::Result<OwnedFd> {
        let (mut byte, mut space) = ([0], cmsg_space!(RawFd));
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let received =
            recvmsg::<()>(self.0.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::empty())?;
        let Some(ControlMessageOwned::ScmRights(numbers)) = received.cmsgs()?.next() else {
            return Err(ErrorKind::UnexpectedEof.into());
        };
        let number = *numbers.first().ok_or(ErrorKind::UnexpectedEof)?;
        // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
        let socket = unsafe { OwnedFd::from_raw_fd(number) };
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        Ok(socket)
    }
}
