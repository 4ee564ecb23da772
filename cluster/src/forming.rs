//! How nodes that belong to no cluster become one.
//!
//! One of them founds it on its own checkpoint, which the others then get as a snapshot. It does so only when every node
//! has said that it belongs to none. A majority would not do: two that have lost their data must not start afresh while
//! the third, which has it, is away.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::type_config::alias::{CommittedLeaderIdOf, StoredMembershipOf};
use spillway_broker::replica;
use tokio::time::sleep;

use crate::Error;
use crate::node::Node;
use crate::peer::{Card, Purpose, Standing};
use crate::types::{LogId, Mark, Member, Types};

const ASK_EVERY: Duration = Duration::from_millis(100);

impl Node {
    /// Fails if somebody else answers at its address.
    pub async fn ask_for_card(&self, member: &Member) -> std::io::Result<Card> {
        let card: Card = self.call(None, member, Purpose::Introduce).await?;
        let stranger = format!("node {:?} answers at the address of {:?}", card.name, member.name);
        Some(card).filter(|card| card.name == member.name).ok_or_else(|| std::io::Error::other(stranger))
    }

    /// Returns once the node has a cluster, or is empty and knows of one that can take it in.
    pub async fn find_cluster(&self) -> Result<(), Error> {
        let mut logged = String::new();
        while self.card().standing != Standing::Member {
            let answers = join_all(self.settings.others().map(|member| self.ask_for_card(member))).await;
            let silence = answers.iter().find_map(|answer| answer.as_ref().err().map(ToString::to_string));
            let cards = Vec::from_iter(answers.into_iter().flatten().chain([self.card()]));
            let with = |standing| cards.iter().filter(move |card| card.standing == standing).map(|card| &card.name);
            let has_cluster = with(Standing::Member).next().is_some();
            if self.card().standing == Standing::Seed && (has_cluster || with(Standing::Seed).count() > 1) {
                return Err(Error::Refused(
                    "this node has the data of a lone broker, and so has another, or the cluster exists already. \
                     Start it with an empty folder, or run `spillway data restore` to use it alone again"
                        .into(),
                ));
            }
            let founder = with(Standing::Seed).next().or_else(|| with(Standing::Empty).min());
            match silence {
                _ if has_cluster => return Ok(()),
                None if founder == Some(&self.settings.node) => self.found(&cards).await?,
                Some(silence) if silence != logged => {
                    tracing::info!("a new cluster needs all its nodes, so this one waits for {silence}");
                    logged = silence;
                }
                _ => sleep(ASK_EVERY).await,
            }
        }
        Ok(())
    }

    async fn found(&self, cards: &[Card]) -> Result<(), Error> {
        let members = BTreeMap::from_iter(cards.iter().map(|card| (card.id, self.settings.nodes[&card.name].clone())));
        let first = LogId::new(CommittedLeaderIdOf::<Types> { term: 0, node_id: 0 }, 0);
        let mark = Mark::at(first, StoredMembershipOf::<Types>::new(Some(first), members.into()));
        tracing::info!("founding a cluster of {} nodes", cards.len());
        Ok(self.feeder.rework(move |disk| replica::set_mark(disk, mark.encode())).await?)
    }
}
