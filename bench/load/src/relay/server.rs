//! One thread that writes what it has read from a producer straight to a consumer.
//!
//! A message with no consumer is dropped. A producer is not read while a consumer that it would feed is behind.

use std::collections::{BTreeMap, HashMap};
use std::io::{ErrorKind, Read, Write};
use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use super::{Frame, kind, write_frame};

const LISTENER: Token = Token(usize::MAX);
const BATCH_BYTES: usize = 256 * 1024;
/// Copying less than this is cheaper than a system call of its own.
const SMALL_BYTES: usize = 16 * 1024;

struct Peer {
    socket: TcpStream,
    /// The first `filled` bytes are the start of a frame.
    input: Vec<u8>,
    filled: usize,
    unsent: Vec<u8>,
    /// The socket would not take all of the last write.
    is_behind: bool,
    /// The destination that it sends to.
    target: Option<usize>,
}

struct Destination {
    is_topic: bool,
    /// The next one to be fed comes first.
    consumers: Vec<usize>,
}

#[derive(Default)]
struct Relay {
    /// By token. Empty places are used again.
    peers: Vec<Option<Peer>>,
    destinations: Vec<Destination>,
    names: HashMap<Vec<u8>, usize>,
    answers: Vec<u8>,
    /// Consumers with small writes that wait for the end of the round.
    gathering: Vec<usize>,
}

enum Turn {
    Drained,
    HasMore,
    Blocked,
    Closed,
}

pub fn serve(address: SocketAddr) -> Result<()> {
    let (mut poll, mut listener) = (Poll::new()?, TcpListener::bind(address)?);
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let (mut relay, mut events) = (Relay::default(), Events::with_capacity(1024));
    // The peers that have input, and whether each has hung up, which no later event would repeat.
    let mut readable = BTreeMap::new();
    let mut is_busy = false;
    loop {
        match poll.poll(&mut events, is_busy.then_some(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            other => other?,
        }
        for event in &events {
            let Token(id) = event.token();
            if event.token() == LISTENER {
                while let Ok((socket, _)) = listener.accept() {
                    relay.admit(socket, &poll)?;
                }
            } else if let Some(peer) = &mut relay.peers[id] {
                peer.flush();
                if event.is_readable() {
                    readable.insert(id, event.is_read_closed());
                }
            }
        }
        is_busy = false;
        readable.retain(|&id, &mut hung_up| match relay.turn(id) {
            Turn::Drained if !hung_up => false,
            Turn::Blocked => true,
            Turn::Drained | Turn::HasMore => {
                is_busy = true;
                true
            }
            Turn::Closed => {
                // It may have been what blocked a producer.
                is_busy = true;
                relay.peers[id] = None;
                relay.destinations.iter_mut().for_each(|place| place.consumers.retain(|&other| other != id));
                false
            }
        });
        relay.end_round();
    }
}

impl Relay {
    fn end_round(&mut self) {
        for id in self.gathering.drain(..) {
            if let Some(consumer) = &mut self.peers[id] {
                consumer.flush();
            }
        }
    }

    fn admit(&mut self, mut socket: TcpStream, poll: &Poll) -> Result<()> {
        let id = self.peers.iter().position(Option::is_none).unwrap_or(self.peers.len());
        self.peers.resize_with(self.peers.len().max(id + 1), || None);
        socket.set_nodelay(true)?;
        poll.registry().register(&mut socket, Token(id), Interest::READABLE | Interest::WRITABLE)?;
        self.peers[id] =
            Some(Peer { socket, input: vec![0; 4096], filled: 0, unsent: Vec::new(), is_behind: false, target: None });
        Ok(())
    }

    fn turn(&mut self, id: usize) -> Turn {
        let Some(mut peer) = self.peers[id].take() else { return Turn::Closed };
        let turn = if peer.target.is_none_or(|target| self.make_way(target)) {
            self.read(id, &mut peer)
        } else {
            Turn::Blocked
        };
        self.peers[id] = Some(peer);
        turn
    }

    /// Whether the destination can take more. Puts a consumer that can first.
    fn make_way(&mut self, target: usize) -> bool {
        let Destination { is_topic, consumers } = &mut self.destinations[target];
        let keeps_up = |&id: &usize| self.peers[id].as_ref().is_none_or(|peer| !peer.is_behind);
        if *is_topic || consumers.is_empty() {
            return consumers.iter().all(keeps_up);
        }
        consumers.rotate_left(1);
        consumers.iter().position(keeps_up).map(|first| consumers.rotate_left(first)).is_some()
    }

    fn read(&mut self, id: usize, peer: &mut Peer) -> Turn {
        match peer.socket.read(&mut peer.input[peer.filled..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Turn::Drained,
            Ok(0) | Err(_) => return Turn::Closed,
            Ok(count) => peer.filled += count,
        }
        let was_full = peer.filled == peer.input.len();
        // A producer's messages follow each other, so one range holds them all.
        let (mut taken, mut messages) = (0, None);
        while let Some(frame) = Frame::read(&peer.input[taken..peer.filled]) {
            match frame.kind {
                kind::MESSAGE => messages.get_or_insert(taken..taken).end = taken + frame.len(),
                kind::OPEN_SENDER => peer.target = Some(self.destination(frame.body)),
                kind::SUBSCRIBE => {
                    let index = self.destination(frame.body);
                    self.destinations[index].consumers.push(id);
                }
                _ => {}
            }
            if frame.kind != kind::ACK {
                write_frame(&mut self.answers, frame.kind, frame.number, &[]);
            }
            taken += frame.len();
        }
        if !self.answers.is_empty() {
            peer.write(&self.answers);
            self.answers.clear();
        }
        if let Some((target, messages)) = peer.target.zip(messages) {
            self.forward(target, &peer.input[messages]);
        }
        if taken > 0 {
            peer.input.copy_within(taken..peer.filled, 0);
            peer.filled -= taken;
        }
        if was_full && (taken == 0 || peer.input.len() < BATCH_BYTES) {
            peer.input.resize(peer.input.len() * 2, 0);
        }
        if was_full { Turn::HasMore } else { Turn::Drained }
    }

    fn forward(&mut self, target: usize, frames: &[u8]) {
        let Destination { is_topic, consumers } = &self.destinations[target];
        for &id in consumers.iter().take(if *is_topic { usize::MAX } else { 1 }) {
            let Some(consumer) = &mut self.peers[id] else { continue };
            if consumer.unsent.is_empty() && frames.len() >= SMALL_BYTES {
                consumer.write(frames);
            } else {
                self.gathering.extend(consumer.unsent.is_empty().then_some(id));
                consumer.unsent.extend_from_slice(frames);
            }
        }
    }

    fn destination(&mut self, name: &[u8]) -> usize {
        *self.names.entry(name.to_vec()).or_insert_with(|| {
            self.destinations.push(Destination { is_topic: name.starts_with(b"/topic/"), consumers: Vec::new() });
            self.destinations.len() - 1
        })
    }
}

impl Peer {
    /// A broken socket is left for the next read to find.
    fn write(&mut self, bytes: &[u8]) {
        let written =
            if self.unsent.is_empty() && !bytes.is_empty() { self.socket.write(bytes).unwrap_or(0) } else { 0 };
        self.unsent.extend_from_slice(&bytes[written..]);
        self.is_behind = !self.unsent.is_empty();
    }

    fn flush(&mut self) {
        let unsent = mem::take(&mut self.unsent);
        self.write(&unsent);
    }
}
