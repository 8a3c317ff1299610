//! Reads the command line and the environment, and turns the signals that stop a node into calls.

use std::{collections::HashMap, io, process::ExitCode, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};
use clap::ArgMatches;
use clap_complete::Shell;
use listenfd::ListenFd;
use segue::{
    commands::{self, Launch},
    config::Config,
    lifecycle::Lifecycle,
    server::Capacity,
    telemetry::traces::TraceSettings,
};
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

/// Faster than the system's on small allocations, and gives back what a burst has used.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAILED: u8 = 1;
const BAD_SETTINGS: u8 = 2;

fn main() -> ExitCode {
    let matches = commands::cli().get_matches();
    let (command, flags) = matches.subcommand().expect("a subcommand is required");
    match run(command, flags) {
        Ok(()) => ExitCode::SUCCESS,
        Err((code, error)) => {
            eprintln!("error: {error:#}");
            ExitCode::from(code)
        }
    }
}

fn run(command: &str, flags: &ArgMatches) -> Result<(), (u8, anyhow::Error)> {
    let (bad_settings, failed) = (|error| (BAD_SETTINGS, error), |error| (FAILED, error));
    if command == "completions" {
        let shell = *flags.get_one::<Shell>("shell").expect("the shell is required");
        clap_complete::generate(shell, &mut commands::cli(), "segue", &mut io::stdout());
        return Ok(());
    }
    let config = Config::load(flags, &variables()).map_err(bad_settings)?;
    match command {
        "token" => return commands::token(&config, flags).map_err(bad_settings),
        "health" => return block_on(commands::health(&config)).map_err(failed),
        _ => {}
    }
    config.require_api_key().map_err(bad_settings)?;
    let capacity = Capacity::claim(&config.settings).map_err(bad_settings)?;
    let traces = TraceSettings::read(&variables()).map_err(bad_settings)?;
    match command {
        "check" => {
            config.warnings.iter().for_each(|warning| eprintln!("warning: {}", warning.advice));
            block_on(commands::check(&config))
        }
        _ => serve(config, capacity, traces),
    }
    .map_err(failed)
}

fn variables() -> HashMap<String, String> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = Runtime::new()?;
    let outcome = runtime.block_on(command);
    // Dropping it would wait for a name lookup that hangs.
    runtime.shutdown_background();
    outcome
}

fn serve(config: Config, capacity: Capacity, traces: Option<TraceSettings>) -> Result<()> {
    // Before any thread exists, since this changes the environment.
    let systemd_socket =
        ListenFd::from_env().take_tcp_listener(0).context("the socket from systemd is unusable")?;
    keep_returning_memory()?;
    block_on(async {
        let (lifecycle, stop_now) = (Lifecycle::new(), CancellationToken::new());
        watch_signals(lifecycle.clone(), stop_now.clone())?;
        commands::serve(
            config,
            Launch {
                lifecycle,
                stop_now,
                systemd_socket,
                capacity,
                traces,
                command_line: std::env::args_os().collect(),
            },
        )
        .await
    })
}

/// Has the allocator give back what a burst has used, within about a tenth of a second.
fn keep_returning_memory() -> io::Result<()> {
    // In milliseconds. It waits four times as long for most of its memory.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 20);
    // It looks for such pages only while it is in use, so a node that goes quiet has to remind it.
    let collect = || loop {
        thread::sleep(Duration::from_millis(50));
        mimalloc::collect(false);
    };
    thread::Builder::new().name("memory".into()).spawn(collect).map(drop)
}

/// Platforms repeat SIGTERM, so only a person's second Ctrl-C cuts a drain short.
fn watch_signals(lifecycle: Arc<Lifecycle>, stop_now: CancellationToken) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::spawn(async move {
        let mut interrupted = false;
        loop {
            tokio::select! {
                _ = terminate.recv() => lifecycle.request_stop("SIGTERM"),
                _ = interrupt.recv() => match std::mem::replace(&mut interrupted, true) {
                    false => lifecycle.request_stop("SIGINT"),
                    true => stop_now.cancel(),
                },
            }
        }
    });
    Ok(())
}
