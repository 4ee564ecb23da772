//! `spillway queue`, `address`, `settings`, `connection`, `cluster` and `top`. They use only the public admin API.

mod address;
mod api;
mod cluster;
mod connection;
mod operator;
mod queue;
mod settings;
mod show;
mod target;
mod tls;
mod top;

use anyhow::Result;
pub use api::{Api, ApiError};
use operator::Operator;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List, browse, purge, move, retry, pause and rewind queues
    Queue(Group<queue::Command>),
    /// See who is paging, blocked or dropping, and block producers by hand
    Address(Group<address::Command>),
    /// Show and change address settings, with effect at once
    Settings(Group<settings::Command>),
    /// List and end connections, consumers and transactions
    Connection(Group<connection::Command>),
    /// See the nodes of a cluster, add and remove them, and move the lead
    Cluster(Group<cluster::Command>),
    /// Watch alarms and the busiest queues
    Top(top::Top),
}

#[derive(clap::Args)]
pub struct Group<T: clap::Subcommand> {
    #[command(subcommand)]
    command: T,
    #[command(flatten)]
    operator: Operator,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Command::Queue(Group { command, operator }) => command.run(&operator),
            Command::Address(Group { command, operator }) => command.run(&operator),
            Command::Settings(Group { command, operator }) => command.run(&operator),
            Command::Connection(Group { command, operator }) => command.run(&operator),
            Command::Cluster(Group { command, operator }) => command.run(&operator),
            Command::Top(top) => top.run(),
        }
    }
}
