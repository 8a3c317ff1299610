use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::{PATIENCE, wait_until};

const KEPT_LINES: usize = 100_000;

/// How a process ended.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub at: Instant,
    /// Counted from the first signal that was sent to it, or else from its start.
    pub took: Duration,
}

/// A child whose standard output and error are collected, and which does not outlive this value.
///
/// Threads watch it, not tasks, so that its exit is timed well even while the runtime is busy.
#[derive(Debug)]
pub struct Process {
    name: String,
    pid: Pid,
    child: Arc<Mutex<Child>>,
    state: watch::Sender<State>,
    last_signal: Signal,
}

#[derive(Debug, Default)]
struct State {
    lines: VecDeque<String>,
    output_ended: bool,
    signalled: Option<Instant>,
    exit: Option<Exit>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        let (output, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let process = Self {
            name,
            pid: Pid::from_child(&child),
            child: Arc::new(Mutex::new(child)),
            state: watch::Sender::default(),
            last_signal: Signal::KILL,
        };
        process.collect(output);
        process.await_exit();
        Ok(process)
    }

    /// For a program with workers, which SIGKILL would orphan: dropping it sends SIGTERM first.
    pub(crate) fn with_workers(mut self) -> Self {
        self.last_signal = Signal::TERM;
        self
    }

    fn collect(&self, output: io::PipeReader) {
        let state = self.state.clone();
        thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                state.send_modify(|state| {
                    if state.lines.len() == KEPT_LINES {
                        state.lines.pop_front();
                    }
                    state.lines.push_back(String::from_utf8_lossy(&line).into_owned());
                });
            }
            state.send_modify(|state| state.output_ended = true);
        });
    }

    fn await_exit(&self) {
        let (pid, child, state, started) = (self.pid, self.child.clone(), self.state.clone(), Instant::now());
        thread::spawn(move || {
            // Reaping happens only under the lock, so a signal never goes to a reused pid.
            let exited = || waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            let _ = rustix::io::retry_on_intr(exited);
            let at = Instant::now();
            let Ok(status) = lock(&child).wait() else { return };
            state.send_modify(|state| {
                state.exit = Some(Exit { status, at, took: at - state.signalled.unwrap_or(started) });
            });
        });
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }

    /// Does nothing if the process has exited.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = lock(&self.child);
        if child.try_wait()?.is_none() {
            self.state.send_modify(|state| state.signalled = state.signalled.or(Some(Instant::now())));
            kill_process(self.pid, signal).with_context(|| format!("cannot signal {}", self.name))?;
            // Its threads run on for a moment after the signal has been sent.
            if signal == Signal::STOP {
                let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                rustix::io::retry_on_intr(|| waitid(WaitId::Pid(self.pid), stopped))?;
            }
        }
        Ok(())
    }

    /// `None` while it runs.
    pub fn exit(&self) -> Option<Exit> {
        self.state.borrow().exit
    }

    /// Waits until it has exited and its last line has been collected.
    pub async fn wait_exit(&self) -> Result<Exit> {
        let mut state = self.state.subscribe();
        let _ = timeout(PATIENCE, state.wait_for(|state| state.exit.is_some() && state.output_ended)).await;
        self.exit().with_context(|| format!("{} still runs after {PATIENCE:?}: {}", self.name, self.tail()))
    }

    /// Sends `signal` and waits for the exit.
    pub async fn end(&self, signal: Signal) -> Result<Exit> {
        self.signal(signal)?;
        self.wait_exit().await
    }

    /// What it has written so far to standard output and error.
    pub fn lines(&self) -> Vec<String> {
        self.state.borrow().lines.iter().cloned().collect()
    }

    /// Polls `check` until it gives a value. Fails with the process's last lines if it exits first.
    pub async fn wait_for<T, F>(&self, what: &str, check: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Option<T>>,
    {
        wait_until(&format!("{what} from {}", self.name), || async {
            let exit = self.exit().filter(|_| self.state.borrow().output_ended);
            match (check().await, exit) {
                (None, Some(exit)) => {
                    bail!("{} ended ({}) before {what}: {}", self.name, exit.status, self.tail())
                }
                (value, _) => Ok(value),
            }
        })
        .await
    }

    fn tail(&self) -> String {
        let lines: Vec<_> = self.lines().into_iter().filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(5)..].join(" | ")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.signal(self.last_signal);
        let limit = Instant::now() + Duration::from_secs(10);
        let mut child = lock(&self.child);
        while matches!(child.try_wait(), Ok(None)) && Instant::now() < limit {
            thread::sleep(Duration::from_millis(2));
        }
        let _ = child.kill();
    }
}

fn lock(child: &Mutex<Child>) -> MutexGuard<'_, Child> {
    child.lock().unwrap_or_else(PoisonError::into_inner)
}
