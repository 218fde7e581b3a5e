//! A store in several partitions.

mod moving;
mod protocol;
