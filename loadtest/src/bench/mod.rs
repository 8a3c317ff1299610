//! `bench`: one generator gives Segue and its peers the same work, and counts every delivery.

mod address;
mod answer;
mod centrifugo;
mod deliveries;
mod goals;
mod leaks;
mod options;
mod publisher;
mod report;
mod rows;
mod run;
mod server;
mod stamp;
mod subscriber;
mod target;
mod work;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::task::LocalSet;

pub use self::options::Bench;
use self::report::Outcome;
use self::rows::{ROWS, Row, Work};
use self::run::BenchRun;
use self::server::BenchStore;
use self::target::Target;
use self::work::Backlog;
use crate::flags::flag_value;
use crate::output::say;

/// Descriptors for publishers and everything else but subscribers.
const SPARE_FILES: usize = 400;
/// How much of a server's log the JSON file keeps, from its end.
const KEPT_LOG_LINES: usize = 100;

/// Fails only if a run of Segue does. A peer's failure and a missed goal only show in the tables.
pub async fn run(options: &Bench) -> Result<ExitCode> {
    let is_chosen = |row: &&Row| options.rows.iter().any(|name| name == row.name || name == row.group);
    let rows: Vec<_> =
        ROWS.iter().filter(is_chosen).filter(|row| !row.targets(&options.targets).is_empty()).collect();
    prepare(options, &rows)?;

    let mut outcomes = Vec::new();
    print(&format!("{}\n\n", conditions(options)));
    for rows in rows.chunk_by(|row, next| row.is_compared_with(next)) {
        measure_rows(options, rows, &mut outcomes).await;
        // Row by row, so that an interrupted benchmark leaves what it has.
        for row in rows {
            print(&report::row_table(row, &row.targets(&options.targets), &outcomes));
        }
        save(options, &outcomes)?;
    }
    print(&report::goal_table(&outcomes));
    print(&report::baseline_table(&outcomes));
    let has_failed = outcomes.iter().any(|run| run.target.is_segue() && run.failure.is_some());
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Checks the limits and programs that the rows need, before any of them runs.
fn prepare(options: &Bench, rows: &[&Row]) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "bench reads /proc, and so runs on Linux only");
    ensure!(!rows.is_empty(), "none of these --targets can do any of these --rows");
    // Children inherit the raised limit.
    let open_files = rlimit::increase_nofile_limit(1 << 20)?;
    for row in rows {
        let needed = (options.scaled(row.connections) + SPARE_FILES) as u64;
        ensure!(
            needed <= open_files,
            "{} needs {needed} open files and the limit is {open_files}: raise it with `ulimit -n {needed}`, or lower --scale",
            row.name
        );
        for target in row.targets(&options.targets) {
            server::program(options, target)?;
        }
    }
    save(options, &[])?;
    if options.unpinned { Ok(()) } else { server::pin_generator() }
}

fn conditions(options: &Bench) -> String {
    let Bench { runs, seconds, scale, .. } = options;
    let cores =
        if options.unpinned { "nothing pinned" } else { "the server on one core and the rest on another" };
    let mut text = format!("Median (least to most) of {runs} runs of {seconds} s, with {cores}.");
    if *scale < 1.0 {
        text += &format!(" **Connections, channels and cycles are {scale} times what the titles say.**");
    }
    if cfg!(debug_assertions) {
        text += " **The generator is a debug build.**";
    }
    text
}

/// All of the rows' targets take turns, so that a machine whose speed drifts favours none.
async fn measure_rows(options: &Bench, rows: &[&Row], outcomes: &mut Vec<Outcome>) {
    let mut turns: Vec<_> = (rows.iter())
        .flat_map(|&row| row.targets(&options.targets).into_iter().map(move |target| (row, target)))
        .collect();
    let mut filled = HashMap::new();
    let runs = if rows[0].group == "leaks" { 1 } else { options.runs };
    for number in 1..=runs {
        for &(row, target) in &turns {
            let start = Instant::now();
            let mut outcome = Outcome {
                row: row.name,
                target,
                failure: None,
                counts: deliveries::DeliveryCounts::default(),
                generator_was_the_limit: false,
                figures: Vec::new(),
                log: Vec::new(),
            };
            // Each run has its own task set, so that the run's sockets are closed when it is over.
            let done = LocalSet::new().run_until(measure(options, row, &mut filled, &mut outcome)).await;
            outcome.failure = done.err().map(|error| format!("{error:#}").replace(char::is_control, " "));
            let verdict = outcome.failure.as_deref().unwrap_or("ok");
            say(&format!(
                "{} {number}/{runs} {}: {verdict}, {:.1?}",
                row.name,
                flag_value(&target),
                start.elapsed()
            ));
            outcomes.push(outcome);
        }
        // No target always goes first.
        turns.rotate_left(1);
    }
}

async fn measure(
    options: &Bench,
    row: &Row,
    filled: &mut HashMap<(&'static str, Target), (BenchStore, Backlog)>,
    outcome: &mut Outcome,
) -> Result<()> {
    let target = outcome.target;
    let (connections, channels) = (options.scaled(row.connections), options.scaled(row.channels));
    let fresh;
    let (store, backlog) = match (row.work, filled.entry((row.name, target))) {
        (Work::Resume { events }, Entry::Vacant(entry)) => {
            let store = BenchStore::start(target).await?;
            let filler = BenchRun::start(options, target, row.feature, &store, channels).await?;
            let backlog = work::fill(&filler, channels, events).await?;
            drop(filler);
            let (store, backlog) = entry.insert((store, backlog));
            (&*store, Some(&*backlog))
        }
        (_, Entry::Occupied(entry)) => {
            let (store, backlog) = entry.into_mut();
            (&*store, Some(&*backlog))
        }
        (_, Entry::Vacant(_)) => {
            fresh = BenchStore::start(target).await?;
            (&fresh, None)
        }
    };

    let mut run = BenchRun::start(options, target, row.feature, store, channels).await?;
    let done = match row.work {
        Work::FanOut { publishers } => work::fan_out(&mut run, connections, publishers).await,
        Work::Paced { rate } => work::paced(&mut run, connections, rate).await,
        Work::Quiet(transport) => work::quiet(&mut run, transport, connections.max(2)).await,
        Work::Channels => work::channels(&mut run, channels, connections).await,
        Work::PacedChannels { rate } => work::paced_channels(&mut run, channels, rate).await,
        Work::Accept => work::accept(&mut run, channels).await,
        Work::Resume { .. } => work::resume(&mut run, connections, backlog.context("no backlog")?).await,
        Work::Neighbour => work::neighbour(&mut run, connections).await,
        Work::Churn => leaks::churn(&mut run, channels).await,
        Work::Largest => leaks::largest(&mut run, connections).await,
    };
    outcome.counts = run.deliveries.borrow().counts();
    outcome.generator_was_the_limit = run.generator_was_the_limit;
    outcome.figures = std::mem::take(&mut run.figures);
    let mut log = run.server.process.lines();
    outcome.log = log.split_off(log.len().saturating_sub(KEPT_LOG_LINES));
    done.with_context(|| match outcome.log.last() {
        Some(line) => format!("the server's last words were {line}"),
        None => "the server logged nothing".into(),
    })?;
    let deliveries::DeliveryCounts { owed, delivered, lost, mismatched_subscribers } = outcome.counts;
    ensure!(
        mismatched_subscribers == 0,
        "{lost} deliveries were lost: {delivered} of {owed} came, and {mismatched_subscribers} subscribers did not get exactly their events"
    );
    Ok(())
}

fn print(text: &str) {
    // Write the JSON file even if standard output is closed.
    let _ = io::stdout().write_all(text.as_bytes());
}

fn save(options: &Bench, outcomes: &[Outcome]) -> Result<()> {
    let Some(path) = &options.json else { return Ok(()) };
    let Bench { seconds, scale, unpinned, .. } = options;
    let all = json!({"seconds": seconds, "scale": scale, "pinned": !unpinned, "runs": outcomes});
    fs::write(path, format!("{all:#}\n")).with_context(|| format!("cannot write {}", path.display()))
}
