//! What a link's source or target means, and the `attach` that answers it.

use std::sync::Arc;

use spillway_broker::{
    Code, Destination, Leaving, NamedSubscription, Op, Refusal, RoutingType, Selector, Start, Subscribe,
    TEMPORARY_PREFIX, check_count,
};
use spillway_message::value::Value;
use spillway_wire::amqp::{
    Attach, Composite, Coordinator, Entries, NO_LOCAL_FILTER, Role, SELECTOR_FILTER, SENDS_SETTLED, SENDS_UNSETTLED,
    Source, Symbol, Symbols, Target, encode, selector_filter, write_frame,
};

use super::answers::Answer;
use super::consumer::Consumer;
use super::convert::{Marks, destination};
use super::fault::Fault;
use super::inbound::{Producer, Route, Sink};
use super::links::{Kind, Link};
use super::settling::outcome_of;
use super::{Amqp, ChannelId, LinkId};

const FROM_OFFSET: &str = "from-offset";
/// A link keeps its names. This leaves room for the longest `ADDRESS::QUEUE`.
const MAX_NAME_BYTES: usize = 2100;
const MAX_UNSETTLED: u64 = 5_000_000;
const TRANSACTION_CAPABILITIES: &[&str] =
    &["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"];

/// The answer to an `attach`, while the engine decides.
pub struct Attached {
    name: String,
    /// This side's.
    role: Role,
    snd_settle_mode: Option<u8>,
    rcv_settle_mode: Option<u8>,
    /// The termini, encoded. Empty is null.
    source: Vec<u8>,
    target: Vec<u8>,
    /// Refused without asking the engine.
    refusal: Option<Refusal>,
    bytes: usize,
}

impl Attached {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

pub fn check_name<'a>(kind: &str, name: &'a str) -> Result<&'a str, Refusal> {
    let too_long = || {
        Code::Invalid
            .because(format!("{kind} is longer than the limit of {MAX_NAME_BYTES} bytes (see limits.name-length)"))
    };
    Some(name).filter(|name| name.len() <= MAX_NAME_BYTES).ok_or_else(too_long)
}

fn routing_of(capabilities: Symbols) -> Option<RoutingType> {
    let has = |names: [&str; 2]| names.iter().any(|name| capabilities.contains(name));
    let topic = has(["topic", "temporary-topic"]).then_some(RoutingType::Multicast);
    topic.or(has(["queue", "temporary-queue"]).then_some(RoutingType::Anycast))
}

/// The entry of a source's filter that has this descriptor, and the value that it describes.
fn find_filter<'a>(filter: Entries<'a>, (code, name): (u64, &str)) -> Option<((&'a str, Value<'a>), Value<'a>)> {
    filter.iter().find_map(|entry| {
        let (descriptor, value) = entry.1.described()?;
        (descriptor == Value::Unsigned(code) || descriptor == Value::Symbol(name)).then_some((entry, value))
    })
}

/// A source's address, and where a replay starts: a filter says, or else the end of the address.
fn start_of<'a>(source: &Source<'a>) -> Result<(Option<&'a str>, Option<Start>), Refusal> {
    let split = source.address.and_then(|address| address.split_once("?from-offset="));
    let filter = source.filter.get(FROM_OFFSET);
    let start = match filter.described().map_or(filter, |(_, value)| value) {
        Value::Null => split.map(|(_, start)| start.parse()).transpose()?,
        Value::Timestamp(time) => Some(Start::Time(time.max(0) as u64)),
        value => Some(value.to_text().unwrap_or_default().parse()?),
    };
    Ok((split.map(|(address, _)| address).or(source.address), start))
}

impl Amqp {
    /// An error ends the channel.
    pub(super) fn attach(&mut self, channel: ChannelId, attach: &Attach) -> Result<(), Fault> {
        let (id, handle) = (self.new_id(), attach.handle);
        if self.channel_mut(channel).handles.contains_key(&handle) {
            return Err(Fault::violation("amqp:session:handle-in-use", format!("handle {handle} has a link")));
        }
        // Refused links count too, until their clients detach them.
        check_count("links", self.links.len(), self.limits.links)?;
        let is_producer = attach.role == Role::Sender;
        let mut answer = Attached {
            name: attach.name.to_owned(),
            role: if is_producer { Role::Receiver } else { Role::Sender },
            snd_settle_mode: attach.snd_settle_mode,
            rcv_settle_mode: attach.rcv_settle_mode.filter(|_| !is_producer),
            source: attach.source.as_ref().map(encode).unwrap_or_default(),
            target: if let Value::Encoded(target) = attach.target { target.to_vec() } else { Vec::new() },
            refusal: None,
            bytes: 0,
        };
        let mut link = Link::new(channel, handle, Kind::Left);
        let op = match is_producer {
            true => self.attach_producer(attach, &mut link, &mut answer),
            false => self.attach_consumer(id, attach, &mut link, &mut answer),
        };
        answer.refusal = op.as_ref().err().cloned();
        answer.bytes = answer.name.len() + 2 * answer.source.len() + answer.target.len();
        self.channel_mut(channel).handles.insert(handle, id);
        self.links.insert(id, link);
        self.request(0, op.unwrap_or(Op::Barrier), Answer::Attach(id, Box::new(answer)));
        Ok(())
    }

    fn new_temporary(&mut self, link: &mut Link, capabilities: Symbols) -> (Op, Destination) {
        let routing = routing_of(capabilities).unwrap_or(RoutingType::Anycast);
        let name = format!("{TEMPORARY_PREFIX}{:x}.{}", self.token, self.last_id);
        link.temporary = Some(name.clone());
        (
            Op::CreateTemporary { name: name.clone(), routing },
            Destination { address: name, routing: Some(routing), queue: None },
        )
    }

    fn attach_producer(&mut self, attach: &Attach, link: &mut Link, answer: &mut Attached) -> Result<Op, Refusal> {
        let malformed = |_| Code::MalformedFrame.because("the link's target is malformed");
        let (op, sink) = if let Some(coordinator) = Coordinator::of(attach.target).map_err(malformed)? {
            if coordinator.capabilities.contains("amqp:distributed-transactions") {
                return Err(Code::NotImplemented.because("distributed (XA) transactions are not offered"));
            }
            answer.target = encode(&Coordinator { capabilities: Symbols::Given(TRANSACTION_CAPABILITIES) });
            (Op::Barrier, Sink::Coordinator { line: 0 })
        } else {
            let absent = (attach.target == Value::Null).then(Target::default);
            let target = Target::of(attach.target).map_err(malformed)?.or(absent);
            let target = target.ok_or_else(|| Code::NotImplemented.because("this type of target is not offered"))?;
            match target.address.filter(|address| !address.is_empty()) {
                _ if target.dynamic => {
                    let (op, to) = self.new_temporary(link, target.capabilities);
                    answer.target = encode(&Target { address: Some(&to.address), ..target });
                    (op, Sink::Fixed(Route::new(to, self.token)))
                }
                Some(address) => {
                    let address = check_name("the address", address)?;
                    let route = Route::new(destination(address, routing_of(target.capabilities)), self.token);
                    (Op::Resolve(Arc::clone(&route.to)), Sink::Fixed(route))
                }
                None => {
                    answer.target = encode(&target);
                    (Op::Barrier, Sink::Relay { last: None })
                }
            }
        };
        link.kind = Kind::Producer(Producer::new(sink, attach.initial_delivery_count.unwrap_or(0)));
        Ok(op)
    }

    fn attach_consumer(
        &mut self,
        id: LinkId,
        attach: &Attach,
        link: &mut Link,
        answer: &mut Attached,
    ) -> Result<Op, Refusal> {
        let source = attach.source.unwrap_or_default();
        let (selector, no_local) =
            (find_filter(source.filter, SELECTOR_FILTER), find_filter(source.filter, NO_LOCAL_FILTER));
        let (address, start) = start_of(&source)?;
        let start_filter = source.filter.iter().find(|(name, _)| *name == FROM_OFFSET);
        let applied: Vec<_> =
            selector.into_iter().chain(no_local).map(|(entry, _)| entry).chain(start_filter).collect();
        let selector = match selector.map(|(_, text)| text.as_str()) {
            Some(None) => return Err(Code::InvalidSelector.because("a selector must be a string")),
            text => self.limits.selector(text.flatten().unwrap_or_default())?,
        };
        let from = match address {
            _ if attach.source.is_none() => None,
            _ if source.dynamic => {
                let (op, from) = self.new_temporary(link, source.capabilities);
                self.session.push(op, true);
                Some(from)
            }
            Some(address) => Some(destination(check_name("the address", address)?, routing_of(source.capabilities))),
            None => return Err(Code::Invalid.because("a source needs an address, or must be dynamic")),
        };
        let address = link.temporary.as_deref().or(source.address);
        answer.source = encode(&Source { address, filter: Entries::Given(&applied), ..source });

        let named = self.named_subscription(attach).filter(|_| !source.dynamic);
        named.as_ref().map(|named| check_name("the subscription's name", &named.queue)).transpose()?;
        link.durable =
            named.as_ref().filter(|named| named.is_durable).map(|named| (named.queue.clone(), from.is_none()));
        // Subscribers of a topic ask for copies too.
        let routing = from.as_ref().and_then(|from| from.routing);
        let is_topic = routing.map_or(named.is_some(), |routing| routing == RoutingType::Multicast);
        let is_browser =
            source.distribution_mode == Some(Symbol("copy")) && !is_topic && (start.is_none() || routing.is_some());
        let is_presettled = match attach.snd_settle_mode {
            Some(SENDS_SETTLED) => true,
            Some(SENDS_UNSETTLED) => false,
            _ => is_browser,
        };
        let mut consumer = Consumer::new(attach);
        (consumer.is_presettled, consumer.is_browser) = (is_presettled, is_browser);
        consumer.default_outcome = source.default_outcome.map_or(consumer.default_outcome, outcome_of);
        consumer.marks = if start.is_some() { Marks::Offset } else { Marks::None };
        link.kind = Kind::Consumer(consumer);
        let priority = attach.properties.get("priority").to_text().and_then(|priority| priority.parse().ok());
        Ok(Op::Subscribe(Box::new(Subscribe {
            id,
            from,
            named,
            selector,
            start,
            is_browser,
            no_local: no_local.is_some(),
            priority: priority.unwrap_or(0),
            prefetch: MAX_UNSETTLED,
            window: u64::MAX,
            limit: 0,
            is_cumulative: false,
        })))
    }

    /// A link without a source means the durable subscription of its name.
    fn named_subscription(&self, attach: &Attach) -> Option<NamedSubscription> {
        let capabilities = attach.source.map_or(attach.desired_capabilities, |source| source.capabilities);
        let is_durable = attach.source.is_none_or(|source| source.durable.is_some_and(|durable| durable > 0));
        let is_shared = capabilities.contains("shared");
        // Links of one connection need different names, so those of one subscription differ after a bar.
        let name = attach.name.split('|').next().filter(|_| is_shared).unwrap_or(attach.name);
        let owner = (!capabilities.contains("global")).then_some(self.container_id.as_str());
        (is_durable || is_shared)
            .then(|| NamedSubscription { is_shared, ..NamedSubscription::shared(owner, name, is_durable) })
    }

    pub(super) fn on_resumed(&mut self, id: LinkId, topic: String, selector: Option<Selector>) {
        let filter = selector.map(|selector| selector_filter(selector.text()));
        let filter = filter.as_ref().map(|filter| ("jms-selector", Value::Encoded(filter)));
        if let Some(attached) = self.answers.attached_mut(id) {
            attached.source = encode(&Source {
                address: Some(&topic),
                durable: Some(2),
                expiry_policy: Some(Symbol("never")),
                distribution_mode: Some(Symbol("copy")),
                filter: Entries::Given(filter.as_slice()),
                capabilities: Symbols::Given(&["topic"]),
                ..Source::default()
            });
        }
    }

    /// A refusal is an `attach` without this side's terminus, and then a `detach` that says why.
    pub(super) fn write_attach(&mut self, id: LinkId, answer: &Attached, refusal: Option<&Refusal>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let (refusal, is_sender) = (answer.refusal.as_ref().or(refusal), answer.role == Role::Sender);
        let is_shown = |encoded: &[u8], is_ours: bool| !encoded.is_empty() && (!is_ours || refusal.is_none());
        let attach = Attach {
            name: &answer.name,
            handle: link.handle,
            role: answer.role,
            snd_settle_mode: answer.snd_settle_mode,
            rcv_settle_mode: answer.rcv_settle_mode,
            source: Source::of(Value::Encoded(&answer.source))
                .ok()
                .flatten()
                .filter(|_| is_shown(&answer.source, is_sender)),
            target: if is_shown(&answer.target, !is_sender) { Value::Encoded(&answer.target) } else { Value::Null },
            initial_delivery_count: is_sender.then_some(0),
            max_message_size: (!is_sender).then_some(self.max_message_size),
            ..Attach::default()
        };
        let start = self.output.len();
        write_frame(&mut self.output, self.channels[&link.channel].number, &attach);
        if self.output.len() - start > self.frame_limit as usize {
            self.output.truncate(start);
            let problem = format!("the answer to an attach does not fit in max-frame-size = {}", self.frame_limit);
            self.stop_consuming(Leaving::Unsure);
            return self.write_close(Some(&Fault::violation("amqp:frame-size-too-small", problem)));
        }
        let Some(refusal) = refusal else { return self.replenish(id) };
        link.durable = None;
        self.leave_link(id, Leaving::Clean);
        self.write_detach(id, true, Some(&refusal.clone().into()));
    }
}
