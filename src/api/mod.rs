//! The HTTP API. `routes` lists every route.

mod admin;
mod answers;
mod backend;
mod bodies;
mod budget;
mod caller;
mod centrifuge;
mod control;
mod cors;
mod handshake;
mod health;
mod limits;
mod openapi;
mod pages;
mod problem;
mod query;
mod routes;
mod schemas;
mod state;
mod subscribe;

pub use self::{
    answers::Answers,
    bodies::Bodies,
    budget::{Pace, Share},
    caller::Peer,
    query::Query,
    routes::Routers,
    state::Api,
    subscribe::{HandoffMark, is_subscribe},
};
