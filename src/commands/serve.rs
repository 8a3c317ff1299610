//! `segue serve`: starts a node, and takes it through its shutdown.

use std::{
    ffi::OsString,
    io::Write,
    net::SocketAddr,
    os::fd::OwnedFd,
    process,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{net::TcpListener, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    VERSION,
    api::Routers,
    config::{Config, SharedConfig},
    fleet::{DrainRecord, keep_balanced, watch_for_replacement},
    lifecycle::{Lifecycle, Listening, Shutdown},
    node::Node,
    server::{self, Capacity, Listeners, Ownership, Role, Server, Site},
    store, systemd,
    telemetry::{
        logs,
        traces::{self, TraceSettings},
    },
    upgrade::{self, Child, Takeover, UPGRADE, UPGRADE_FAILED},
};

/// Scrapers, probes and a few dashboards.
const ADMIN_SOCKETS: usize = 40;
/// Ample for reaching a store that is up. After this the node listens anyway, and says that it is starting.
const STORE_HEAD_START: Duration = Duration::from_millis(500);

/// What the process was given from outside.
pub struct Launch {
    pub lifecycle: Arc<Lifecycle>,
    /// Cancelled when the operator will not wait for the drain.
    pub stop_now: CancellationToken,
    pub systemd_socket: Option<std::net::TcpListener>,
    pub capacity: Capacity,
    pub traces: Option<TraceSettings>,
    /// For starting a successor.
    pub command_line: Vec<OsString>,
}

/// Returns only if the node cannot start.
pub async fn serve(config: Config, launch: Launch) -> Result<()> {
    logs::init(&config.settings);
    for warning in &config.warnings {
        tracing::warn!(event = warning.event, advice = warning.advice);
    }
    let store = store::open(&config.settings)?;
    let node =
        Node::new(SharedConfig::new(config), launch.lifecycle.clone(), store, launch.capacity.subscribers)?;
    let failure = run(&node, launch).await;
    // Otherwise the other nodes would wait for its answers until its lease ends.
    node.control.leave().await;
    failure
}

async fn run(node: &Arc<Node>, launch: Launch) -> Result<()> {
    let Launch { lifecycle, stop_now, systemd_socket, capacity, traces, command_line } = launch;
    node.start_reloading()?;
    let settings = &node.config.get().settings;
    traces.map(|traces| traces.start(&node.id, VERSION)).transpose()?;
    let (parts, child) = (upgrade_parts(node, capacity), Child::new(command_line));
    child.start_on_signal(node.config.clone(), lifecycle.clone())?;

    let ready = async {
        tokio::select! {
            () = node.become_ready() => {}
            _ = lifecycle.stop_requested() => {}
        }
    };
    let takeover = match &settings.upgrade_socket {
        Some(path) => Takeover::begin(&parts, path, ready).await?,
        None => None,
    };
    let (takeover, listeners) = takeover.unzip();
    let (listener, ownership, admin) = match listeners {
        Some(Listeners { public, ownership, admin }) => (public, ownership, serve_admin(&parts, admin)?),
        None => {
            let admin = serve_admin(&parts, server::bind_admin(settings)?)?;
            let (listener, ownership) = listen(node, systemd_socket).await?;
            (listener, ownership, admin)
        }
    };
    let (address, (admin_address, admin_copy)) = (listener.local_addr()?, admin.unzip());
    let upgrading = match settings.upgrade_socket.clone() {
        Some(path) => {
            let copies = [server::duplicate(&listener)?].into_iter().chain(admin_copy).collect();
            Some(upgrade::offer(parts.clone(), path, takeover, copies, ownership, child)?)
        }
        None => None,
    };
    announce(node, address, admin_address, capacity);
    node.statuses.start(address);
    let starting = tokio::spawn(start(node.clone()));
    node.start_ingest();
    tokio::spawn(keep_balanced(node.statuses.clone(), lifecycle.clone(), node.config.clone()));
    let listening = lifecycle.work.spawn(parts.public.clone().run(listener, ownership));

    let (reason, timing) = (lifecycle.stop_requested().await, node.config.get().timing);
    let shutdown = Arc::new(Shutdown::begin(&lifecycle, timing, reason));
    starting.abort();
    watch_deadline(shutdown.clone());
    // After an upgrade the service goes on, and systemd would stop the successor too.
    if reason != UPGRADE {
        systemd::notify("STOPPING=1");
    }
    // An upgrade that is under way spares the clients a move.
    if let Some(upgrading) = upgrading {
        let _ = timeout(timing.deadline / 8, upgrading).await;
    }
    let socket_is_shared = ownership != Ownership::Sole || lifecycle.listening() != Listening::Alone;
    if ownership != Ownership::Sole {
        // Clients that are told to move must not find this listener again.
        let _ = listening.await;
    }
    if stop_now.run_until_cancelled(shut_down(node, &shutdown, socket_is_shared)).await.is_none() {
        shutdown.force();
    }
    exit(&shutdown);
    std::future::pending().await
}

fn upgrade_parts(node: &Node, capacity: Capacity) -> Arc<upgrade::Parts> {
    let (Node { id, config, lifecycle, gate, .. }, routers) =
        (node, Routers::new(&node.api, node.statuses.clone()));
    let site =
        |role, routes| Site::new(id.clone(), config.clone(), lifecycle.clone(), role, routes, gate.clone());
    Arc::new(upgrade::Parts {
        config: config.clone(),
        lifecycle: lifecycle.clone(),
        hub: node.api.hub.clone(),
        publisher: node.publisher.clone(),
        public: Server::new(site(Role::Public, routers.public), capacity.sockets),
        admin: Server::new(site(Role::Admin, routers.admin), ADMIN_SOCKETS),
    })
}

/// Gives the listener's address, and a copy of it for a successor.
fn serve_admin(
    parts: &upgrade::Parts,
    listener: Option<TcpListener>,
) -> Result<Option<(SocketAddr, OwnedFd)>> {
    let Some(listener) = listener else { return Ok(None) };
    let serving = (listener.local_addr()?, server::duplicate(&listener)?);
    tokio::spawn(parts.admin.clone().run(listener, Ownership::Sole));
    Ok(Some(serving))
}

/// Opens the main listener, after giving the store a head start.
async fn listen(
    node: &Node,
    systemd_socket: Option<std::net::TcpListener>,
) -> Result<(TcpListener, Ownership)> {
    let settings = &node.config.get().settings;
    let ownership = match systemd_socket {
        Some(_) => Ownership::Systemd,
        None if settings.reuse_port => Ownership::ReusePort,
        None => Ownership::Sole,
    };
    // A client that finds no listener tries another node, while one that is refused waits for seconds.
    // On a shared socket it is left to the predecessor or the queue, for however long the store takes.
    tokio::select! {
        () = node.become_ready() => {}
        () = tokio::time::sleep(STORE_HEAD_START), if ownership == Ownership::Sole => {}
        _ = node.lifecycle.stop_requested() => {}
    }
    let listener = match systemd_socket {
        Some(socket) => server::adopt(socket)?,
        None => server::bind("listen", settings.listen, settings.reuse_port)?,
    };
    Ok((listener, ownership))
}

async fn start(node: Arc<Node>) {
    node.become_ready().await;
    tracing::info!(event = "ready");
    systemd::notify("READY=1");
}

fn announce(node: &Node, address: SocketAddr, admin_address: Option<SocketAddr>, capacity: Capacity) {
    tracing::info!(
        event = "listening",
        address = address.to_string(),
        admin_address = admin_address.map(|address| address.to_string()),
        node = &*node.id,
        version = VERSION,
        store = if node.config.get().settings.redis_url.is_some() { "redis" } else { "embedded" },
        max_connections = capacity.subscribers,
    );
    if node.config.get().settings.dev {
        let origin = format!("{}://{address}", node.config.get().scheme());
        let _ = write!(
            std::io::stdout(),
            "\nSegue is running for development. Open {origin}/ or try:\n\n\
             \x20 curl -N '{origin}/v1/sse?channel=demo'\n\
             \x20 curl {origin}/v1/publish -H 'Authorization: Bearer dev' -d '{{\"channel\":\"demo\",\"data\":\"hello\"}}'\n\n",
        );
    }
}

async fn shut_down(node: &Node, shutdown: &Shutdown, socket_is_shared: bool) {
    tokio::select! {
        biased;
        () = shutdown.drain(socket_is_shared) => {}
        () = watch_for_replacement(&node.statuses, &node.lifecycle), if shutdown.was_ready() => {}
    }
    let close_store = async {
        let record = DrainRecord::new(&node.id, node.config.get().timing.deadline, shutdown.report());
        let save = async { if shutdown.was_ready() { record.save(&node.publisher).await } else { Ok(()) } };
        let (saved, (), ()) = tokio::join!(save, node.statuses.finish(), node.control.leave());
        Ok(node.store.close().await.and(saved)?)
    };
    shutdown.close_store(close_store).await;
    shutdown.flush_telemetry(traces::flush(&shutdown.report())).await;
}

/// Ends the process by the deadline from a thread of its own, even if the runtime or standard error hangs.
fn watch_deadline(shutdown: Arc<Shutdown>) {
    let (give_up_at, gone_at) = shutdown.last_moments();
    let until = |moment: Instant| thread::sleep(moment.saturating_duration_since(Instant::now()));
    thread::spawn(move || {
        until(gone_at);
        process::exit(1);
    });
    thread::spawn(move || {
        until(give_up_at);
        shutdown.deadline_exceeded("the shutdown itself");
        exit(&shutdown);
    });
}

/// Returns if another thread is already doing the same.
fn exit(shutdown: &Shutdown) {
    let report = shutdown.report();
    if logs::last_line(&report) == logs::LastLine::Written {
        process::exit(if report.is_clean() && report.reason != UPGRADE_FAILED { 0 } else { 1 });
    }
}
