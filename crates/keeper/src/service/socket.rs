//! Tokio's sockets behind the interface that the state machine uses, in which only one call waits.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use sealkv_verifier::Socket;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, Sleep};

/// The most that may wait for a host to read it: a few of the longest messages.
const OUTBOX_LEN: usize = 4 << 20;

/// All the keeper's sockets.
pub(super) struct Sockets {
    open: Vec<Weak<Mutex<Stream>>>,
    /// One timer serves all waits. Postponing it is free, while registering a new one can cost a
    /// system call to wake the runtime's driver.
    timer: Pin<Box<Sleep>>,
    /// It has no thread: the keeper's own drives it while it waits.
    runtime: Runtime,
}

pub(super) struct TokioSocket(Arc<Mutex<Stream>>);

struct Stream {
    state: State,
    outbox: Vec<u8>,
    /// Whether it has been read since it last ended a wait. One that nobody reads ends no more.
    is_watched: bool,
}

enum State {
    Connecting(Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>),
    Open(TcpStream),
    Failed(io::Error),
}

impl Sockets {
    pub fn new() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let entered = runtime.enter();
        let timer = Box::pin(tokio::time::sleep(Duration::ZERO));
        drop(entered);
        Ok(Self { open: Vec::new(), timer, runtime })
    }

    /// Begins to try each address of `HOST:PORT` in turn.
    pub fn connect(&mut self, address: &str) -> TokioSocket {
        let address = address.to_owned();
        let state = State::Connecting(Box::pin(async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true).map(|()| stream)
        }));
        let stream = Arc::new(Mutex::new(Stream { state, outbox: Vec::new(), is_watched: true }));
        self.open.retain(|socket| socket.strong_count() > 0);
        self.open.push(Arc::downgrade(&stream));
        TokioSocket(stream)
    }

    /// Moves all sockets along, until one has something to read or `most` has passed.
    pub fn wait(&mut self, most: Duration) {
        let Self { open, timer, runtime } = self;
        timer.as_mut().reset(Instant::now() + most);
        runtime.block_on(poll_fn(|cx| {
            let streams = open.iter().filter_map(Weak::upgrade);
            let with_news = streams.filter(|stream| lock(stream).has_news(cx)).count();
            if with_news > 0 { Poll::Ready(()) } else { timer.as_mut().poll(cx) }
        }))
    }
}

impl Stream {
    fn has_news(&mut self, cx: &mut Context<'_>) -> bool {
        if let State::Connecting(attempt) = &mut self.state
            && let Poll::Ready(outcome) = attempt.as_mut().poll(cx)
        {
            self.state = outcome.map_or_else(State::Failed, State::Open);
        }
        self.send(cx);
        let has_news = self.is_watched
            && match &self.state {
                State::Connecting(_) => false,
                State::Open(stream) => stream.poll_read_ready(cx).is_ready(),
                State::Failed(_) => true,
            };
        self.is_watched &= !has_news;
        has_news
    }

    /// Writes what the socket takes. A failure is left for the next read to report.
    fn send(&mut self, cx: &mut Context<'_>) {
        let Self { state: State::Open(stream), outbox, .. } = self else { return };
        let mut write_all = || {
            while !outbox.is_empty() {
                let len = ready!(Pin::new(&mut *stream).poll_write(cx, outbox))?;
                outbox.drain(..len);
            }
            Poll::Ready(Ok(()))
        };
        if let Poll::Ready(Err(error)) = write_all() {
            self.state = State::Failed(error);
        }
    }
}

impl Socket for TokioSocket {
    fn set_patience(&mut self, _: Duration) -> io::Result<()> {
        Ok(())
    }
}

impl Read for TokioSocket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (mut stream, mut buffer) = (lock(&self.0), ReadBuf::new(into));
        stream.is_watched = true;
        let outcome = match &mut stream.state {
            State::Connecting(_) => Poll::Pending,
            State::Open(stream) => {
                Pin::new(stream).poll_read(&mut Context::from_waker(Waker::noop()), &mut buffer)
            }
            // The caller would take a timeout for a read that should be tried again.
            State::Failed(error) => Poll::Ready(Err(io::Error::other(error.to_string()))),
        };
        match outcome {
            Poll::Ready(outcome) => outcome.map(|()| buffer.filled().len()),
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl Write for TokioSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut stream = lock(&self.0);
        if stream.outbox.len() > OUTBOX_LEN {
            return Err(io::Error::other("it does not read what it is sent"));
        }
        parts.iter().for_each(|part| stream.outbox.extend_from_slice(part));
        stream.send(&mut Context::from_waker(Waker::noop()));
        Ok(parts.iter().map(|part| part.len()).sum())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn lock(stream: &Mutex<Stream>) -> MutexGuard<'_, Stream> {
    stream.lock().unwrap_or_else(PoisonError::into_inner)
}
