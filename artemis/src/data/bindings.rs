//! The addresses and queues of an export, under the names by which their clients will look for them.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use anyhow::{Result, bail, ensure};
use spillway_broker::offline::{Loader, NewQueue};
use spillway_broker::{QueueId, QueueSpec, RoutingType, Selector};

use super::xml::{Tag, Xml};
use crate::names;

/// Artemis makes these for itself.
const INTERNAL: [&str; 2] = ["$sys.mqtt.sessions", "activemq.notifications"];
/// The exporter's name for a queue that was deleted while the journal still had its messages.
const DELETED: &str = "UndefinedQueue_";
/// As many as a broker can have.
const MAX_QUEUES: usize = 200_000;

pub struct Queue {
    pub id: QueueId,
    pub name: String,
    pub address: String,
    pub routing: RoutingType,
}

#[derive(Default)]
pub struct Bindings {
    /// By their names in Artemis.
    queues: HashMap<String, Queue>,
    pub notes: Vec<String>,
}

impl Bindings {
    pub fn read(xml: &mut Xml<impl Read>, loader: &mut Loader, declared: &[(String, QueueSpec)]) -> Result<Bindings> {
        // A new name must not be that of a queue further down, so all are read first.
        let (mut queues, mut taken) = (Vec::new(), HashSet::new());
        while let Some(tag) = xml.next()? {
            let name = tag.required("name")?;
            match tag.name() {
                "address-binding" | "queue-binding" if INTERNAL.contains(&name.as_str()) => {}
                "address-binding" => {
                    // With both types, or none, it is left to the client.
                    let routing = tag.optional("routing-types")?.and_then(|types| types.parse().ok());
                    loader.add_address(names::without_prefix(&name), routing)?;
                }
                "queue-binding" => {
                    ensure!(queues.len() < MAX_QUEUES, "there are over {MAX_QUEUES} queues");
                    ensure!(taken.insert(name.clone()), "the queue {name:?} is defined twice");
                    queues.push(tag);
                }
                other => bail!("expected <address-binding> or <queue-binding>, found <{other}>"),
            }
            xml.end()?;
        }
        let declared = declared.iter().map(|(name, spec)| (name.as_str(), spec)).collect();
        let mut bindings = Bindings::default();
        for tag in queues {
            xml.line = tag.line;
            bindings.add(&tag, &mut taken, &declared, loader)?;
        }
        Ok(bindings)
    }

    fn add(
        &mut self,
        tag: &Tag,
        taken: &mut HashSet<String>,
        declared: &HashMap<&str, &QueueSpec>,
        loader: &mut Loader,
    ) -> Result<()> {
        let (old, address) = (tag.required("name")?, tag.required("address")?);
        let routing = tag.parsed("routing-type", "ANYCAST or MULTICAST")?;
        let is_subscription = routing == RoutingType::Multicast && old != address && !declared.contains_key(&*old);
        let mut name = match is_subscription {
            true => names::multicast_queue(&old, true),
            false => names::without_prefix(&old).to_owned(),
        };
        if name != old && !taken.insert(name.clone()) {
            self.notes.push(format!("the queue {old:?} keeps its name, although its clients will ask for {name:?}"));
            name.clone_from(&old);
        } else if name.strip_suffix(":global") == Some(&old) {
            self.notes.push(format!(
                "the queue {old:?} is now the shared subscription {name:?}. To keep its name, declare it in the \
                 file given with --config"
            ));
        } else if name != old {
            self.notes.push(format!("the queue {old:?} is now {name:?}"));
        }

        let filter = tag.optional("filter-string")?.unwrap_or_default();
        let (stored, sender) = names::split_no_local(&filter);
        let selector = if is_subscription { names::jms_selector(stored) } else { stored.to_owned() };
        if selector != stored {
            // Artemis translates for Core and STOMP, but an AMQP client may have written these names itself.
            self.notes.push(format!("the subscription {name:?} must be resumed with the selector {selector:?}"));
        }
        let filter = Selector::parse(&selector).unwrap_or_else(|error| {
            self.notes.push(format!("the queue {name:?} has its messages, but not its filter {selector:?}: {error}"));
            None
        });
        let no_local = sender.map(|sender| self.client_of(&name, sender));
        let (address, declared) = (names::without_prefix(&address), declared.get(&*name).copied());
        let id = loader.add_queue(NewQueue { name: &name, address, routing, filter, no_local, declared })?;
        self.queues.insert(old, Queue { id, name, address: address.to_owned(), routing });
        Ok(())
    }

    /// For STOMP, Artemis excludes a connection that is long gone, and the client id is only in the queue's name.
    fn client_of(&mut self, queue: &str, sender: &str) -> String {
        if queue.strip_prefix(sender).is_some_and(|rest| rest.starts_with('.')) {
            return sender.to_owned();
        }
        let client = queue.split_once('.').filter(|(_, name)| !name.contains('.'));
        let client = client.map_or_else(
            || {
                self.notes.push(format!("the no-local subscription {queue:?} will get its own client's messages too"));
                sender
            },
            |(client, _)| client,
        );
        client.to_owned()
    }

    /// None for a queue whose messages nobody would have got.
    pub fn find(&self, name: &str) -> Result<Option<&Queue>> {
        let queue = self.queues.get(name);
        let is_known = queue.is_some() || INTERNAL.contains(&name) || name.starts_with(DELETED);
        ensure!(is_known, "no <queue-binding> defines its queue {name:?}");
        Ok(queue)
    }

    pub fn new_name<'a>(&'a self, queue: &'a str) -> &'a str {
        self.queues.get(queue).map_or(queue, |queue| &queue.name)
    }
}
