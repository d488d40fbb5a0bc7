//! `meter last`: one launch or one session, and why it cost what it did.

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use crate::analysis::summary::detail;
use crate::claude::agents::AgentTypes;
use crate::claude::settings;
use crate::cli::TextOrJson;
use crate::render::text::Screen;
use crate::render::{self, json};

pub fn run(id: Option<&str>, format: TextOrJson) -> Result<ExitCode> {
    let history = super::read_history()?.context(super::HOW_TO_START)?;
    let found = match id {
        Some(id) => history.find(id)?.with_context(|| {
            format!("no launch or session has the id `{id}`. `claude-metered meter list` has them.")
        })?,
        None => history.last()?.context(
            "none of your own launches has made a request yet. Run Claude Code through \
             `claude-metered`, or see the other ones with `claude-metered meter list`.",
        )?,
    };
    let summary = history.summary(&found);
    match format {
        TextOrJson::Json => super::write_stdout(|out| json::summary(out, &summary)),
        TextOrJson::Text => {
            let types = AgentTypes::new(settings::config_dir());
            let detail = detail(&found.work, &found.context, &types);
            let (time_zone, screen) = (TimeZone::system(), Screen::of(&io::stdout()));
            super::print(&render::last(&summary, &detail, found.launches, &time_zone, screen))
        }
    }
}
