//! The JSON forms of a summary and a report. They are a contract: fields may only be added.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::report::dimension_name;
use crate::model::report::{Group, Launches, Report};
use crate::model::{Coverage, Form, Judgement, Note, Share, Summary, Tally, Totals};

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Figures {
    requests: u64,
    cost_usd: f64,
    input_tokens: u64,
    output_tokens: u64,
    cache_read_tokens: u64,
    cache_creation_tokens: u64,
}

impl From<&Totals> for Figures {
    fn from(totals: &Totals) -> Self {
        Self {
            requests: totals.requests,
            cost_usd: totals.cost.dollars(),
            input_tokens: totals.input_tokens,
            output_tokens: totals.output_tokens,
            cache_read_tokens: totals.cache_read_tokens,
            cache_creation_tokens: totals.cache_creation_tokens,
        }
    }
}

#[derive(Serialize)]
struct SummaryFigures {
    #[serde(flatten)]
    figures: Figures,
    share: Share,
    form: Option<Form>,
}

#[derive(Serialize)]
struct TallyFigures {
    total: Figures,
    agent_summary: SummaryFigures,
}

impl From<&Tally> for TallyFigures {
    fn from(tally: &Tally) -> Self {
        let figures = (&tally.summaries).into();
        let agent_summary = SummaryFigures { figures, share: tally.share(), form: tally.form() };
        Self { total: (&tally.total).into(), agent_summary }
    }
}

#[derive(Serialize)]
pub struct NoteText {
    code: String,
    pub text: String,
}

impl From<&Note> for NoteText {
    fn from(note: &Note) -> Self {
        Self { code: note.code(), text: note.to_string() }
    }
}

pub fn summary(out: impl Write, summary: &Summary) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        query_source: Option<&'a str>,
        model: Option<&'a str>,
        #[serde(flatten)]
        figures: Figures,
    }
    #[derive(Serialize)]
    struct Document<'a> {
        schema: u32,
        launch: &'a str,
        coverage: Coverage,
        notes: Vec<NoteText>,
        claude_version: Option<&'a str>,
        #[serde(flatten)]
        tally: TallyFigures,
        rows: Vec<Row<'a>>,
        mitigations: &'a [Judgement],
    }
    let Summary { launch, rows, tally } = summary;
    let rows = rows.iter().map(|row| Row {
        query_source: Some(&*row.source).filter(|source| !source.is_empty()),
        model: Some(&*row.model).filter(|model| !model.is_empty()),
        figures: (&row.totals).into(),
    });
    let document = Document {
        schema: SCHEMA,
        launch: &launch.id,
        coverage: launch.coverage,
        notes: launch.notes.iter().map(Into::into).collect(),
        claude_version: launch.version.as_deref(),
        tally: tally.into(),
        rows: rows.collect(),
        mitigations: &launch.verdicts,
    };
    pretty(out, &document)
}

pub fn report(mut out: impl Write, report: &Report) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        schema: u32,
        by: String,
        since: Option<String>,
        until: Option<String>,
        time_zone: &'a str,
        launches: &'a Launches,
        #[serde(flatten)]
        tally: TallyFigures,
        #[serde(serialize_with = "groups")]
        groups: &'a [Group],
    }
    let document = Document {
        schema: SCHEMA,
        by: dimension_name(report.by),
        since: report.since.map(|day| day.to_string()),
        until: report.until.map(|day| day.to_string()),
        time_zone: &report.time_zone,
        launches: &report.launches,
        tally: (&report.tally).into(),
        groups: &report.groups,
    };
    serde_json::to_writer(&mut out, &document)?;
    writeln!(out)
}

fn groups<S: Serializer>(groups: &[Group], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Keyed<'a> {
        key: &'a str,
        #[serde(flatten)]
        tally: TallyFigures,
    }
    serializer.collect_seq(groups.iter().map(|g| Keyed { key: &g.key, tally: (&g.tally).into() }))
}

pub fn pretty(mut out: impl Write, document: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, document)?;
    writeln!(out)
}
