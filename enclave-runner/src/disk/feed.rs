//! The primary's side of copying: a thread for each replica, which sends the segments as they grow.
//!
//! Bytes go out once they are written, so a replica syncs them while this host does.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use sealkv_boundary::disk::{File, Pass};

use super::DataDir;
use super::wire::{Frame, Greeting, PIECE_LEN, is_later};
use crate::lock;

/// The longest silence, by which a replica can tell that the primary's host is there.
const PULSE: Duration = Duration::from_millis(250);
/// A replica that takes no byte for this long is dropped. It asks again when it can.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Feeds {
    tip: Mutex<Tip>,
    moved: Condvar,
    /// Each pass, with the last connection that showed it.
    replicas: Mutex<BTreeMap<Pass, Option<TcpStream>>>,
}

/// How far the journal has been written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Tip {
    /// The segment that grows, and its length without padding.
    open: Option<(File, u64)>,
    mark: Option<Vec<u8>>,
}

impl Feeds {
    /// Notes that the segment which grows is now this long. Only the next mark sends that out at once.
    pub fn note_written(&self, file: File, len: u64) {
        lock(&self.tip).open = Some((file, len));
    }

    pub fn note_mark(&self, mark: &[u8]) {
        lock(&self.tip).mark = Some(mark.into());
        self.moved.notify_all();
    }

    /// Has it feed these and no others.
    pub fn admit(&self, passes: &[Pass], mark: &[u8]) {
        lock(&self.tip).mark.get_or_insert(mark.into());
        let mut replicas = lock(&self.replicas);
        replicas.extract_if(.., |pass, _| !passes.contains(pass)).for_each(|(_, old)| hang_up(old));
        passes.iter().for_each(|&pass| _ = replicas.entry(pass).or_default());
    }

    fn wait_past(&self, seen: &Tip) -> Tip {
        let waited = self.moved.wait_timeout_while(lock(&self.tip), PULSE, |tip| tip == seen);
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }
}

impl DataDir {
    /// Feeds the host that has sent `greeting`, in place of any other with its pass. A stranger is
    /// dropped.
    pub fn feed(self: &Arc<Self>, stream: TcpStream, greeting: Greeting) -> io::Result<()> {
        let mut replicas = lock(&self.feeds.replicas);
        let slot = replicas.get_mut(&greeting.pass).ok_or(ErrorKind::PermissionDenied)?;
        stream.set_nonblocking(false)?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        hang_up(slot.replace(stream.try_clone()?));
        let (file, offset, sent) = (greeting.file, greeting.offset, BTreeSet::new());
        let mut feed = Feed {
            files: Arc::clone(self),
            stream,
            file,
            offset,
            handle: None,
            sent,
            out: Vec::new(),
        };
        let work = move || {
            let _replica_asks_again = feed.run(greeting.file);
            hang_up(Some(feed.stream));
        };
        thread::Builder::new().name("feed".into()).spawn(work).map(drop)
    }
}

struct Feed {
    files: Arc<DataDir>,
    stream: TcpStream,
    /// Where the replica's copy ends.
    file: File,
    offset: u64,
    handle: Option<fs::File>,
    /// The segments before that.
    sent: BTreeSet<File>,
    out: Vec<u8>,
}

impl Feed {
    fn run(&mut self, first: File) -> io::Result<()> {
        let mut tip = lock(&self.files.feeds.tip).clone();
        let mut listed_under = None;
        loop {
            let open = tip.open.map(|(file, _)| file);
            if listed_under.replace(open) != Some(open) && open != Some(self.file) {
                let closed =
                    self.files.folder.list()?.into_iter().filter(|&it| is_later(it, first));
                let mut closed = Vec::from_iter(closed);
                closed.sort();
                // One that is newer than the tip may be among them, and has yet to be written.
                if lock(&self.files.feeds.tip).open.map(|(file, _)| file) != open {
                    tip = lock(&self.files.feeds.tip).clone();
                    continue;
                }
                for file in closed.into_iter().filter(|&it| Some(it) != open).chain(open) {
                    self.move_to(file)?;
                }
            }
            let len = tip.open.filter(|(file, _)| *file == self.file).map(|(_, len)| len);
            self.send_up_to(len.unwrap_or(u64::MAX))?;
            Frame::Mark(tip.mark.as_deref().unwrap_or_default()).encode(&mut self.out);
            self.flush()?;
            tip = self.files.feeds.wait_past(&tip);
        }
    }

    /// Sends the rest of the last segment, and begins this one unless it was sent before.
    fn move_to(&mut self, file: File) -> io::Result<()> {
        if file != self.file && !self.sent.contains(&file) {
            self.send_up_to(u64::MAX)?;
            self.sent.insert(self.file);
            (self.file, self.offset, self.handle) = (file, 0, None);
            Frame::Segment(file).encode(&mut self.out);
        }
        Ok(())
    }

    /// A segment that has been removed counts as empty. The replica's enclave knows if it needs it.
    fn send_up_to(&mut self, end: u64) -> io::Result<()> {
        let mut piece = Vec::new();
        while self.offset < end {
            let handle = match self.handle.take() {
                Some(handle) => handle,
                None => match fs::File::open(self.files.folder.path_of(self.file)) {
                    Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                    opened => opened?,
                },
            };
            piece.resize((end - self.offset).min(PIECE_LEN as u64) as usize, 0);
            let len = self.handle.insert(handle).read_at(&mut piece, self.offset)?;
            if len == 0 {
                break;
            }
            Frame::Bytes(&piece[..len]).encode(&mut self.out);
            self.offset += len as u64;
            if self.out.len() >= PIECE_LEN {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.out).map(|()| self.out.clear())
    }
}

fn hang_up(stream: Option<TcpStream>) {
    let _may_be_gone = stream.map(|stream| stream.shutdown(Shutdown::Both));
}
