//! A segment that is being written: by this host's enclave, or as a copy of the primary's.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use super::DataDir;

/// Blocks are preallocated this far ahead, so that writes in flight succeed even if another program
/// fills the disk. The file is as long as they are, so that most syncs need not write its length.
pub const RESERVE: u64 = 1 << 20;

pub struct Segment {
    file: fs::File,
    /// Where the next bytes go.
    pub len: u64,
    /// How long the file was when it was opened. None of that is ever cut off.
    found: u64,
    reserved: u64,
    /// Whether the folder's entry for it is durable.
    is_listed: bool,
}

impl Segment {
    /// Has the next bytes go to `offset`.
    pub fn at(file: fs::File, offset: u64) -> io::Result<Self> {
        let found = file.metadata()?.len();
        Ok(Self { file, len: offset, found, reserved: 0, is_listed: false })
    }

    pub fn append(&mut self, bytes: &[u8], files: &DataDir) -> io::Result<()> {
        self.file.write_all_at(bytes, self.len)?;
        self.len += bytes.len() as u64;
        files.writes.bytes.add(bytes.len() as u64);
        if self.len + RESERVE / 2 > self.reserved {
            // SAFETY: the descriptor is open. A failure only loses the preallocation.
            unsafe { libc::fallocate(self.file.as_raw_fd(), 0, self.len as i64, RESERVE as i64) };
            self.reserved = self.len + RESERVE;
        }
        Ok(())
    }

    /// A failure is fatal: the kernel may have dropped the dirty pages, and reports that only once.
    pub fn sync(&mut self, files: &DataDir) -> io::Result<()> {
        let began = Instant::now();
        self.file.sync_data().map_err(sync_failed)?;
        files.writes.syncs.add(1);
        files.writes.sync_micros.add(began.elapsed().as_micros() as u64);
        if !std::mem::replace(&mut self.is_listed, true) {
            files.folder.sync().map_err(sync_failed)?;
        }
        Ok(())
    }

    /// Syncs it, and frees its padding.
    pub fn close(&mut self, files: &DataDir) -> io::Result<()> {
        self.sync(files)?;
        let _stays_padded = self.file.set_len(self.len.max(self.found));
        Ok(())
    }
}

pub fn sync_failed(cause: io::Error) -> io::Error {
    io::Error::other(format!("fsync failed: {cause}"))
}
