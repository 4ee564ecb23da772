//! A selector, up to the first byte that is not UTF-8, and then the values of a message to try it on.

use spillway_message::value::Value;
use spillway_message::{Header, Message, SectionsWriter, Selector};

pub fn run(input: &[u8]) {
    let text = input.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let selector = match Selector::parse(text) {
        Ok(Some(selector)) => selector,
        Ok(None) => return,
        Err(error) => return drop(error.to_string()),
    };
    // A stored selector is parsed again at each start.
    assert_eq!(Selector::parse(selector.text()), Ok(Some(selector.clone())));

    let given = input.get(text.len() + 1..).unwrap_or_default();
    let (mut rest, mut sections) = (given, Vec::new());
    let defaults = [Value::Signed(i64::MIN), Value::String("é%_1"), Value::Float(0.5), Value::Unsigned(u64::MAX)];
    let values = defaults.map(|default| Value::read(&mut rest).unwrap_or(default));
    let mut writer = SectionsWriter(&mut sections);
    writer.changed_properties(Default::default(), &Vec::from_iter((0..13).zip(values.into_iter().cycle())));
    writer.application_properties(&Vec::from_iter(["a", "b", "c", "d"].into_iter().zip(values)));

    let negation = Selector::parse(&format!("NOT ({text})")).ok().flatten();
    for (sections, untyped) in [(&sections[..], false), (&sections[..], true), (given, false)] {
        let message = Message::new(Header { untyped, expires: u64::MAX, ..Header::durable_at(1) }, sections.to_vec());
        let is_negated = negation.as_ref().is_some_and(|negation| negation.matches(&message, "a"));
        assert!(!(selector.matches(&message, "a") && is_negated), "a selector and its negation both match");
    }
}
