//! What the client is to be told once the engine has done an operation, or declined it.

use std::collections::VecDeque;
use std::ops::Range;

use spillway_broker::{Code, LineId, Op, Refusal, TransactionId};

use super::attach::Attached;
use super::fault::Fault;
use super::inbound::Arrival;
use super::{Amqp, ChannelId, LinkId};

pub enum Answer {
    Send(Arrival),
    Declare(Arrival, TransactionId),
    Discharge {
        arrival: Arrival,
        transaction: TransactionId,
        is_commit: bool,
    },
    /// Already encoded.
    Frame(Vec<u8>),
    Open,
    Attach(LinkId, Box<Attached>),
    Echo(ChannelId, Option<LinkId>),
    /// With `reports_refusal`, a refusal of the operation is the link's error. A missing permission always is.
    Detach {
        link: LinkId,
        closed: bool,
        reports_refusal: bool,
    },
    FailLink(LinkId, Box<Fault>),
    End(ChannelId),
    Close(Option<Box<Fault>>),
}

impl Answer {
    /// About what it holds besides itself.
    fn bytes(&self) -> usize {
        match self {
            Answer::Frame(frame) => frame.len(),
            Answer::Attach(_, attached) => attached.bytes(),
            _ => 0,
        }
    }
}

#[derive(Default)]
pub struct Answers {
    /// By rising number of operation.
    waiting: VecDeque<(u64, Answer)>,
    due: Vec<Answer>,
    pub bytes: usize,
}

impl Answers {
    fn index_of(&self, op: u64) -> usize {
        self.waiting.partition_point(|(number, _)| *number < op)
    }

    /// The link of the send that `op` is, or most likely is a chunk of.
    pub fn link_from(&self, op: u64) -> Option<LinkId> {
        if let (_, Answer::Send(arrival)) = self.waiting.get(self.index_of(op))? { Some(arrival.link) } else { None }
    }

    pub fn attached_mut(&mut self, id: LinkId) -> Option<&mut Attached> {
        self.waiting.iter_mut().find_map(|(_, answer)| match answer {
            Answer::Attach(link, attached) if *link == id => Some(&mut **attached),
            _ => None,
        })
    }
}

impl Amqp {
    #[inline]
    pub(super) fn request(&mut self, line: LineId, op: Op, answer: Answer) {
        self.answers.bytes += answer.bytes();
        self.answers.waiting.push_back((self.session.push_in(line, op, true), answer));
    }

    /// Gives an answer after those that are already waiting, but for blocked sends.
    pub(super) fn in_turn(&mut self, answer: Answer) {
        self.request(0, Op::Barrier, answer);
    }

    pub(super) fn answer(&mut self, ops: Range<u64>, refusal: Option<&Refusal>) {
        let range = self.answers.index_of(ops.start)..self.answers.index_of(ops.end);
        let mut due = std::mem::take(&mut self.answers.due);
        due.extend(self.answers.waiting.drain(range).map(|(_, answer)| answer));
        let mut answers = due.drain(..).peekable();
        while let Some(answer) = answers.next() {
            self.answers.bytes -= answer.bytes();
            match answer {
                Answer::Close(fault) => self.write_close(fault.as_deref()),
                _ if self.is_mute => {}
                Answer::Send(arrival) => {
                    // One disposition covers a run of them.
                    let mut count = 1;
                    let follows =
                        |next: &Answer, count| matches!(next, Answer::Send(next) if *next == arrival.later(count));
                    while answers.next_if(|next| follows(next, count)).is_some() {
                        count += 1;
                    }
                    self.conclude(arrival, count, refusal.map(|refusal| refusal.clone().into()));
                }
                Answer::Declare(arrival, transaction) => self.on_declared(arrival, transaction),
                Answer::Discharge { arrival, transaction, is_commit } => {
                    self.on_discharged(arrival, transaction, is_commit, refusal);
                }
                Answer::Frame(frame) => self.output.extend_from_slice(&frame),
                Answer::Open => self.write_open(false),
                Answer::Attach(link, attached) => self.write_attach(link, &attached, refusal),
                Answer::Echo(channel, link) => self.write_flow(channel, link),
                Answer::Detach { link, closed, reports_refusal } => {
                    let fault = refusal
                        .filter(|refusal| reports_refusal || refusal.code == Code::NotAllowed)
                        .map(|refusal| refusal.clone().into());
                    self.write_detach(link, closed, fault.as_ref());
                    self.links.remove(&link);
                }
                Answer::FailLink(link, fault) => self.write_detach(link, true, Some(&fault)),
                Answer::End(channel) => self.write_end(channel),
            }
        }
        drop(answers);
        self.answers.due = due;
    }
}
