//! A TCP relay on loopback that fails as networks do.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::support::within;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// Connections are closed, new ones too.
    Cut,
    /// Nothing passes, and nothing is closed.
    Silent,
    /// Requests pass, and answers do not.
    Deaf,
    /// Everything passes until a request holds this text. Then the relay falls silent.
    SilentFrom(&'static str),
    /// The same, but only the connection of that request stops, for good.
    StuckFrom(&'static str),
}

#[derive(Clone, Copy)]
struct State {
    target: SocketAddr,
    fault: Fault,
    /// Connections with a lower number stay silent for good.
    forgotten_below: usize,
    connections: usize,
}

/// Relays until the test's runtime ends.
pub struct Relay {
    pub address: SocketAddr,
    state: watch::Sender<State>,
}

impl Relay {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state =
            watch::Sender::new(State { target, fault: Fault::None, forgotten_below: 0, connections: 0 });
        let relay = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let number = state.borrow().connections;
                state.send_modify(|state| state.connections += 1);
                tokio::spawn(connect(client, number, state.clone()));
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub fn cut(&self) {
        self.set(Fault::Cut);
    }

    pub fn fall_silent(&self) {
        self.set(Fault::Silent);
    }

    pub fn hold_answers(&self) {
        self.set(Fault::Deaf);
    }

    pub fn fall_silent_from(&self, text: &'static str) {
        self.set(Fault::SilentFrom(text));
    }

    /// Returns once a connection is stuck.
    pub async fn stick_at(&self, text: &'static str) {
        self.set(Fault::StuckFrom(text));
        let mut state = self.state.subscribe();
        within("the awaited request", state.wait_for(|state| state.fault == Fault::None)).await.unwrap();
    }

    pub async fn until_silent(&self) {
        let mut state = self.state.subscribe();
        within("the awaited request", state.wait_for(|state| state.fault == Fault::Silent)).await.unwrap();
    }

    /// What was held back is delivered late.
    pub fn restore(&self) {
        self.set(Fault::None);
    }

    /// As a NAT does: the connections so far never work again, and new ones do.
    pub fn forget_connections(&self) {
        self.state.send_modify(|state| state.forgotten_below = state.connections);
    }

    /// As a changed DNS record does, this affects new connections only.
    pub fn point_at(&self, target: SocketAddr) {
        self.state.send_modify(|state| state.target = target);
    }

    fn set(&self, fault: Fault) {
        self.state.send_modify(|state| state.fault = fault);
    }
}

async fn connect(client: TcpStream, number: usize, state: watch::Sender<State>) {
    let target = state.borrow().target;
    let Ok(server) = TcpStream::connect(target).await else { return };
    let [(from_client, to_client), (from_server, to_server)] = [client, server].map(|stream| {
        stream.set_nodelay(true).unwrap();
        stream.into_split()
    });
    let mut changes = state.subscribe();
    tokio::select! {
        biased;
        _ = changes.wait_for(|state| state.fault == Fault::Cut) => {}
        () = pass(from_client, to_server, true, number, &state) => {}
        () = pass(from_server, to_client, false, number, &state) => {}
    }
}

async fn pass(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    is_request: bool,
    number: usize,
    state: &watch::Sender<State>,
) {
    let (mut buffer, mut changes) = (vec![0; 64 << 10], state.subscribe());
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        let (bytes, fault) = (&buffer[..length], state.borrow().fault);
        let holds = |text| is_request && String::from_utf8_lossy(bytes).contains(text);
        match fault {
            Fault::SilentFrom(text) if holds(text) => state.send_modify(|state| state.fault = Fault::Silent),
            Fault::StuckFrom(text) if holds(text) => {
                state.send_modify(|state| state.fault = Fault::None);
                return std::future::pending().await;
            }
            _ => {}
        }
        let passes = |state: &State| {
            number >= state.forgotten_below
                && state.fault != Fault::Silent
                && (is_request || state.fault != Fault::Deaf)
        };
        drop(changes.wait_for(passes).await);
        if length == 0 || to.write_all(bytes).await.is_err() {
            return;
        }
    }
}
