//! Serves sealkv's own usercalls, which [`sealkv_boundary::abi`] specifies.

use sealkv_boundary::abi;
use sealkv_boundary::disk::{self, Disk, ReadError, Request};
use sealkv_boundary::memory::{CHUNK_LEN, PageSet};

use super::{Enclave, stopped};
use crate::{StartError, lock, memory};

impl Enclave {
    pub(super) fn serve(&self, number: u64, [a, b, c]: [u64; 3]) -> Result<u64, StartError> {
        match number {
            abi::CHUNK => Ok(self.memory.supply().unwrap_or(0) as u64),
            abi::UNUSED => {
                self.memory.take_back(a as usize, b as PageSet);
                Ok(0)
            }
            abi::TICKER => Ok(self.ticker),
            abi::MAILBOX => {
                let start =
                    memory::anonymous(CHUNK_LEN).map_err(StartError::system("map memory"))?;
                lock(&self.mailboxes).push(start);
                Ok(start as u64)
            }
            _ => {
                let (start, len) = (a as usize, b as usize);
                if len > CHUNK_LEN || !lock(&self.mailboxes).contains(&start) {
                    return Ok(abi::FAILED);
                }
                // SAFETY: this is a mailbox, mapped for ever. Its thread is the one in this call,
                // so nothing else touches it until the call returns.
                let mailbox = unsafe {
                    std::slice::from_raw_parts_mut(memory::pointer(start).cast(), CHUNK_LEN)
                };
                self.serve_mailbox(number, mailbox, len, c)
            }
        }
    }

    fn serve_mailbox(
        &self,
        number: u64,
        mailbox: &mut [u8],
        len: usize,
        extra: u64,
    ) -> Result<u64, StartError> {
        let answer = match number {
            abi::EXCHANGE => {
                let Some(network) = self.networks.get(extra as usize) else {
                    return Ok(abi::FAILED);
                };
                self.note_started();
                let mut network = lock(network);
                let events = network.exchange(&mailbox[..len]).map_err(stopped)?;
                return Ok(reply(mailbox, events));
            }
            abi::READ => {
                let Some((file, offset, len)) = disk::decode_read(&mailbox[..len]) else {
                    return Ok(abi::FAILED);
                };
                return Ok(match self.files.read(file, offset, &mut mailbox[..len]) {
                    Ok(len) => len as u64,
                    Err(ReadError::Missing) => abi::MISSING,
                    Err(ReadError::Failed) => abi::FAILED,
                });
            }
            abi::SUBMIT => {
                let request = Request::decode(extra, &mailbox[..len]);
                return Ok(request.map(|it| self.files.submit(it)).map_or(abi::FAILED, |()| 0));
            }
            abi::LAUNCH if extra != abi::VERSION => {
                return Err(StartError::Enclave(format!(
                    "the image has interface version {extra} and this program has {}: use an image \
                     and a program from the same release",
                    abi::VERSION
                )));
            }
            abi::LAUNCH => self.launch.encode(),
            abi::TARGET_INFO => self.platform.target_info()?,
            abi::QUOTE => self.platform.quote(&mailbox[..len])?,
            _ => return Ok(abi::FAILED),
        };
        Ok(reply(mailbox, &answer))
    }
}

fn reply(mailbox: &mut [u8], answer: &[u8]) -> u64 {
    let Some(space) = mailbox.get_mut(..answer.len()) else { return abi::FAILED };
    space.copy_from_slice(answer);
    answer.len() as u64
}
