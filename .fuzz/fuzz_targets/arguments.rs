//! Any command line: nothing is lost or reordered, and nothing after `--` is touched.

#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use claude_metered::claude::arguments::Arguments;
use claude_metered::cli;
use claude_metered::shell::ALIAS_END;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let words = bytes.split(|byte| *byte == 0).map(|word| OsString::from_vec(word.to_vec()));
    let line: Vec<OsString> = words.collect();
    let cli::Parts { ours, theirs, .. } = cli::split(&line);

    let mut rest = line.iter();
    assert!(theirs.iter().all(|word| rest.any(|original| original == word)));
    let separator = line.iter().position(|word| word == "--").unwrap_or(line.len());
    assert!(theirs.ends_with(&line[separator..]) || ours.ends_with(&line[separator..]));
    let markers = line.iter().filter(|word| *word == ALIAS_END).count();
    assert!((0..=markers).contains(&(line.len() - ours.len() - theirs.len())));

    let theirs = Arguments::new(theirs);
    let _ = (theirs.passes_through(), theirs.blocks_settings(true), theirs.mode(true));
    let _ = (theirs.loads("user"), cli::parse(line));
});
