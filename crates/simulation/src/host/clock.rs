//! The clock that the host shows an enclave.

use crate::timeline::Millis;

pub struct Clock {
    /// What it read, and when. It stands still until then, and runs from then on.
    reading: u64,
    at: Millis,
}

impl Clock {
    pub fn new(reading: u64, now: Millis) -> Self {
        Self { reading, at: now }
    }

    pub fn read(&self, now: Millis) -> u64 {
        self.reading + now.saturating_sub(self.at)
    }

    /// Moves it by `shift`, and stops it until `until`.
    pub fn bend(&mut self, now: Millis, shift: i64, until: Millis) {
        let reading = self.read(now).saturating_add_signed(shift);
        *self = Self { reading, at: until };
    }
}
