//! The one session: its windows, which count frames, and the handles of its links.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use spillway_wire::amqp::{
    Attach, Begin, Composite, Flow, MIN_MAX_FRAME_SIZE, Open, State, Transfer, write_frame, write_transfer,
};

pub const MAX_FRAME_SIZE: u32 = 1 << 20;
/// Credit alone limits what arrives, and each grant renews this. Java brokers read it as a signed number.
const WINDOW: u32 = i32::MAX as u32;
const CHANNEL: u16 = 0;

#[derive(Clone, Copy)]
pub enum Link {
    Sender(usize),
    Receiver(usize),
    Coordinator,
}

#[derive(Default)]
pub struct Session {
    pub output: Vec<u8>,
    frame_limit: u32,
    next_incoming_id: u32,
    next_outgoing_id: u32,
    /// How many more transfer frames the broker will take.
    room: u32,
    next_handle: u32,
    unanswered: HashMap<String, Link>,
    /// By the broker's handle.
    links: HashMap<u32, Link>,
}

impl Session {
    pub fn write<'a>(&mut self, performative: &impl Composite<'a>) {
        write_frame(&mut self.output, CHANNEL, performative);
    }

    pub fn on_open(&mut self, open: &Open) -> Result<()> {
        self.frame_limit = open.max_frame_size.unwrap_or(u32::MAX).min(MAX_FRAME_SIZE);
        ensure!(self.frame_limit >= MIN_MAX_FRAME_SIZE, "the broker's max-frame-size is below the legal minimum");
        Ok(())
    }

    pub fn begin(&mut self) {
        self.frame_limit = MIN_MAX_FRAME_SIZE;
        self.write(&Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() });
    }

    pub fn on_begin(&mut self, begin: &Begin) {
        (self.next_incoming_id, self.room) = (begin.next_outgoing_id, begin.incoming_window);
    }

    /// Gives the link a handle, which it returns, and a name unless it has one.
    pub fn attach(&mut self, link: Link, attach: Attach) -> u32 {
        let handle = self.next_handle;
        self.next_handle += 1;
        let name = if attach.name.is_empty() { format!("link-{handle}") } else { attach.name.to_owned() };
        self.write(&Attach { name: &name, handle, ..attach });
        self.unanswered.insert(name, link);
        handle
    }

    pub fn on_attach(&mut self, attach: &Attach) -> Result<Link> {
        let link = self.unanswered.remove(attach.name).context("the broker attached a link that we did not ask for")?;
        self.links.insert(attach.handle, link);
        Ok(link)
    }

    #[inline]
    pub fn link(&self, handle: u32) -> Result<Link> {
        self.links.get(&handle).copied().context("the broker used a link that is not attached")
    }

    pub fn on_flow(&mut self, flow: &Flow) {
        let under_way = self.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        self.room = flow.incoming_window.saturating_sub(under_way);
    }

    /// Adds the session's fields to those of a link.
    pub fn write_flow(&mut self, flow: Flow) {
        self.write(&Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW,
            ..flow
        });
    }

    #[inline]
    pub fn on_transfer(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.room > 0
    }

    /// Takes from the front of `pieces` what the window allows. Returns whether that was all.
    #[inline]
    pub fn transfer(&mut self, handle: u32, id: u32, state: Option<State>, pieces: &mut [&[u8]]) -> bool {
        let transfer = Transfer {
            handle,
            delivery_id: Some(id),
            delivery_tag: Some(&id.to_be_bytes()),
            message_format: Some(0),
            state,
            ..Transfer::default()
        };
        while self.has_room() {
            self.room -= 1;
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
            if write_transfer(&mut self.output, CHANNEL, self.frame_limit, &transfer, pieces) {
                return true;
            }
        }
        false
    }
}
