//! The command table, for people.

use std::fmt::Write;

use sealkv_policy::Category;

/// Every command with its arguments and ACL categories, as Markdown tables.
pub fn reference() -> String {
    let (mut text, mut group) = (String::new(), "");
    for listed in super::all()
        .iter()
        .filter(|listed| listed.subcommands.is_empty() || listed.command.accepts(1))
    {
        if std::mem::replace(&mut group, listed.group) != listed.group {
            _ = write!(text, "\n### {group}\n\n| Command | Categories |\n|---|---|\n");
        }
        let categories: Vec<_> = Category::ALL
            .iter()
            .filter(|&&category| listed.command.is_in(category))
            .map(|category| category.name())
            .collect();
        _ = writeln!(
            text,
            "| `{}` | {} |",
            listed.usage().replace('|', "\\|"),
            categories.join(", ")
        );
    }
    text
}
