//! Several hosts of one store.

mod chaos;
mod hosts;
mod network;
mod serving;
