//! What must hold of a history that ends with every queue empty.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Delivery, History, Id, Message, Operation, Outcome, PROBES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// Confirmed, and never delivered.
    Lost,
    /// Delivered, and then gone without an acknowledgement.
    Vanished,
    /// Delivered, though it was refused or never sent.
    Invented,
    Duplicated,
    Reordered,
    /// Delivered after its acknowledgement was confirmed.
    BroughtBack,
    PartialTransaction,
    TwoLeaders,
}

/// Each with its evidence.
pub fn violations(history: &History) -> Vec<(Violation, String)> {
    let mut checker = Checker { history, deliveries: BTreeMap::new(), found: Vec::new() };
    for delivery in history.deliveries.iter().filter(|delivery| delivery.message.0 != PROBES) {
        checker.deliveries.entry(delivery.message).or_default().push(delivery);
    }
    checker.check_sends();
    checker.check_copies();
    checker.check_order();
    checker.check_acknowledgements();
    checker.check_separations();
    checker.check_probes();
    checker.found
}

struct Checker<'a> {
    history: &'a History,
    /// Of each durable message, oldest first.
    deliveries: BTreeMap<Message, Vec<&'a Delivery>>,
    found: Vec<(Violation, String)>,
}

impl Checker<'_> {
    /// How many of its own sends have been delivered.
    fn arrived(&self, id: Id) -> usize {
        let has_arrived =
            |message| self.deliveries.get(message).is_some_and(|all| all.iter().any(|it| it.origin == id));
        self.history.operations[id].sends.iter().filter(|&message| has_arrived(message)).count()
    }

    fn check_sends(&mut self) {
        for (id, operation) in self.history.operations.iter().enumerate() {
            let is_missing = |message: &&Message| message.0 != PROBES && !self.deliveries.contains_key(message);
            if let Some(message) = operation.sends.iter().find(is_missing).filter(|_| operation.is_confirmed_work()) {
                self.found.push((Violation::Lost, format!("{message:?} of {operation:?}")));
            }
            if (1..operation.sends.len()).contains(&self.arrived(id)) {
                self.found.push((Violation::PartialTransaction, format!("only some sends of {operation:?}")));
            }
        }
    }

    fn check_copies(&mut self) {
        for (message, all) in &self.deliveries {
            let origin = self.history.operations.get(all[0].origin);
            if !origin.is_some_and(|origin| origin.outcome != Outcome::Refused && origin.sends.contains(message)) {
                self.found.push((Violation::Invented, format!("{:?} from {origin:?}", all[0])));
            }
            let are_two = |pair: &&[&Delivery]| {
                (pair[0].offset, pair[0].origin) != (pair[1].offset, pair[1].origin)
                    || pair[0].connection == pair[1].connection
            };
            self.found.extend(all.windows(2).find(are_two).map(|pair| (Violation::Duplicated, format!("{pair:?}"))));
        }
    }

    /// The numbers of a queue rise with its offsets, and with the deliveries on each connection.
    fn check_order(&mut self) {
        let firsts = Vec::from_iter(self.deliveries.values().map(|all| all[0]));
        for pair in firsts.windows(2).filter(|pair| pair[0].message.0 == pair[1].message.0) {
            if pair[0].offset >= pair[1].offset {
                self.found.push((Violation::Reordered, format!("stored as {pair:?}")));
            }
        }
        let mut latest = BTreeMap::new();
        for delivery in self.history.deliveries.iter().filter(|delivery| delivery.message.0 != PROBES) {
            if let Some(before) =
                latest.insert(delivery.connection, delivery).filter(|it| it.message > delivery.message)
            {
                self.found.push((Violation::Reordered, format!("{delivery:?} after {before:?}")));
            }
        }
    }

    /// A transaction's sends show whether it took effect, even if its client never learnt that.
    fn check_acknowledgements(&mut self) {
        let mut taken = BTreeSet::<&Message>::new();
        for (id, operation) in self.history.operations.iter().enumerate() {
            let has_sent = self.arrived(id) > 0;
            let may_have_happened = has_sent || (operation.sends.is_empty() && operation.outcome != Outcome::Refused);
            for message in &operation.acks {
                let last = self.deliveries[message].last().unwrap();
                let evidence = || format!("{last:?} after {operation:?}");
                match operation.outcome {
                    _ if last.connection == operation.connection => taken.extend(may_have_happened.then_some(message)),
                    Outcome::Confirmed => self.found.push((Violation::BroughtBack, evidence())),
                    _ if has_sent => self.found.push((Violation::PartialTransaction, evidence())),
                    _ => {}
                }
            }
        }
        let gone = self.deliveries.iter().filter(|(message, _)| !taken.contains(message));
        self.found.extend(gone.map(|(_, all)| (Violation::Vanished, format!("{:?}", all.last().unwrap()))));
    }

    /// Once the other side has confirmed, a node that is cut off confirms nothing that is begun later. If it was
    /// leading, that holds for its old connections even after it is back.
    fn check_separations(&mut self) {
        let operations = &self.history.operations;
        for separation in &self.history.separations {
            let later = &operations[operations.partition_point(|it| it.begun <= separation.from)..];
            let confirmed = || later.iter().filter(|it| it.is_confirmed_work());
            let elsewhere = confirmed().filter(|it| it.node != separation.node && it.ended < separation.until);
            let Some(first) = elsewhere.min_by_key(|it| it.ended) else { continue };
            let is_old = |it: &Operation| separation.was_leading && operations[it.connection].ended < separation.from;
            let mut here = confirmed().filter(|it| it.node == separation.node && it.begun > first.ended);
            if let Some(stale) = here.find(|it| it.ended < separation.until || is_old(it)) {
                self.found.push((Violation::TwoLeaders, format!("{stale:?} after {first:?}, in {separation:?}")));
            }
        }
    }

    /// Probes are not replicated, so each leader has only its own. With one leader at a time, a subscriber that gets a
    /// probe has had all that were confirmed between its subscribing and the sending of that one. This needs no
    /// knowledge of the faults.
    fn check_probes(&mut self) {
        let operations = &self.history.operations;
        let is_probe = |it: &&Operation| it.is_confirmed_work() && it.sends.iter().any(|message| message.0 == PROBES);
        let probes = Vec::from_iter(operations.iter().filter(is_probe));
        let mut seen = BTreeMap::<Id, (BTreeSet<Message>, &Operation)>::new();
        for delivery in self.history.deliveries.iter().filter(|delivery| delivery.message.0 == PROBES) {
            let origin = &operations[delivery.origin];
            let (messages, newest) = seen.entry(delivery.connection).or_insert((BTreeSet::new(), origin));
            messages.insert(delivery.message);
            *newest = std::cmp::max_by_key(*newest, origin, |it| it.begun);
        }
        for (&connection, (messages, newest)) in &seen {
            let opening = &operations[connection];
            let since = &probes[probes.partition_point(|it| it.begun <= opening.ended)..];
            let mut due = since.iter().take_while(|it| it.begun < newest.begun).filter(|it| it.ended < newest.begun);
            if let Some(missed) =
                due.find(|it| opening.outcome == Outcome::Confirmed && !messages.contains(&it.sends[0]))
            {
                self.found.push((Violation::TwoLeaders, format!("{opening:?} got {newest:?}, but not {missed:?}")));
            }
        }
    }
}
