//! Draws commands from the rules, and now and then spoils one.

use crate::command::Command;
use crate::rules::Rule;
use crate::template::{self, Node};
use crate::words::{JUNK, Words};

/// One command in this many is spoiled.
const SPOIL_ONE_IN: u32 = 10;

pub struct Generator {
    pub words: Words,
    /// Each rule's template, as many times as its weight.
    templates: Vec<Vec<Node>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Key,
    Option,
    Other,
}

type Draft = Vec<(Role, Vec<u8>)>;

impl Generator {
    pub fn new(words: Words, rules: impl Iterator<Item = Rule>) -> Self {
        let copies = |(weight, text)| std::iter::repeat_n(template::parse(text), weight);
        Self { words, templates: rules.flat_map(copies).collect() }
    }

    pub fn next(&mut self) -> Command {
        let template = &self.templates[self.words.rng.usize(..self.templates.len())];
        let words = &mut self.words;
        let mut draft = expand(template, words);
        if words.one_in(SPOIL_ONE_IN) {
            let other = expand(template, words);
            spoil(&mut draft, other, words);
        }
        if words.one_in(8) {
            let options = draft.iter_mut().filter(|(role, _)| *role == Role::Option);
            options.for_each(|(_, word)| word.make_ascii_lowercase());
        }
        Command(draft.into_iter().map(|(_, word)| word).collect())
    }
}

fn expand(nodes: &[Node], words: &mut Words) -> Draft {
    nodes.iter().flat_map(|node| expand_one(node, words)).collect()
}

fn expand_one(node: &Node, words: &mut Words) -> Draft {
    let repeat = |node: &Node, times: usize, words: &mut Words| -> Draft {
        (0..times).flat_map(|_| expand_one(node, words)).collect()
    };
    match node {
        Node::Literal(word) if word.starts_with(char::is_uppercase) => {
            vec![(Role::Option, word.as_bytes().into())]
        }
        Node::Literal(word) => vec![(Role::Other, word.as_bytes().into())],
        Node::Kind(kind) => match words.key(kind) {
            Some(key) => vec![(Role::Key, key)],
            None => vec![(Role::Other, words.draw(kind))],
        },
        Node::Choice(choices) => expand(&choices[words.rng.usize(..choices.len())], words),
        Node::Shuffled(nodes) => {
            let mut parts: Vec<_> = nodes.iter().map(|node| expand_one(node, words)).collect();
            words.rng.shuffle(&mut parts);
            parts.concat()
        }
        Node::Few(node) => repeat(node, words.rng.usize(1..=4), words),
        Node::Many(node) => repeat(node, words.rng.usize(1..=words.elements), words),
        Node::Counted(node) => {
            let count = words.rng.usize(1..=3);
            [vec![(Role::Other, count.to_string().into())], repeat(node, count, words)].concat()
        }
    }
}

/// Makes one mistake. No word moves into another's place, so a value never becomes a short timeout.
fn spoil(draft: &mut Draft, other: Draft, words: &mut Words) {
    let (position, junk) = (words.rng.usize(..draft.len()), words.pick(JUNK));
    match words.rng.u8(..8) {
        0 | 1 => draft.truncate(position.max(1)),
        2 => draft.push((Role::Other, junk)),
        // Options again, which repeat or contradict the first.
        3 => draft.extend(other.into_iter().skip(1).skip_while(|(role, _)| *role != Role::Option)),
        _ if position > 0 && draft[position].0 != Role::Key => draft[position].1 = junk,
        _ => {}
    }
}
