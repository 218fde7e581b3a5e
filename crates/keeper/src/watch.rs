//! Following the policy file as it changes.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::document::{Document, FileError};
use crate::settings::{Context, Settings};

/// A change counts once two looks this far apart agree, so a half-saved file is passed over.
const INTERVAL: Duration = Duration::from_millis(200);

type Contents = Result<Document, FileError>;

/// The last good policy, and the file that may replace it.
pub(crate) struct Watch {
    pub settings: Settings,
    file: PathBuf,
    context: Context,
    /// What was last taken or refused.
    judged: Contents,
    was_refused: bool,
    seen: Contents,
    seen_at: Instant,
}

impl Watch {
    pub fn new(file: PathBuf, context: Context) -> Result<Self, FileError> {
        let document = Document::read(&file)?;
        let settings = Settings::parse(&document, &context)?;
        let (judged, seen) = (Ok(document.clone()), Ok(document));
        Ok(Self {
            settings,
            file,
            context,
            judged,
            was_refused: false,
            seen,
            seen_at: Instant::now(),
        })
    }

    /// Whether the settings are what the file says at this moment.
    pub fn is_current(&self) -> bool {
        !self.was_refused && Document::read(&self.file) == self.judged
    }

    /// Takes in a change that was saved while nobody was polling.
    pub fn settle(&mut self) {
        self.poll();
        if self.seen != self.judged {
            std::thread::sleep(INTERVAL);
            self.poll();
        }
    }

    /// Looks at the file if it is time to. If the settings changed, returns the old ones.
    pub fn poll(&mut self) -> Option<Settings> {
        if self.seen_at.elapsed() < INTERVAL {
            return None;
        }
        let before = std::mem::replace(&mut self.seen, Document::read(&self.file));
        self.seen_at = Instant::now();
        if self.seen != before || self.seen == self.judged {
            return None;
        }
        self.judged = before;
        let parsed =
            self.seen.clone().and_then(|document| Settings::parse(&document, &self.context));
        self.was_refused = parsed.is_err();
        match parsed {
            Ok(settings) => {
                tracing::info!("read the changed policy");
                Some(std::mem::replace(&mut self.settings, settings))
            }
            Err(error) => {
                tracing::error!("keeping the old policy: {error}");
                None
            }
        }
    }
}
