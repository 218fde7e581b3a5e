//! Reads and checks an `.sgxs` image and its signature.

use std::fs;
use std::path::{Path, PathBuf};

use sgx_isa::{PageType, SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2, SecinfoFlags, Sigstruct};
use sgxs::sgxs::{PageReader, copy_measured};

use crate::{StartError, check_cpu};

pub const PAGE_LEN: usize = 4096;

/// The image's `MRENCLAVE`: what the CPU will measure when it loads it.
pub fn measure(image: &Path) -> Result<[u8; 32], StartError> {
    check_cpu()?;
    Ok(Image::open(image, 1)?.measurement)
}

/// Where an image's signature is kept: beside it, with the extension `sig`.
pub fn signature_path(image: &Path) -> PathBuf {
    image.with_extension("sig")
}

/// A well-formed image.
pub struct Image {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub measurement: [u8; 32],
    /// The length of the enclave's address range: a power of two.
    pub size: usize,
}

/// One page of an image.
pub struct Page {
    pub offset: usize,
    pub flags: SecinfoFlags,
    pub bytes: [u8; PAGE_LEN],
}

impl Image {
    /// Reads an image that must have a thread for each of `workers`.
    pub fn open(path: &Path, workers: usize) -> Result<Self, StartError> {
        let bad = |cause: &str| StartError::Image { path: path.into(), cause: cause.into() };
        let bytes = fs::read(path).map_err(|error| bad(&error.to_string()))?;
        let (mut threads, mut measured) = (0, Vec::new());
        let size = read_pages(&bytes, |page| threads += usize::from(page.is_tcs()))
            .filter(|_| threads > 0 && copy_measured(&mut &bytes[..], &mut measured).is_ok())
            .ok_or_else(|| bad("it is not a whole SGXS file"))?;
        if workers > threads {
            return Err(StartError::Threads { asked: workers, threads });
        }
        Ok(Self { path: path.into(), bytes, measurement: sealkv_attest::sha256(&measured), size })
    }

    /// Visits the pages in order. Each lies within [`Self::size`].
    pub fn for_each_page(&self, visit: impl FnMut(&Page)) {
        read_pages(&self.bytes, visit).expect("the image was checked when it was opened");
    }

    /// Reads a signature that claims to be for this image. Only a CPU checks the claim.
    pub fn signature(&self, path: &Path) -> Result<Sigstruct, StartError> {
        let bad = |cause: &str| StartError::Signature { path: path.into(), cause: cause.into() };
        let bytes = fs::read(path).map_err(|error| bad(&error.to_string()))?;
        let signature = Sigstruct::try_copy_from(&bytes)
            .filter(|it| it.header == SIGSTRUCT_HEADER1 && it.header2 == SIGSTRUCT_HEADER2)
            .ok_or_else(|| bad("it is not a SIGSTRUCT"))?;
        if signature.enclavehash != self.measurement {
            return Err(bad("it is for another image"));
        }
        Ok(signature)
    }
}

impl Page {
    /// Whether this is a thread control structure.
    pub fn is_tcs(&self) -> bool {
        self.flags.page_type() == PageType::Tcs as u8
    }
}

/// Returns the enclave's size, unless the stream is malformed.
fn read_pages(mut bytes: &[u8], mut visit: impl FnMut(&Page)) -> Option<usize> {
    let (info, mut reader) = PageReader::new(&mut bytes).ok()?;
    let size = info.ecreate.size as usize;
    if !info.sized || !size.is_power_of_two() || size < PAGE_LEN {
        return None;
    }
    while let Some((add, _, bytes)) = reader.read_page().ok()? {
        let page = Page { offset: add.offset as usize, flags: add.secinfo.flags, bytes };
        let known = page.is_tcs() || page.flags.page_type() == PageType::Reg as u8;
        if !known || page.offset >= size || !page.offset.is_multiple_of(PAGE_LEN) {
            return None;
        }
        visit(&page);
    }
    Some(size)
}
