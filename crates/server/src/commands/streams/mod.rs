//! Streams.

use super::prelude::*;

pub(super) const COMMANDS: &[Command] = &[];
