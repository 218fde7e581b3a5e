//! The notation of [`crate::rules`].
//!
//! | Notation | Meaning |
//! |---|---|
//! | `word` in lower case | a word of that kind, from [`crate::words`] |
//! | any other word, or `'word'` | itself |
//! | `(a\|b c)` | one of the choices |
//! | `[a\|b c]` | one of them, or nothing |
//! | `{a b c}` | all, in any order |
//! | `a...` | one to four times |
//! | `a...!` | up to as many times as there are elements to draw from |
//! | `#a` | a count, then that many |

use std::iter::Peekable;

#[derive(Clone)]
pub enum Node {
    Literal(&'static str),
    Kind(&'static str),
    Choice(Vec<Vec<Node>>),
    Shuffled(Vec<Node>),
    Few(Box<Node>),
    Many(Box<Node>),
    Counted(Box<Node>),
}

pub fn parse(template: &'static str) -> Vec<Node> {
    let mut tokens = tokens(template).peekable();
    let nodes = sequence(&mut tokens);
    assert_eq!(tokens.next(), None, "unbalanced template: {template}");
    nodes
}

fn tokens(mut rest: &'static str) -> impl Iterator<Item = &'static str> {
    const MARKS: [&str; 10] = ["...!", "...", "(", ")", "[", "]", "{", "}", "|", "#"];
    let mark_len = |text: &str| MARKS.iter().find(|&mark| text.starts_with(mark)).map(|m| m.len());
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let ends_word =
            |&at: &usize| rest[at..].starts_with(' ') || mark_len(&rest[at..]).is_some();
        let quoted =
            rest.strip_prefix('\'').and_then(|inside| inside.find('\'')).map(|len| len + 2);
        let len =
            quoted.or(mark_len(rest)).or((0..rest.len()).find(ends_word)).unwrap_or(rest.len());
        let token;
        (token, rest) = rest.split_at(len);
        (len > 0).then_some(token)
    })
}

fn sequence(tokens: &mut Peekable<impl Iterator<Item = &'static str>>) -> Vec<Node> {
    let mut nodes = Vec::<Node>::new();
    while let Some(token) = tokens.next_if(|token| !matches!(*token, ")" | "]" | "}" | "|")) {
        let node = match token {
            "(" | "[" => {
                let mut choices = vec![sequence(tokens)];
                while tokens.next() == Some("|") {
                    choices.push(sequence(tokens));
                }
                if token == "[" {
                    choices.resize(choices.len() * 2, Vec::new());
                }
                Node::Choice(choices)
            }
            "{" => (Node::Shuffled(sequence(tokens)), tokens.next()).0,
            "..." => Node::Few(nodes.pop().expect("something to repeat").into()),
            "...!" => Node::Many(nodes.pop().expect("something to repeat").into()),
            "#" => Node::Counted(Node::Kind(tokens.next().expect("something to count")).into()),
            _ if token.starts_with(char::is_lowercase) => Node::Kind(token),
            _ => Node::Literal(token.trim_matches('\'')),
        };
        nodes.push(node);
    }
    nodes
}
