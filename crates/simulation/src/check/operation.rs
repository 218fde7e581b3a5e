//! One request, and what its client learned of it.

use std::fmt;

use sealkv_testkit::Value;

use super::model;
use crate::Checked;
use crate::network::LinkId;
use crate::timeline::Moment;
use crate::workload::{Command, Form, Request, SECRET};

/// The most characters of a command or a reply that a history shows.
const SHOWN_LEN: usize = 70;

pub struct Operation {
    pub enclave: usize,
    pub link: LinkId,
    pub request: Request,
    pub sent: Moment,
    /// When its answer came, or with none, when the enclave was done with its connection.
    pub ended: Moment,
    pub answer: Answer,
    /// The store has said that it would survive a crash.
    pub is_stored: bool,
    /// A subscriber has had the message that it published, so it took effect.
    pub is_announced: bool,
    /// It only read, and was sent while its enclave was a replica.
    pub is_on_replica: bool,
    /// Its enclave was still one when it ended.
    pub is_from_replica: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    /// It may have taken effect, or not.
    Unknown,
    /// It has not.
    Refused,
    /// A reply for each command, or none for one that was refused or is not modelled.
    Given(Vec<Option<Value>>),
}

impl Operation {
    /// What these replies, to all that was sent for it, amount to.
    pub fn interpret(&self, mut replies: Vec<Value>) -> Checked<Answer> {
        let Request { form, commands, .. } = &self.request;
        if replies.iter().any(is_last_word) {
            return Ok(Answer::Unknown);
        } else if replies[0] != Value::ok() {
            return Err(format!("SELECT got {:?}, and what followed it ran", replies[0]));
        }
        let mut own = match (form, replies.pop().expect("there are two at least")) {
            (_, last) if is_refusal(&last) => return Ok(Answer::Refused),
            (Form::Single | Form::Storage, last) => vec![last],
            (Form::Watched, Value::NullArray) => return Ok(Answer::Refused),
            (_, Value::Array(own)) => own,
            (_, other) => return Err(format!("{self} got {other:?}")),
        };
        if *form == Form::Watched {
            // The transaction ran, so the key was then still as it had been read.
            let [watch, read] = [1, 2].map(|at| replies[at].clone());
            own.insert(0, if watch == Value::ok() { read } else { watch });
        }
        if own.len() != commands.len() {
            return Err(format!("{self} got {} replies", own.len()));
        }
        if own.iter().any(|reply| reply.error_word() == Some("OOM")) {
            return Err(format!("only a part was refused: {self} got {own:?}"));
        }
        let given = commands.iter().zip(own).map(|(command, reply)| {
            (!is_refusal(&reply) && *command[0] != *"PUBLISH")
                .then(|| model::in_order(command, reply))
        });
        Ok(Answer::Given(given.collect()))
    }

    pub fn is_answered(&self) -> bool {
        matches!(self.answer, Answer::Given(_))
    }

    /// Whether it may change anything, as far as the server can tell before it runs.
    pub fn may_write(&self) -> bool {
        let Request { form, commands, .. } = &self.request;
        match form {
            Form::Storage => false,
            Form::Single => !model::only_reads(&commands[0]),
            _ => true,
        }
    }

    /// The commands that ran if it took effect, each with the reply that it must have had.
    pub fn steps(&self) -> impl Iterator<Item = (&Command, Option<&Value>)> {
        self.request.commands.iter().enumerate().filter_map(|(at, command)| match &self.answer {
            Answer::Unknown if *command[0] == *"SPIN" => None,
            Answer::Unknown => (!model::only_reads(command)).then_some((command, None)),
            Answer::Refused => None,
            Answer::Given(replies) => replies[at].as_ref().map(|reply| (command, Some(reply))),
        })
    }
}

/// Whether the store sent this as it stopped, perhaps in place of the replies to what it had run.
fn is_last_word(reply: &Value) -> bool {
    matches!(reply, Value::Error(text) if text.starts_with("TAMPERED") || text.starts_with("FENCED")
        || text.ends_with("shutting down") || text.ends_with("must be restarted") || text.ends_with("provisioned this store yet"))
}

/// Whether this says that a command did nothing, for a reason that the model knows nothing of.
fn is_refusal(reply: &Value) -> bool {
    matches!(
        reply.error_word(),
        Some(
            "LOCKED"
                | "LOADING"
                | "OOM"
                | "MISCONF"
                | "EXECABORT"
                | "READONLY"
                | "NOREPLICAS"
                | "MOVED"
                | "TRYAGAIN"
                | "CLUSTERDOWN"
        )
    ) || matches!(reply, Value::Error(text) if text.contains("instruction limit"))
}

impl fmt::Display for Operation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { enclave, link, request, sent, ended, answer, .. } = self;
        let brief = |text: String| format!("{:.SHOWN_LEN$}", text.replace(SECRET, ""));
        let commands: Vec<_> = request.commands.iter().map(|it| brief(it.join(" "))).collect();
        write!(out, "[{}..{}] enclave {enclave} link {link} ", sent.millis, ended.millis)?;
        write!(out, "db {} {:?}: {} -> ", request.db, request.form, commands.join("; "))?;
        let Answer::Given(replies) = answer else { return write!(out, "{answer:?}") };
        let show = |reply: &Option<Value>| reply.as_ref().map(|it| brief(format!("{it:?}")));
        let replies: Vec<_> =
            replies.iter().map(|it| show(it).unwrap_or("refused".into())).collect();
        out.write_str(&replies.join("; "))
    }
}
