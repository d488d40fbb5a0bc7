//! Cuts a shell script into simple commands, and those into words without their quotes.

use std::iter::Peekable;
use std::mem::take;
use std::str::Chars;

type Letters<'a> = Peekable<Chars<'a>>;

/// Comments and here-documents are left out. A substitution stays in its word as it was written.
pub fn commands(script: &str) -> Vec<Vec<String>> {
    let (mut commands, mut command, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut letters, mut document_end) = (script.chars().peekable(), None::<String>);
    while let Some(letter) = letters.next() {
        match letter {
            '#' if word.is_empty() => while letters.next_if(|next| *next != '\n').is_some() {},
            ' ' | '\t' | '\r' | '\n' | ';' | '|' | '&' | '(' | ')' => {
                if !word.is_empty() {
                    command.push(take(&mut word));
                }
                if !matches!(letter, ' ' | '\t') && !command.is_empty() {
                    document_end = document_end.or_else(|| end_of_document(&command));
                    commands.push(take(&mut command));
                }
                while letter == '\n' && document_end.is_some() && letters.peek().is_some() {
                    let line: String = letters.by_ref().take_while(|next| *next != '\n').collect();
                    document_end.take_if(|end| end == line.trim());
                }
            }
            '\'' => word.extend(letters.by_ref().take_while(|next| *next != '\'')),
            '"' => {
                while let Some(inner) = letters.next().filter(|inner| *inner != '"') {
                    add(inner, &mut letters, &mut word);
                }
            }
            _ => add(letter, &mut letters, &mut word),
        }
    }
    command.extend((!word.is_empty()).then_some(word));
    commands.push(command);
    commands
}

/// Adds a letter, with all that it escapes or opens.
fn add(letter: char, letters: &mut Letters, word: &mut String) {
    if letter == '\\' {
        return word.extend(letters.next().filter(|escaped| *escaped != '\n'));
    }
    word.push(letter);
    if letter == '`' {
        word.extend(letters.by_ref().take_while(|next| *next != '`'));
    } else if letter == '$' && letters.peek() == Some(&'(') {
        let mut depth = 0;
        for inner in letters {
            word.push(inner);
            depth += i32::from(inner == '(') - i32::from(inner == ')');
            if depth == 0 {
                break;
            }
        }
    }
}

fn end_of_document(command: &[String]) -> Option<String> {
    let at = command.iter().position(|word| word.starts_with("<<") && !word.starts_with("<<<"))?;
    match command[at].trim_start_matches(['<', '-']) {
        "" => command.get(at + 1).cloned(),
        end => Some(end.to_owned()),
    }
}
