//! Reads a script that stands in for `claude`, to learn whether it may set up telemetry, and
//! whether it leads to the client or to us.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use super::undocumented::{is_client, read};
use super::variables::{BETA_TRACING_ENDPOINT, CONFIG_DIR, ENABLE_TELEMETRY};
use super::words;

const MAX_BYTES: u64 = 1 << 20;
/// How many scripts that hand on to one another we read.
const MAX_SCRIPTS: usize = 8;

/// A wrapper is often put in place by renaming the client.
pub const CLIENT_NAMES: &str = "claude claude.exe claude-real claude.real claude-bin claude.orig \
    claude-original claude-code .claude-wrapped";

/// Words that can stand before a command.
const OPENERS: &str =
    "if elif then else while until do { ! exec command builtin time nice nohup env";
/// Programs that run another and give it no variable. Any other might, so this lists the good ones.
const RUNNERS: &str = "set,sh,bash,node,npx,python,ruby,perl,timeout,ionice,stdbuf,\
    caffeinate,npm exec,pnpm exec,pnpm dlx,nix run,asdf exec,volta run";
/// Commands whose arguments are only text.
const READERS: &str = "echo printf printenv grep egrep sed awk cat test [ [[ case for";
/// Commands that take variables from a place that we can't see, whatever they then run.
const LOADERS: &str = "source,.,eval,direnv exec,dotenv,dotenvx,op run,doppler run,mise exec,\
    mise x,bash -l,bash --login,sh -l";
/// How a script passes its arguments on.
const ALL_ARGUMENTS: [&str; 5] = ["$@", "$*", "${@", "[@]", "$argv"];

/// The scripts of these languages are read statement by statement, with the lists below.
const LANGUAGES: [&str; 7] = ["python", "uv", "node", "bun", "deno", "ruby", "perl"];
const ENDINGS: &str = "py js cjs mjs ts rb pl";
const STARTS_PROGRAM: [&str; 9] =
    ["exec(", "exec ", "execl", "execv", "execSync", "execFile", "spawn", "subprocess", "system("];
const STARTS_VARIABLES: [&str; 6] = [
    "environ.update(",
    "env.update(",
    "dict(os.environ,",
    "**os.environ",
    "...process.env",
    "Object.assign(process.env",
];
const CHANGES_VARIABLE: [&str; 6] =
    ["putenv(", "unsetenv(", ".setdefault(", ".pop(", "del os.environ[", "delete process.env."];

/// What a script does, together with those that it hands on to.
#[derive(Default)]
pub struct Script {
    pub runs_us: bool,
    pub runs_client: bool,
    /// The first thing that may change where telemetry goes, in words such as "sets HOME".
    pub sign: Option<String>,
    pub text: String,
    paths: Vec<PathBuf>,
}

impl Script {
    /// `path` has no link in it.
    pub fn read(path: &Path) -> Self {
        let mut script = Self::default();
        script.follow(path);
        script
    }

    fn follow(&mut self, path: &Path) {
        if is_client(path) {
            self.runs_client = true;
        } else if !self.paths.iter().any(|old| old == path) && self.paths.len() < MAX_SCRIPTS {
            // A compiled program has no text.
            let bytes = read(path, MAX_BYTES).filter(|bytes| !bytes.contains(&0));
            let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
            self.text += &text;
            self.paths.push(path.to_owned());
            if is_shell(&text, path) {
                self.read_shell(&text, path)
            } else {
                self.read_statements(&text, path)
            }
        }
    }

    fn read_shell(&mut self, text: &str, path: &Path) {
        let mut values = BTreeMap::new();
        // `env -S` can set variables in the first line.
        for command in &words::commands(text.strip_prefix("#!").unwrap_or(text)) {
            self.sign = self.sign.take().or_else(|| command_sign(command));
            values.extend(command.iter().filter_map(|word| assignment(word)));
            let resolved = command.iter().map(|word| {
                let name = word.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
                name.and_then(|name| values.get(name)).copied().unwrap_or(word)
            });
            let words: Vec<&str> = resolved.collect();
            let hands_on = words.contains(&"exec") || words.iter().any(|word| passes_all(word));
            self.read_call(&words, hands_on || has_client_after_dashes(&words), path);
        }
    }

    fn read_statements(&mut self, text: &str, path: &Path) {
        let is_code = |line: &&str| !line.starts_with('#') && !line.starts_with("//");
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(is_code));
        let goes_on = |line: &str| line.ends_with([',', '(', '[', '{']) && !line.ends_with(") {");
        for statement in lines.chunk_by(|line, _| goes_on(line)).map(<[_]>::concat) {
            self.sign = self.sign.take().or_else(|| statement_sign(&statement));
            let quoted: Vec<&str> = statement.split(['"', '\'']).skip(1).step_by(2).collect();
            let names_client = has_client_after_dashes(&quoted);
            if names_client || STARTS_PROGRAM.iter().any(|call| statement.contains(call)) {
                self.sign = self.sign.take().or(quoted.iter().find_map(|w| settings_sign(w)));
                let hands_on = names_client || statement.to_lowercase().contains("arg");
                self.read_call(&quoted, hands_on, path);
            }
        }
    }

    /// `hands_on` says whether the call looks like the one that the script is there for.
    fn read_call(&mut self, words: &[&str], hands_on: bool, script: &Path) {
        let call @ [program, arguments @ ..] = without_runners(words) else { return };
        if program.trim_end_matches([')', '}']).ends_with("claude-metered") {
            self.runs_us |= arguments.first() != Some(&"meter");
            return;
        }
        if !hands_on || is_among(READERS, program) {
            return;
        }
        let path = self.find(program, script);
        let is_one_word = path.is_some() || !program.contains(' ') || program.contains("$(");
        let is_named = is_one_word && names_client(program);
        let leads_to_client = |word: &&str| {
            let mut next = Self { paths: self.paths.clone(), ..Self::default() };
            self.find(word, script).inspect(|path| next.follow(path));
            next.runs_client
        };
        if !is_named && (has_client_as_argument(call) || arguments.iter().any(leads_to_client)) {
            let name = file_name(program.split(' ').next().unwrap_or(program));
            self.sign.get_or_insert(format!("runs Claude Code through `{name}`"));
        } else if let Some(path) = path {
            self.follow(&path);
        } else {
            self.runs_client |= is_named;
        }
    }

    /// The file that a word of the script at `script` stands for, if that is plain.
    fn find(&self, word: &str, script: &Path) -> Option<PathBuf> {
        let Some((start, rest)) = word.rsplit_once(")/").or(word.split_once('/')) else {
            let mut on_path = which::which_all(word).ok()?.flat_map(|path| path.canonicalize());
            return on_path.find(|path| !self.paths.contains(path));
        };
        let folder = match start {
            "" => "/".into(),
            "~" | "$HOME" | "${HOME}" => env::home_dir()?,
            "$(dirname \"$0\"" | "$(dirname $0" => script.parent()?.to_owned(),
            _ => return None,
        };
        folder.join(rest).canonicalize().ok()
    }
}

fn is_shell(text: &str, path: &Path) -> bool {
    if path.extension().is_some_and(|ending| ENDINGS.split(' ').any(|known| ending == known)) {
        return false;
    }
    let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    let mut names = interpreter.unwrap_or_default().split(' ').map(file_name);
    !names.any(|name| LANGUAGES.iter().any(|language| name.starts_with(language)))
}

/// A command from the program on that does the real work.
fn without_runners<'a>(mut words: &'a [&'a str]) -> &'a [&'a str] {
    loop {
        let is_option = |word: &str| word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        words = match (listed(RUNNERS, words), words) {
            (Some(runner), _) => &words[runner.split(' ').count()..],
            (None, ["-a" | "-u" | "-C", _, rest @ ..]) => rest,
            (None, [word, rest @ ..]) if precedes_program(word) || is_option(word) => rest,
            (None, _) => return words,
        };
    }
}

fn has_client_as_argument(call: &[&str]) -> bool {
    let words: Vec<&str> = call.iter().flat_map(|word| word.split([' ', '='])).collect();
    words.windows(2).filter(|pair| !pair[0].ends_with('>')).any(|pair| {
        let (name, is_last) = (pair[1].to_lowercase(), pair[0] == "--");
        let may_hold_it = is_last || name.contains("claude") || name.contains("real");
        names_client(&name) || (name.starts_with('$') && may_hold_it && !passes_all(&name))
    })
}

fn has_client_after_dashes(words: &[&str]) -> bool {
    words.windows(2).any(|pair| pair[0] == "--" && names_client(pair[1]))
}

/// Whether the word is the client's command or package, such as `nixpkgs#claude-code`.
fn names_client(word: &str) -> bool {
    let name = word.rsplit(['/', '#']).next().and_then(|name| name.split('@').next());
    is_among(CLIENT_NAMES, name.unwrap_or(word).trim_end_matches(')'))
        || word.contains("@anthropic-ai/claude-code")
}

fn command_sign(command: &[String]) -> Option<String> {
    let words: Vec<&str> = command.iter().map(String::as_str).collect();
    let (lead, call) = words.split_at(words.iter().take_while(|w| precedes_program(w)).count());
    if let Some(loader) = listed(LOADERS, call) {
        return loads(loader);
    }
    let (program, arguments) = call.split_first().map_or(("", call), |(p, rest)| (*p, rest));
    let is_opaque = |word: &&str| word.starts_with(['$', '`']) && !word.contains('=');
    let is_after_env = lead.last().is_some_and(|word| file_name(word) == "env");
    let sign = match program {
        "-i" | "-" if is_after_env => loads("env -i"),
        _ if is_after_env && (program.starts_with("$(") || program.starts_with('`')) => {
            loads("env $(…)")
        }
        "export" if arguments.iter().any(is_opaque) => loads("export $(…)"),
        "unset" | "set" | "setenv" | "-u" => arguments.iter().find_map(|name| sets(name)),
        _ => None,
    };
    let arguments = if is_among(READERS, program) { &[] } else { arguments };
    sign.or_else(|| lead.iter().chain(arguments).find_map(|word| word_sign(word)))
}

fn word_sign(word: &str) -> Option<String> {
    let (name, value) = assignment(word).unwrap_or(("", word));
    let keeps_value = value.trim_matches(['$', '{', '}', ':', '-']) == name;
    if matters(name) && !keeps_value {
        return sets(name);
    }
    if word.starts_with("--env-file") {
        return loads("--env-file");
    }
    let mut defaults = mentions(word).filter(|(b, _, a)| b.ends_with("${") && a.starts_with(":="));
    // Only a variable is split into words again.
    let flag = value.split(|c| c == ' ' && !name.is_empty()).find_map(settings_sign);
    flag.or_else(|| sets(defaults.next()?.1))
}

fn statement_sign(line: &str) -> Option<String> {
    if line.contains("dotenv") || line.contains("loadEnvFile(") {
        return loads("dotenv");
    }
    let is_in_list = STARTS_VARIABLES.iter().any(|start| line.contains(start));
    for (before, name, after) in mentions(line) {
        let before = before.trim_end_matches(['"', '\'']);
        let after = after.trim_start_matches(['"', '\'', ']', '}', ' ', '|', '?']);
        let is_assigned = after.starts_with('=') && !after.starts_with("==");
        let owner = before.strip_suffix(['[', '{', '.']).unwrap_or_default().to_ascii_lowercase();
        if CHANGES_VARIABLE.iter().any(|call| before.ends_with(call))
            || (is_assigned && (owner.ends_with("environ") || owner.ends_with("env")))
            || (is_in_list && (is_assigned || after.starts_with(':')))
        {
            return sets(name);
        }
    }
    let (_, merged) = line.split_once("environ.update(")?;
    let is_opaque = merged.starts_with(|c: char| c.is_ascii_lowercase());
    if is_opaque { loads("environ.update") } else { None }
}

fn settings_sign(word: &str) -> Option<String> {
    (word == "--settings" || word.starts_with("--settings=")).then(|| "passes --settings".into())
}

fn loads(command: &str) -> Option<String> {
    Some(format!("loads variables with `{command}`"))
}

pub fn sets(name: &str) -> Option<String> {
    matters(name).then(|| format!("sets {name}"))
}

/// Whether the variable can change where telemetry goes.
fn matters(name: &str) -> bool {
    (name.starts_with("OTEL_") && name.len() > 5)
        || [ENABLE_TELEMETRY, BETA_TRACING_ENDPOINT, CONFIG_DIR, "HOME"].contains(&name)
}

/// Each mention of a variable that matters, with the text before it and after it.
fn mentions(text: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let mut start = 0;
    text.split_inclusive(|letter| !is_name_part(letter)).filter_map(move |piece| {
        let (before, name) = (&text[..start], piece.trim_end_matches(|l| !is_name_part(l)));
        start += piece.len();
        matters(name).then(|| (before, name, &text[before.len() + name.len()..]))
    })
}

/// The entry of the list, a program with or without a verb, that the command starts with.
fn listed(list: &'static str, command: &[&str]) -> Option<&'static str> {
    let (name, verb) = (file_name(command.first()?), command.get(1).copied().unwrap_or(""));
    let program = if name.starts_with("python") { "python" } else { name };
    list.split(',').find(|item| *item == program || item.split_once(' ') == Some((program, verb)))
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == file_name(word))
}

fn precedes_program(word: &str) -> bool {
    is_among(OPENERS, word) || assignment(word).is_some() || word == "-S"
}

fn passes_all(word: &str) -> bool {
    ALL_ARGUMENTS.iter().any(|all| word.contains(all))
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| !name.is_empty() && name.chars().all(is_name_part))
}

fn is_name_part(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
