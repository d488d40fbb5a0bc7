//! Takes our flags out of a command line and leaves everything else as it is.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use crate::claude::arguments::Arguments;
use crate::shell::ALIAS_END;

const WITH_VALUE: [&str; 3] = ["--mitigate", "--meter-summary", "--meter-json"];
const WITHOUT_VALUE: [&str; 1] = ["--meter-off"];

/// Our flags with their values, and the client's arguments.
pub fn split(command_line: impl IntoIterator<Item = OsString>) -> (Vec<OsString>, Arguments) {
    let mut ours = Vec::new();
    let mut theirs = Arguments::default();
    let mut words = command_line.into_iter().peekable();
    while let Some(word) = words.next_if(|word| word != "--") {
        let name = word.as_bytes().split(|byte| *byte == b'=').next().unwrap_or_default();
        let is_among = |flags: &[&str]| flags.iter().any(|flag| flag.as_bytes() == name);
        if word == ALIAS_END {
            theirs.from_alias = theirs.all.len();
        } else if is_among(&WITH_VALUE) || is_among(&WITHOUT_VALUE) {
            let awaits_value = is_among(&WITH_VALUE) && name.len() == word.len();
            ours.push(word);
            ours.extend(words.next_if(|value| awaits_value && value != "--"));
        } else {
            theirs.all.push(word);
        }
    }
    theirs.all.extend(words);
    (ours, theirs)
}
