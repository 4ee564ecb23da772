//! Names and filters as Artemis stores them, turned into those that the same clients come to here.
//!
//! A durable subscription that is resumed under another name or selector starts empty, so both must be exact.

/// Without prefixes on its acceptor, Artemis takes STOMP's for a part of the name. Here they never are.
pub fn without_prefix(name: &str) -> &str {
    let bare = name.strip_prefix("/queue/").or_else(|| name.strip_prefix("/topic/"));
    bare.filter(|bare| !bare.is_empty()).unwrap_or(name)
}

/// The Core client joins client id and subscription name with a dot, and escapes the dots and backslashes in each.
/// A name that it cannot have made has no parts.
fn core_parts(queue: &str) -> Option<Vec<String>> {
    let (mut parts, mut chars) = (vec![String::new()], queue.chars());
    while let Some(next) = chars.next() {
        match next {
            '.' => parts.push(String::new()),
            '\\' => parts.last_mut()?.push(chars.next().filter(|escaped| matches!(escaped, '.' | '\\'))?),
            _ => parts.last_mut()?.push(next),
        }
    }
    (parts.len() <= 2).then_some(parts)
}

/// The name here of a multicast queue. With a plain name, only the caller can tell whether it is a subscription.
pub fn multicast_queue(queue: &str, is_subscription: bool) -> String {
    match core_parts(queue).filter(|_| !queue.ends_with(":global")).as_deref() {
        Some([client, name]) => format!("{client}.{name}"),
        Some([name]) if is_subscription || name != queue => format!("{name}:global"),
        _ => queue.to_owned(),
    }
}

/// Splits a filter into the subscriber's own selector, and the sender that Artemis excludes for no-local.
pub fn split_no_local(filter: &str) -> (&str, Option<&str>) {
    let of_jms = || {
        let (selector, id) = filter.strip_suffix('\'')?.rsplit_once("__AMQ_CID<>'")?;
        Some((if selector.is_empty() { "" } else { selector.strip_suffix(" AND ")? }, Some(id)))
    };
    let of_stomp = || {
        let (selector, rest) = filter.rsplit_once("__AMQ_CID <> '")?;
        let id = rest.trim_end_matches(')').strip_suffix("' OR __AMQ_CID IS NULL")?;
        let is_alone = matches!(selector, "" | "(");
        Some((if is_alone { "" } else { selector.strip_prefix('(')?.strip_suffix(") AND (")? }, Some(id)))
    };
    of_jms().or_else(of_stomp).unwrap_or((filter, None))
}

/// Undoes Artemis's renaming of the JMS headers in a subscriber's selector.
pub fn jms_selector(filter: &str) -> String {
    let has_mode = filter.contains("AMQDurable");
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_' && c != '$';
    let header = |word| match word {
        "AMQDurable" => "JMSDeliveryMode",
        "AMQPriority" => "JMSPriority",
        "AMQTimestamp" => "JMSTimestamp",
        "AMQUserID" => "JMSMessageID",
        "AMQExpiration" => "JMSExpiration",
        "AMQGroupID" => "JMSXGroupID",
        other => other,
    };
    // Every second piece is inside quotes.
    let pieces = filter.split('\'').enumerate().map(|(index, piece)| match (index % 2 == 1, piece) {
        (true, "DURABLE") if has_mode => "PERSISTENT".to_owned(),
        (true, "NON_DURABLE") if has_mode => "NON_PERSISTENT".to_owned(),
        (true, _) => piece.to_owned(),
        (false, _) => piece
            .split_inclusive(is_separator)
            .map(|token| token.split_at(token.trim_end_matches(is_separator).len()))
            .flat_map(|(word, separator)| [header(word), separator])
            .collect(),
    });
    pieces.collect::<Vec<_>>().join("'")
}
