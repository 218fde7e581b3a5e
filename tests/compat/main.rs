//! Sends the same commands to sealkv and to a real server, the peer, and compares the replies:
//! their types, their null types and the whole text of errors.
//!
//! The peer is Valkey 9.1, and [`valkey`] lists where sealkv differs.
//!
//! | Variable | Effect |
//! |---|---|
//! | `SEALKV_TEST_PEER=/path/to/valkey-server` | The peer is this program. |
//! | `SEALKV_TEST_SEEDS=7` or `100..200` | Runs these seeds. A failure prints its own. |

mod blocking;
mod command;
mod compare;
mod connection;
mod expiry;
mod generator;
mod geo;
mod hyperloglog;
mod lua;
mod operating;
mod ordered;
mod pair;
mod payloads;
mod persistence;
mod pubsub;
mod reference;
mod rules;
mod scripts;
mod seeded;
mod sizes;
mod streams;
mod table;
mod template;
mod tools;
mod tracking;
mod transactions;
mod valkey;
mod words;
