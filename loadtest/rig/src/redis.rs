use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{Port, Process, Signal, find_program};

/// A `redis-server` with a port and a directory of its own, which it keeps across restarts.
/// Signals, exit and output come from [`Process`].
#[derive(Debug)]
pub struct Redis {
    process: Process,
    args: Vec<String>,
    port: Port,
    directory: TempDir,
}

impl Redis {
    /// A server that saves nothing, so that it restarts empty unless it was told to `SAVE`.
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// A server that keeps every acknowledged write, even if it is killed.
    pub async fn start_persistent() -> Result<Self> {
        // The kernel keeps what a killed process has written, so no fsync is needed.
        Self::start_with(&["--appendonly", "yes", "--appendfsync", "no"]).await
    }

    /// `args` follow the rig's own, and so override them.
    pub async fn start_with(args: &[&str]) -> Result<Self> {
        Self::start_on(Port::reserve()?, args).await
    }

    pub async fn start_on(port: Port, args: &[&str]) -> Result<Self> {
        let directory = TempDir::with_prefix("segue-redis-")?;
        // Sentinel needs a file to rewrite.
        std::fs::write(directory.path().join("redis.conf"), "")?;
        let args: Vec<_> = args.iter().map(ToString::to_string).collect();
        let process = run(&port, directory.path(), &args).await?;
        Ok(Self { process, args, port, directory })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// `redis://127.0.0.1:N`
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Runs one command through `redis-cli` and returns what that prints. An error reply is an error.
    pub async fn cli(&self, command: &[&str]) -> Result<String> {
        let output = tokio::process::Command::new(find_program("redis-cli")?)
            .args(["-e", "-h", "127.0.0.1", "-p", &self.port.number().to_string()])
            .args(command)
            .kill_on_drop(true)
            .output();
        let output = tokio::time::timeout(crate::PATIENCE, output).await??;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned();
        ensure!(output.status.success(), "redis-cli {}: {text}", command.join(" "));
        Ok(text)
    }

    /// The number that follows `prefix` at the start of a line in this section of `INFO`, if there is such a line.
    pub async fn figure(&self, section: &str, prefix: &str) -> Result<Option<usize>> {
        let info = self.cli(&["INFO", section]).await?;
        let value = info.lines().find_map(|line| line.strip_prefix(prefix)?.split(',').next());
        Ok(value.map(|value| value.trim().parse()).transpose()?)
    }

    /// Waits until this replica has a copy of its primary's data.
    pub async fn wait_replicating(&self) -> Result<()> {
        self.wait_for("a link to its primary", || async {
            self.cli(&["info", "replication"])
                .await
                .ok()
                .filter(|info| info.contains("master_link_status:up"))
        })
        .await
        .map(drop)
    }

    pub async fn stop(&self) -> Result<()> {
        self.end(Signal::TERM).await.map(drop)
    }

    pub async fn kill(&self) -> Result<()> {
        self.end(Signal::KILL).await.map(drop)
    }

    /// Kills the server if it still runs, and starts it again from whatever it saved.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill().await?;
        self.process = run(&self.port, self.directory.path(), &self.args).await?;
        Ok(())
    }
}

impl Deref for Redis {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

async fn run(port: &Port, directory: &Path, args: &[String]) -> Result<Process> {
    let mut command = Command::new(find_program("redis-server")?);
    command
        .current_dir(directory)
        .args(["redis.conf", "--bind", "127.0.0.1", "--port", &port.number().to_string(), "--save", ""])
        .args(args);
    let process = Process::spawn(command)?;
    // The log tells when it is ready whatever password or TLS the caller has set up.
    let is_ready = |line: &String| line.contains("Ready to accept") || line.contains("Sentinel ID is");
    process.wait_for("readiness", || async { process.lines().into_iter().find(is_ready) }).await?;
    Ok(process)
}
