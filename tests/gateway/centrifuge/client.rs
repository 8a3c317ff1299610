//! A client of the JSON format, written from the protocol's description.

use std::collections::VecDeque;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::support::*;

pub fn request(node: &Node) -> Request {
    upgrade(node.get("/connection/websocket"))
}

pub struct Sdk {
    pub ws: Ws,
    last_id: u64,
    /// Pushes that came while a reply was awaited.
    pushes: VecDeque<Value>,
}

impl Sdk {
    pub async fn open(request: &Request) -> Self {
        Self::over(Ws::open(request).await)
    }

    pub fn over(ws: Ws) -> Self {
        Self { ws, last_id: 0, pushes: VecDeque::new() }
    }

    /// An empty token connects anonymously.
    pub async fn connect(node: &Node, token: &str) -> Self {
        let mut sdk = Self::open(&request(node)).await;
        sdk.call("connect", json!({"token": token})).await;
        sdk
    }

    pub async fn message(&mut self) -> Value {
        match self.ws.message().await {
            Some(Message::Text(text)) => serde_json::from_str(&text).unwrap(),
            other => panic!("{other:?} in place of a reply or a push"),
        }
    }

    pub async fn reply(&mut self, method: &str, request: Value) -> Value {
        self.last_id += 1;
        self.ws.send(json!({"id": self.last_id, method: request}).to_string()).await;
        loop {
            let message = self.message().await;
            if message["id"] == self.last_id {
                return message;
            }
            self.pushes.push_back(message);
        }
    }

    /// Gives the result of a command that must work.
    pub async fn call(&mut self, method: &str, request: Value) -> Value {
        let reply = self.reply(method, request).await;
        assert!(reply[method].is_object(), "{reply}");
        reply[method].clone()
    }

    /// Gives the error's code.
    pub async fn refused(&mut self, method: &str, request: Value) -> u64 {
        let reply = self.reply(method, request).await;
        assert!(reply["error"]["message"].is_string(), "{reply}");
        reply["error"]["code"].as_u64().unwrap()
    }

    pub async fn subscribe(&mut self, channel: &str) -> Value {
        self.call("subscribe", json!({"channel": channel})).await
    }

    /// `position` has an `offset` and an `epoch`. Gives `recovered`.
    pub async fn recover(&mut self, channel: &str, position: &Value) -> bool {
        let (offset, epoch) = (&position["offset"], &position["epoch"]);
        let request = json!({"channel": channel, "recover": true, "offset": offset, "epoch": epoch});
        let result = self.call("subscribe", request).await;
        assert_eq!(result["was_recovering"], true);
        result["recovered"] == true
    }

    pub async fn push(&mut self) -> Value {
        let message = match self.pushes.pop_front() {
            Some(message) => message,
            None => self.message().await,
        };
        assert!(message["push"].is_object(), "{message}");
        message["push"].clone()
    }

    /// Asserts that exactly these payloads come next, and gives the position after them.
    pub async fn publications(&mut self, data: impl IntoIterator<Item = u64>) -> Value {
        let mut offset = 0;
        for data in data {
            let push = self.push().await;
            assert_eq!(push["pub"]["data"], data, "{push}");
            assert!(std::mem::replace(&mut offset, push["pub"]["offset"].as_u64().unwrap()) < offset);
        }
        json!({"offset": offset, "epoch": "segue"})
    }

    pub async fn assert_no_push(&mut self) {
        self.call("ping", json!({})).await;
        assert!(self.pushes.is_empty(), "{:?}", self.pushes);
    }
}
