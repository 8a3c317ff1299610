//! Log lines on standard error. Each has an `event` field that names it.

use std::{
    fmt::Display,
    io::{self, IsTerminal},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer, Registry,
    filter::{Targets, dynamic_filter_fn},
    fmt,
    layer::SubscriberExt,
    reload,
    util::SubscriberInitExt,
};

use crate::{
    config::{LogFormat, Settings},
    lifecycle::Report,
};

/// The lines that scripts wait for, which no log level hides.
const LIFECYCLE_TARGETS: [&str; 5] =
    ["segue::upgrade", "segue::lifecycle", "segue::commands", "segue::reload", LAST_LINE];
const LAST_LINE: &str = "segue::exit";

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static EXITING: AtomicBool = AtomicBool::new(false);

tokio::task_local! {
    /// The id of the request that this task is answering.
    pub static REQUEST: String;
}

/// An id for a request and for the connection that it opens. It is unique across nodes.
pub fn id(node: impl Display, number: u64) -> String {
    format!("{node}-{number}")
}

pub fn current_request() -> Option<String> {
    REQUEST.try_with(String::clone).ok()
}

pub fn init(settings: &Settings) {
    let terminal = io::stderr().is_terminal();
    let format = settings.log_format.unwrap_or(if terminal { LogFormat::Text } else { LogFormat::Json });
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Json => {
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
        LogFormat::Text => lines.with_ansi(terminal).boxed(),
    };
    let (ours, handle) = reload::Layer::new(filter(settings.log_level));
    FILTER.get_or_init(|| handle);
    let before_exit = dynamic_filter_fn(|line, _| !EXITING.load(SeqCst) || line.target() == LAST_LINE);
    tracing_subscriber::registry().with(lines.with_filter(before_exit).with_filter(ours)).init();
}

pub fn set_level(level: LevelFilter) {
    if let Some(handle) = FILTER.get() {
        handle.reload(filter(level)).expect("the global subscriber is never dropped");
    }
}

/// Libraries stay silent at every level: they log whole frames and URLs, tokens included.
fn filter(level: LevelFilter) -> Targets {
    Targets::new()
        .with_target("segue", level)
        .with_targets(LIFECYCLE_TARGETS.map(|target| (target, level.max(LevelFilter::INFO))))
}

#[derive(PartialEq, Eq)]
pub enum LastLine {
    Written,
    LeftToAnotherThread,
}

/// Writes `shutdown_completed`, after which nothing is logged.
pub fn last_line(report: &Report) -> LastLine {
    if EXITING.swap(true, SeqCst) {
        return LastLine::LeftToAnotherThread;
    }
    tracing::info!(
        target: LAST_LINE,
        event = "shutdown_completed",
        reason = report.reason,
        duration_ms = report.duration_ms,
        forced = report.forced,
        connections_at_start = report.connections_at_start,
        connections_terminated = report.connections_terminated,
        connections_passed = report.connections_passed,
        active_requests_at_start = report.active_requests_at_start,
        requests_aborted = report.requests_aborted,
        jobs_requeued = report.jobs_requeued,
        resource_close_failures = report.resource_close_failures,
    );
    LastLine::Written
}
