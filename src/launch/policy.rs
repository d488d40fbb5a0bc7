//! When to have the client fetch its organisation's settings, which is too slow for every launch.

use std::time::Duration;

use super::Launcher;
use super::files::Mark;
use crate::claude::organisation::{self, Fetched};
use crate::model::{Code, Launch};

/// After a fetch that came to nothing.
const PAUSE: Duration = Duration::from_secs(60 * 60);

impl Launcher {
    pub(super) fn learn_policy(&mut self) {
        if !organisation::may_matter(&self.setup)
            || !organisation::needs_fetching(self.silence().time())
        {
            return;
        }
        let [nothing, unknown] =
            ["nothing-fetched", "unknown"].map(|what| Mark::new(what, &self.config_dir));
        let is_recent = |mark: &Mark| {
            mark.time().and_then(|time| time.elapsed().ok()).is_some_and(|age| age < PAUSE)
        };
        if is_recent(&unknown) {
            return self.setup.config.files.push(organisation::unknown());
        } else if is_recent(&nothing) {
            return;
        }
        match organisation::fetch(&self.client, &self.setup) {
            Fetched::Saved(layer) => self.setup.config.files.extend(layer),
            Fetched::Nothing => nothing.set(),
            Fetched::Unknown => {
                unknown.set();
                self.setup.config.files.push(organisation::unknown());
            }
        }
    }

    /// New settings may be why no event came, so the next launch is to ask.
    pub(super) fn suspect_policy_after(&self, launch: &Launch) {
        if launch.notes.contains(&Code::NoEvents.into()) && organisation::may_matter(&self.setup) {
            self.silence().set();
        }
    }

    fn silence(&self) -> Mark {
        Mark::new("no-events", &self.config_dir)
    }
}
