//! An accepted socket, with or without TLS.

use std::{
    io::{self, IoSlice},
    os::fd::{AsFd, OwnedFd},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::descriptor::Descriptor;
use crate::connection::Socket;

pub struct Stream {
    io: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    _descriptor: Descriptor,
}

impl Stream {
    pub fn new(tcp: TcpStream, descriptor: Descriptor) -> Self {
        Self { io: Either::Left(tcp), _descriptor: descriptor }
    }

    pub fn with_tls(tls: TlsStream<TcpStream>, descriptor: Descriptor) -> Self {
        Self { io: Either::Right(Box::new(tls)), _descriptor: descriptor }
    }

    /// Whether the peer has closed its side, with nothing left to read. If not, the task is woken when it does.
    pub fn has_ended(&mut self, cx: &mut Context<'_>) -> bool {
        match &mut self.io {
            Either::Left(tcp) => {
                matches!(tcp.poll_peek(cx, &mut ReadBuf::new(&mut [0])), Poll::Ready(Ok(0) | Err(_)))
            }
            Either::Right(tls) => {
                matches!(Pin::new(&mut **tls).poll_fill_buf(cx), Poll::Ready(Ok([]) | Err(_)))
            }
        }
    }
}

impl Socket for Stream {
    fn duplicate(&self) -> Option<OwnedFd> {
        let Either::Left(tcp) = &self.io else { return None };
        tcp.as_fd().try_clone_to_owned().ok()
    }

    fn discard_on_close(&self) {
        let tcp = match &self.io {
            Either::Left(tcp) => tcp,
            Either::Right(tls) => tls.get_ref().0,
        };
        let _ = socket2::SockRef::from(tcp).set_linger(Some(Duration::ZERO));
    }

    /// Without `close_notify`, a TLS client cannot tell the end of a response from a cut.
    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Either::Right(tls) = &mut self.io else { return Poll::Ready(()) };
        Pin::new(tls).poll_shutdown(cx).map(drop)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
