//! HyperLogLogs.

use super::prelude::*;

pub(super) const COMMANDS: &[Command] = &[];
