//! Rewrites the user's old `claude` alias so that it runs us.

use super::ALIAS_END;

const OURSELVES: &str = env!("CARGO_PKG_NAME");

/// The command that takes the place of the user's `claude` alias, in the same shell syntax.
/// `None` for an alias that runs something other than Claude Code or us.
pub fn rewrite_alias(alias: &str) -> Option<String> {
    let mut assignments = String::new();
    let mut rest = alias.trim();
    let program = loop {
        let (word, after) = first_word(rest);
        rest = after.trim_start();
        match word.split_once('=') {
            Some((name, _)) if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                assignments += &format!("{word} ");
            }
            _ if ["command", "env"].contains(&word) => {}
            _ => break word,
        }
    };
    let unquoted = program.trim_matches(['"', '\'', '\\']);
    let command = match unquoted.rsplit_once('/').map_or(("", unquoted), |(_, name)| ("path", name))
    {
        ("", "claude") => OURSELVES.to_owned(),
        (_, "claude") => format!("CLAUDE_METERED_ALIAS={program} {OURSELVES}"),
        (_, OURSELVES) => program.to_owned(),
        _ => return None,
    };
    let rest = rest.trim_end_matches(ALIAS_END).trim_end();
    if !holds_only_flags(rest) {
        return None;
    }
    let flags = if rest.is_empty() { String::new() } else { format!(" {rest} {ALIAS_END}") };
    Some(format!("{assignments}{command}{flags}\n"))
}

/// After `--` or a shell operator, what the user types would not be the client's next argument.
fn holds_only_flags(text: &str) -> bool {
    let (word, rest) = first_word(text.trim_start());
    let unquoted = word.split(['"', '\'']).next().unwrap_or(word);
    let ends_them = word == "--" || unquoted.contains([';', '|', '&']);
    word.is_empty() || (!ends_them && holds_only_flags(rest))
}

/// Splits at the first white space that is neither quoted nor escaped.
fn first_word(text: &str) -> (&str, &str) {
    let (mut quote, mut is_escaped) = (None, false);
    let end = text.find(|c: char| {
        match (c, quote) {
            _ if is_escaped => is_escaped = false,
            ('\\', None | Some('"')) => is_escaped = true,
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => return quote.is_none() && c.is_whitespace(),
        }
        false
    });
    text.split_at(end.unwrap_or(text.len()))
}
