//! The man page is generated from the clap definitions. `UPDATE_MANUAL=1 cargo test` rewrites it.

use clap::CommandFactory;
use clap_mangen::Man;
use claude_metered::cli::Cli;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/claude-metered.1");

fn render() -> std::io::Result<String> {
    let mut cli = Cli::command();
    cli.build();
    let (man, mut page) = (Man::new(cli.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    let usage =
        cli.render_usage().to_string().replace("Usage: ", "").replace("\n       ", "\n.br\n");
    page.extend(format!(".SH SYNOPSIS\n{usage}\n").bytes());
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    for command in
        cli.find_subcommand("meter").unwrap().get_subcommands().filter(|c| c.get_name() != "help")
    {
        let (name, about) = (command.get_name(), command.get_about().unwrap());
        page.extend(format!(".SS meter {name}\n{about}\n").bytes());
        let mut options = Vec::new();
        Man::new(command.clone()).render_options_section(&mut options)?;
        page.extend(String::from_utf8(options).unwrap().replace(".SH OPTIONS\n", "").bytes());
    }
    let environment = cli.get_after_help().unwrap().to_string();
    let (heading, variables) = environment.split_once('\n').unwrap();
    page.extend(format!(".SH ENVIRONMENT\n{heading}\n.nf\n{variables}\n.fi\n").bytes());
    Ok(String::from_utf8(page).unwrap())
}

#[test]
fn the_man_page_is_current() {
    let page = render().unwrap();
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        std::fs::write(PATH, &page).unwrap();
    }
    assert!(std::fs::read_to_string(PATH).unwrap() == page, "run UPDATE_MANUAL=1 cargo test");
}
