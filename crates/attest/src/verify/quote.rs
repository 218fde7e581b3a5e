//! Reading and verifying a quote.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use dcap_qvl::verify::QuoteVerifier;

use super::{Collateral, Refusal, Rules};
use crate::evidence::SIMULATED;

const BODY_LEN: usize = 384;
/// Version 3 with an ECDSA P-256 key, the only form that SGX's quoting enclave makes.
const HEADER_START: [u8; 4] = [3, 0, 2, 0];
const HEADER_LEN: usize = 48;
const DEBUG_ATTRIBUTE: u8 = 1 << 1;

/// What a verified quote says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quote {
    /// About the enclave.
    pub report: Report,
    /// About the machine.
    pub platform: Platform,
}

/// The fields of an SGX report that bear on trust.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The measurement of the image.
    pub mrenclave: [u8; 32],
    /// The hash of the key that signed the image.
    pub mrsigner: [u8; 32],
    /// The signer's number for the product.
    pub product_id: u16,
    /// The signer's security version.
    pub svn: u16,
    /// Whether the host can read the enclave's memory.
    pub debug: bool,
    /// What the enclave chose to say.
    pub data: [u8; 64],
}

/// What runs the enclave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Platform {
    /// No SGX hardware. Anybody can make such evidence.
    Simulated,
    /// SGX hardware that Intel vouches for.
    Sgx {
        /// Intel's TCB status, such as `UpToDate`.
        status: String,
        /// Intel's security advisories that apply.
        advisories: Vec<String>,
    },
}

impl Quote {
    /// Checks a quote's signatures and collateral as of `now`, and holds it to `rules`.
    pub fn verify(
        quote: &[u8],
        rules: &Rules,
        collateral: Option<&Collateral>,
        now: SystemTime,
    ) -> Result<Self, Refusal> {
        let report = Report::untrusted_from(quote)?;
        let platform = if quote.starts_with(SIMULATED) {
            Platform::Simulated
        } else {
            // Spares the collateral service an enclave that would be refused anyway.
            rules.check_enclave(&report)?;
            verify_signatures(quote, collateral.ok_or(Refusal::NoCollateral)?, now)?
        };
        let quote = Self { report, platform };
        rules.check(&quote)?;
        Ok(quote)
    }
}

impl Report {
    /// Reads the report in a quote, real or simulated, and verifies nothing.
    pub fn untrusted_from(quote: &[u8]) -> Result<Self, Refusal> {
        let body: Option<&[u8; BODY_LEN]> = match quote.strip_prefix(SIMULATED) {
            Some(body) => body.try_into().ok(),
            None if quote.starts_with(&HEADER_START) => {
                quote.get(HEADER_LEN..).and_then(<[u8]>::first_chunk)
            }
            None => None,
        };
        let body = body.ok_or(Refusal::Malformed("the quote"))?;
        Ok(Self {
            debug: body[48] & DEBUG_ATTRIBUTE != 0,
            mrenclave: field(body, 64),
            mrsigner: field(body, 128),
            product_id: u16::from_le_bytes(field(body, 256)),
            svn: u16::from_le_bytes(field(body, 258)),
            data: field(body, 320),
        })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simulated => out.write_str("simulated"),
            Self::Sgx { status, advisories } if advisories.is_empty() => out.write_str(status),
            Self::Sgx { status, advisories } => write!(out, "{status} ({})", advisories.join(", ")),
        }
    }
}

fn verify_signatures(
    quote: &[u8],
    collateral: &Collateral,
    now: SystemTime,
) -> Result<Platform, Refusal> {
    let collateral = collateral.fetch(quote)?;
    let seconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    // The rules judge the debug attribute, so that every refusal for it reads the same.
    let verified = QuoteVerifier::new_prod()
        .allow_debug(true)
        .verify(quote, &collateral, seconds)
        .map_err(|error| Refusal::Quote { reason: format!("{error:#}"), unix_time: seconds })?;
    if !verified.report.is_sgx() {
        return Err(Refusal::Malformed("the quote"));
    }
    Ok(Platform::Sgx { status: verified.status, advisories: verified.advisory_ids })
}

fn field<const N: usize>(body: &[u8; BODY_LEN], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| body[offset + index])
}
