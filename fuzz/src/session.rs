//! Two clients that do as the input says, on a protocol's state machine and a real engine.

use std::task::Poll;
use std::time::Duration;

use spillway_broker::{Action, Selection};
use spillway_journal::disk::SimDisk;
use spillway_protocol::fuzzing::Protocol;

use crate::choices::Choices;
use crate::machine::{Machine, config, context};
use crate::stomp_session::StompClient;

pub const SELECTORS: &[&str] = &["", "k = '1'", "k > 1 OR JMSPriority > 4", "k IS NULL"];

pub trait Client: Default {
    type Server: Protocol;

    fn accept(machine: &Machine) -> Self::Server;
    fn greet(&mut self, choices: &mut Choices, out: &mut Vec<u8>);
    fn speak(&mut self, choices: &mut Choices, out: &mut Vec<u8>);
    /// Takes the next frame, which must be well formed, and returns its length. 0 asks for more.
    fn hear(&mut self, output: &[u8]) -> usize;
}

/// Does for a protocol what its driver does, with vectors for the socket.
struct Connection<C: Client> {
    client: C,
    server: C::Server,
    /// What the client has sent, and how much of that the server has been shown.
    input: Vec<u8>,
    shown: usize,
    output: Vec<u8>,
    is_reading: bool,
}

impl<C: Client> Connection<C> {
    fn open(machine: &Machine, choices: &mut Choices) -> Connection<C> {
        let (mut client, mut input) = (C::default(), Vec::new());
        client.greet(choices, &mut input);
        Connection { client, server: C::accept(machine), input, shown: 0, output: Vec::new(), is_reading: true }
    }

    /// Gives the server up to `piece` bytes more. Returns whether the connection is still open.
    fn poll(&mut self, machine: &Machine, piece: usize) -> bool {
        let (server, now) = (&mut self.server, machine.now());
        while !server.is_finished()
            && let Poll::Ready(events) = server.session().poll_events(&mut context())
        {
            events.into_iter().for_each(|event| server.on_event(event));
        }
        let more = server.input_room(now).min(piece).min(self.input.len() - self.shown);
        self.shown += more;
        let mut has_news = more > 0;
        while std::mem::take(&mut has_news) || server.poll_login(&mut context(), now) {
            let used = server.on_input(&self.input[..self.shown], now);
            self.input.drain(..used);
            self.shown -= used;
        }
        if server.deadline().is_some_and(|deadline| deadline <= now) {
            server.on_deadline(now);
            assert!(server.deadline().is_none_or(|deadline| deadline > now), "the driver would spin on a deadline");
        }
        while self.is_reading && server.has_output() {
            let mut written = Vec::new();
            server.write_output(&mut written, now);
            server.on_written(written.len() as u64);
            self.output.append(&mut written);
            let mut heard = 0;
            while let len @ 1.. = self.client.hear(&self.output[heard..]) {
                heard += len;
            }
            self.output.drain(..heard);
        }
        server.session().flush();
        !server.is_finished()
    }
}

pub fn run<C: Client>(input: &[u8]) {
    let choices = &mut Choices(input);
    let machine = &mut Machine::open(SimDisk::new(0), config(choices));
    let (is_clean_stop, should_verify) = (choices.one_in(2), choices.one_in(4));
    let mut connections: [Option<Connection<C>>; 2] = [None, None];
    let mut volume = 0;
    // A few bytes can ask for a large body, so the volume is bounded apart from the input.
    while !choices.is_empty() && volume < 3 << 20 {
        let step = choices.byte();
        let slot = &mut connections[usize::from(step & 1)];
        let connection = slot.get_or_insert_with(|| Connection::open(machine, choices));
        let (mut rounds, mut piece) = (4, 256 << 10);
        match step >> 1 {
            action @ 0..112 => {
                connection.client.speak(choices, &mut connection.input);
                rounds = [4, 4, 1, 0][usize::from(action % 4)];
            }
            112..114 => connection.input.extend_from_slice(choices.bytes()),
            114..116 => {
                let end = connection.input.len();
                connection.client.speak(choices, &mut connection.input);
                let frame = &mut connection.input[end..];
                frame[choices.below(frame.len())] = choices.byte();
            }
            116..118 => (rounds, piece) = (1, choices.below(64)),
            118..121 => machine.pass(Duration::from_millis(choices.pick(&[100, 600, 1100, 6000, 61_000, 700_000]))),
            121 => connection.is_reading ^= true,
            122 => connection.server.on_end_of_input(),
            123 => connection.server.on_end_of_output(),
            124 => connection.server.on_stop(),
            125 => *slot = None,
            _ => operate(machine, choices),
        }
        volume += connections.iter().flatten().map(|connection| connection.input.len()).sum::<usize>();
        for _ in 0..rounds {
            connections.iter_mut().for_each(|slot| _ = slot.take_if(|connection| !connection.poll(machine, piece)));
            machine.step();
        }
    }
    connections.iter_mut().flatten().for_each(|connection| connection.server.on_end_of_input());
    drop(connections);
    serve_clean_client(machine, input);
    machine.restart(is_clean_stop, should_verify);
    serve_clean_client(machine, input);
}

/// An operator's work, which may well be refused.
fn operate(machine: &mut Machine, choices: &mut Choices) {
    let (name, action) = (choices.pick(&["a", "b"]).to_owned(), choices.below(8));
    _ = machine.wait(async |broker| match action {
        0 => broker.compact().await,
        1 => broker.delete_queue(name).await,
        2 => broker.delete_address(name).await,
        3 | 4 => broker.set_paused(name, action == 3).await,
        5 | 6 => broker.set_blocked(name, action == 5).await,
        _ => broker.act(name, Selection::default(), Action::Purge).await.map(drop),
    });
}

/// A message must go through a new queue, whose name the input cannot know.
pub fn serve_clean_client(machine: &mut Machine, input: &[u8]) {
    machine.wait(async |broker| broker.snapshot().await).expect("the engine reports");
    let queue = format!("destination:/queue/clean-{}", spillway_journal::checksum(input));
    let mut connection = Connection::<StompClient>::open(machine, &mut Choices(&[]));
    connection.input.extend(format!("SUBSCRIBE\nid:1\n{queue}\n\n\0SEND\n{queue}\nreceipt:1\n\nhello\0").bytes());
    machine.step_until("the clean client's message", |machine| {
        assert!(connection.poll(machine, usize::MAX), "the clean client was refused");
        connection.client.has_message()
    });
}

/// Reads whatever a queue of an imported folder holds.
pub fn consume(machine: &mut Machine, queue: &str) {
    let mut connection = Connection::<StompClient>::open(machine, &mut Choices(&[]));
    connection.input.extend(format!("SUBSCRIBE\nid:1\ndestination:{queue}\n\n\0").bytes());
    for _ in 0..8 {
        connection.poll(machine, usize::MAX);
        machine.step();
    }
}
