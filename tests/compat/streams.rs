//! Streams: what the generator cannot do.
