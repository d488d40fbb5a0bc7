//! Measures claude-metered beside its peers, on loopback, and prints the tables of
//! `docs/performance.md`. `cargo bench --bench peers -- launch` runs one part.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../tests/support/mod.rs"]
mod support;

mod history;
mod launch;
mod receiver;

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, fn()); 3] =
        [("launch", launch::run), ("receiver", receiver::run), ("history", history::run)];
    for (name, run) in parts {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n{name}\n");
            run();
        }
    }
}
