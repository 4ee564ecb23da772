//! What the log holds.

use std::fmt;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(pub Types: D = Proposal, R = (), Node = Member);

/// Random, and kept in the data folder. A node that has lost its folder is therefore a stranger, whose vote is nobody's.
pub type NodeId = u64;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Raft = openraft::Raft<Types, crate::machine::Machine>;
pub type Metrics = openraft::RaftMetrics<Types>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// `host:port`, for the other nodes.
    pub peer: String,
    /// `host:port`, for AMQP clients.
    pub advertise: Option<String>,
    pub zone: Option<String>,
}

impl Member {
    pub const NAME_FORM: &str = "a name of up to 100 letters, digits, hyphens, underscores and dots";
    pub const ADDRESS_FORM: &str = "a host and port such as \"node-a.example.com:7001\"";

    /// Of a node or a zone.
    pub fn is_name(text: &str) -> bool {
        (1..=100).contains(&text.len()) && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
    }

    pub fn is_address(text: &str) -> bool {
        let is_host = |host: &str| {
            (1..=255).contains(&host.len()) && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c))
        };
        text.rsplit_once(':')
            .is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0))
    }
}

/// One batch of the engine's records. They travel and are stored after the entry, so that they are not copied for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    /// Counts through a reign, which the number 0 begins.
    pub number: u64,
    pub len: usize,
    /// `None` while they are only in the journal.
    #[serde(skip)]
    pub records: Option<Bytes>,
}

impl Proposal {
    pub fn new(number: u64, records: Bytes) -> Proposal {
        Proposal { number, len: records.len(), records: Some(records) }
    }

    pub fn of(entry: &Entry) -> Option<&Proposal> {
        if let EntryPayload::Normal(proposal) = &entry.payload { Some(proposal) } else { None }
    }

    pub fn of_mut(entry: &mut Entry) -> Option<&mut Proposal> {
        if let EntryPayload::Normal(proposal) = &mut entry.payload { Some(proposal) } else { None }
    }
}

pub fn records_of(entry: &Entry) -> Option<&Bytes> {
    Proposal::of(entry)?.records.as_ref()
}

pub fn len_of(entry: &Entry) -> usize {
    Proposal::of(entry).map_or(0, |proposal| proposal.len)
}

// Never the records, which hold users' messages.
impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "batch {} of {} bytes", self.number, self.len)
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// How far the log has been applied. A checkpoint carries one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    /// Random, and chosen when the cluster is founded.
    pub cluster: u64,
    pub last: Option<LogId>,
    pub membership: StoredMembershipOf<Types>,
    /// The only proposal that may come next, other than the start of a reign.
    next_number: Option<u64>,
}

impl Mark {
    /// The first mark of a new cluster.
    pub fn at(last: LogId, membership: StoredMembershipOf<Types>) -> Mark {
        Mark { cluster: fastrand::u64(1..), last: Some(last), membership, next_number: None }
    }

    /// Returns whether the entry's records are to be applied.
    ///
    /// A leader that is unsure of its quorum refuses a proposal, yet may take the next. That one was decided on a state
    /// which never came about, so every node leaves out the rest of the reign.
    pub fn advance(&mut self, entry: &Entry) -> bool {
        self.last = Some(entry.log_id);
        match &entry.payload {
            EntryPayload::Blank => false,
            EntryPayload::Membership(membership) => {
                self.membership = StoredMembershipOf::<Types>::new(self.last, membership.clone());
                false
            }
            EntryPayload::Normal(Proposal { number, .. }) => {
                self.next_number = (*number == 0 || self.next_number == Some(*number)).then(|| number + 1);
                self.next_number.is_some() && *number > 0
            }
        }
    }

    /// For a salvage: takes it that the entries which are lost before this one all counted.
    pub fn resume_at(&mut self, entry: &Entry) {
        self.next_number = Proposal::of(entry).map(|proposal| proposal.number);
    }

    pub fn next_index(&self) -> u64 {
        self.last.map_or(0, |last| last.index + 1)
    }

    pub fn meta(&self) -> SnapshotMetaOf<Types> {
        SnapshotMetaOf::<Types> { last_log_id: self.last, last_membership: self.membership.clone() }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a mark can be serialised")
    }

    pub fn decode(bytes: Option<&[u8]>) -> std::io::Result<Mark> {
        bytes.map_or_else(|| Ok(Mark::default()), postcard::from_bytes).map_err(std::io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_after_a_missing_proposal_counts_until_the_next_reign() {
        let mut mark = Mark::default();
        let counted = [0, 1, 2, 4, 3, 5, 0, 1].map(|number| {
            let log_id = openraft::testing::log_id::<Types>(1, 1, mark.next_index());
            mark.advance(&Entry { log_id, payload: EntryPayload::Normal(Proposal::new(number, Bytes::new())) })
        });
        assert_eq!(counted, [false, true, true, false, false, false, false, true]);
    }
}
