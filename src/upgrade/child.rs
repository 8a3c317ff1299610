//! Starts a successor on SIGUSR2.

use std::{ffi::OsString, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    config::{Settings, SharedConfig, names},
    lifecycle::{Lifecycle, Listening, State},
};

/// A successor that has not taken the listeners by now is hung, and is in the way of the next attempt.
const START_TIME: Duration = Duration::from_secs(30);

/// The successor that this node has started itself, while there is one.
pub struct Child {
    /// As the node was started. The path is not resolved, so that a link which is swapped leads to the new binary.
    command_line: Vec<OsString>,
    pid: Mutex<Option<u32>>,
}

impl Child {
    pub fn new(command_line: Vec<OsString>) -> Arc<Self> {
        Arc::new(Self { command_line, pid: Mutex::default() })
    }

    pub(super) fn is(&self, pid: Pid) -> bool {
        *self.pid.lock() == Some(pid.as_raw_pid().unsigned_abs())
    }

    pub fn start_on_signal(self: &Arc<Self>, config: SharedConfig, lifecycle: Arc<Lifecycle>) -> Result<()> {
        let (child, mut signals) = (self.clone(), signal(SignalKind::user_defined2())?);
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                child.start(&config.get().settings, &lifecycle);
            }
        });
        Ok(())
    }

    /// Starts a successor, or logs why that is not possible.
    fn start(self: &Arc<Self>, settings: &Settings, lifecycle: &Arc<Lifecycle>) {
        match self.spawn(settings, lifecycle) {
            Ok(process) => drop(tokio::spawn(self.clone().watch(process, lifecycle.clone()))),
            Err(error) => tracing::error!(event = "upgrade_failed", error = format!("{error:#}")),
        }
    }

    fn spawn(&self, settings: &Settings, lifecycle: &Lifecycle) -> Result<tokio::process::Child> {
        ensure!(
            std::process::id() != 1,
            "this node is PID 1, so its container would end with it, successor and all"
        );
        ensure!(settings.upgrade_socket.is_some(), "SIGUSR2 needs {}", names("upgrade_socket"));
        ensure!(lifecycle.state() == State::Ready, "this node is {}", lifecycle.state().as_str());
        let mut pid = self.pid.lock();
        ensure!(pid.is_none() && lifecycle.listening() == Listening::Alone, "an upgrade is under way");
        let [program, arguments @ ..] = &self.command_line[..] else {
            bail!("this node has no command line")
        };
        let process = Command::new(program).args(arguments).spawn();
        let process = process.with_context(|| format!("cannot start {}", program.display()))?;
        *pid = process.id();
        tracing::info!(event = "successor_started", pid = *pid);
        Ok(process)
    }

    /// If the upgrade works, this process exits first.
    async fn watch(self: Arc<Self>, mut process: tokio::process::Child, lifecycle: Arc<Lifecycle>) {
        if timeout(START_TIME, process.wait()).await.is_err() && lifecycle.listening() == Listening::Alone {
            let _ = process.start_kill();
        }
        let status = process.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        *self.pid.lock() = None;
        tracing::error!(event = "successor_exited", status);
    }
}
