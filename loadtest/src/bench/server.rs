//! Starts a target and its store.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use segue_rig::{Port, Process, Redis, find_program};
use tempfile::TempDir;

use super::address::Address;
use super::centrifugo;
use super::deliveries::Deliveries;
use super::options::Bench;
use super::publisher::RawPublisher;
use super::target::{API_KEY, Feature, Target};
use crate::binary::{existing, find_gateway};
use crate::protocols::Protocols;
use crate::tls::{Certificate, TlsClient};

const SERVER_CORE: &str = "0";
const GENERATOR_CORE: &str = "1";
const BOTH_CORES: &str = "0,1";

/// The settings that differ from Segue's defaults. They are variables, so that the caller's flags override them.
const SEGUE_SETTINGS: [(&str, &str); 7] = [
    ("SEGUE_API_KEY", API_KEY),
    ("SEGUE_PUBLIC_CHANNELS", "*"),
    ("SEGUE_MAX_CONNECTION_RATE", "1000000"),
    ("SEGUE_MAX_NEW_CHANNEL_RATE", "1000000"),
    // Publishers at full rate get more than the default 10,000 events ahead of subscribers.
    ("SEGUE_RETAIN_EVENTS", "1000000"),
    ("SEGUE_RETAIN_BYTES", "1000000000"),
    // The generator answers no pings, so every target's are set further apart than a run is long.
    ("SEGUE_HEARTBEAT", "5m"),
];

/// Where a server keeps events. It may outlive the server.
pub struct BenchStore {
    pub redis: Option<Redis>,
    directory: TempDir,
}

impl BenchStore {
    pub async fn start(target: Target) -> Result<Self> {
        let redis = if target.uses_redis() { Some(Redis::start().await?) } else { None };
        Ok(Self { redis, directory: TempDir::with_prefix("segue-bench-")? })
    }
}

pub struct Server {
    pub process: Process,
    address: Address,
    _port: Port,
    _certificate: Option<Certificate>,
}

impl Server {
    pub async fn start(
        options: &Bench,
        target: Target,
        feature: Option<Feature>,
        store: &BenchStore,
    ) -> Result<Self> {
        let certificate = (feature == Some(Feature::Tls)).then(Certificate::generate).transpose()?;
        let tls =
            certificate.as_ref().map(|certificate| TlsClient::trusting(&certificate.file())).transpose()?;
        let compression = feature == Some(Feature::Compression);
        let (port, directory) = (Port::reserve()?, store.directory.path());
        let mut command = Command::new(if options.unpinned { "env" } else { "taskset" });
        if !options.unpinned {
            command.args(["-c", if target == Target::BothCores { BOTH_CORES } else { SERVER_CORE }]);
        }
        command.arg(program(options, target)?).current_dir(directory);
        command
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"SEGUE_")));
        let (address, redis_url) = (port.address().to_string(), store.redis.as_ref().map(Redis::url));
        let peer_file = |name| std::path::absolute(options.peers.join(name));
        match target {
            Target::Segue
            | Target::Embedded
            | Target::BothCores
            | Target::SegueCentrifuge
            | Target::Baseline => {
                command.arg("serve").args(&options.gateway_flags).envs(SEGUE_SETTINGS);
                command.envs(certificate.iter().flat_map(Certificate::variables));
                command.envs(compression.then_some(("SEGUE_WEBSOCKET_COMPRESSION", "true")));
                command.envs((target == Target::SegueCentrifuge).then_some(("SEGUE_CENTRIFUGE", "true")));
                command.env("SEGUE_LISTEN", address).envs(redis_url.map(|url| ("SEGUE_REDIS_URL", url)))
            }
            Target::Floor => command.arg(address),
            Target::Centrifugo => {
                let config =
                    centrifugo::config(port.address(), redis_url, API_KEY, certificate.as_ref(), compression);
                fs::write(directory.join("centrifugo.json"), config.to_string())?;
                command.args(["--config", "centrifugo.json"])
            }
            Target::Bun => command.arg(peer_file("bun.js")?).arg(port.number().to_string()),
            Target::Socketio => {
                command.arg(peer_file("socketio.js")?).arg(port.number().to_string()).args(redis_url)
            }
            Target::Nchan => {
                let template =
                    fs::read_to_string(peer_file("nchan.conf")?).context("cannot read nchan.conf")?;
                fs::write(directory.join("nchan.conf"), template.replace("ADDRESS", &address))?;
                command.args(["-e", "stderr", "-c", "nchan.conf", "-p"]).arg(directory)
            }
        };
        let protocols = Protocols { tls, compression, http2: false };
        let address = Address { socket: port.address(), protocols, compressed: Arc::default() };
        let server =
            Self { process: Process::spawn(command)?, address, _port: port, _certificate: certificate };
        server.process.wait_for("a first publish", || async { server.probe(target).await.ok() }).await?;
        Ok(server)
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Publishes on channel 0, which rows leave alone.
    async fn probe(&self, target: Target) -> Result<()> {
        let deliveries = RefCell::new(Deliveries::new(1)?);
        let mut publisher = RawPublisher::connect(target, self.address()).await?;
        publisher.publish(&deliveries, &[0], Instant::now()).await.map(drop)
    }
}

/// Fails with the fix if the target is not installed.
pub fn program(options: &Bench, target: Target) -> Result<PathBuf> {
    let installed = |name: &str| -> Result<PathBuf> {
        let path = options.peers.join(name);
        ensure!(
            path.exists(),
            "{} is missing: run loadtest/peers/install, or pass --targets segue,embedded",
            path.display()
        );
        Ok(path)
    };
    let path = match target {
        Target::Segue | Target::Embedded | Target::BothCores | Target::SegueCentrifuge => {
            find_gateway(options.binary.as_deref())
        }
        Target::Baseline => {
            existing(options.baseline.as_deref().context("the target `baseline` needs --baseline")?)
        }
        Target::Floor => installed("dist/floor"),
        Target::Centrifugo => installed("dist/centrifugo"),
        Target::Bun => installed("node_modules/.bin/bun"),
        Target::Socketio => installed("node_modules/socket.io").and_then(|_| find_program("node")),
        Target::Nchan => installed("nchan.conf").and_then(|_| find_program("nginx")),
    }?;
    Ok(std::path::absolute(path)?)
}

/// Pins this process, and with it every Redis that it starts.
pub fn pin_generator() -> Result<()> {
    let pid = std::process::id().to_string();
    let output = Command::new("taskset").args(["-a", "-p", "-c", GENERATOR_CORE, &pid]).output();
    ensure!(
        output.is_ok_and(|output| output.status.success()),
        "taskset cannot pin this process to core {GENERATOR_CORE}: pass --unpinned"
    );
    Ok(())
}
