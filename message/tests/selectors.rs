use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spillway_message::value::Value;
use spillway_message::{Header, Message, Properties, SectionsWriter, Selector, annotation};

fn message(untyped: bool, entries: &[(&str, Value)]) -> Message {
    let mut bytes = Vec::new();
    let mut writer = SectionsWriter(&mut bytes);
    writer.properties(&Properties { subject: Some("car"), correlation_id: Some("c"), ..Properties::default() });
    writer.application_properties(entries);
    Message::new(Header { untyped, ..Header::durable_at(7) }, bytes)
}

fn truth(text: &str, message: &Message) -> Option<bool> {
    let holds = |text: &str| Selector::parse(text).unwrap().unwrap().matches(message, "orders");
    if holds(text) { Some(true) } else { holds(&format!("NOT ({text})")).then_some(false) }
}

#[test]
fn the_rules_of_jms_hold() {
    let message = message(false, &[("n", Value::Signed(7)), ("s", Value::String("2"))])
        .annotated(&[(annotation::ORIGINAL_QUEUE, Value::String("it's"))]);
    let yes = [
        "n / 2 = 3 and n / 2. = 3.5 AND 1 + n * 2 = 0xF AND -n = -07 AND n = 70E-1",
        "9223372036854775807 + 1 = -9223372036854775808 / -1",
        "x = 1 OR n BETWEEN 7 AND 8",
        "NOT n = 8 AND x IS NULL AND s IN ('1', '2')",
        "JMSType = type AND priority = 4 AND JMSTimestamp = 7 AND \"correlation-id\" = 'c'",
        "_AMQ_ORIG_QUEUE = 'it''s' AND AMQAddress LIKE 'or%' AND JMSDeliveryMode = 'PERSISTENT'",
        "convert_string_expressions:hyphenated_props:s = 2 AND n > '6' AND content-type IS NULL",
    ];
    let no = ["s = 2", "s <> 2", "x = 1 AND FALSE", "s LIKE '!_' ESCAPE '!'", "s NOT BETWEEN 5 AND 6"];
    let unknown = ["x = y", "x + 1 > 0", "x NOT IN ('a')", "x LIKE '%'", "x OR FALSE", "x AND TRUE", "n / 0 = 1"];
    for (texts, expected) in [(&yes[..], Some(true)), (&no, Some(false)), (&unknown, None)] {
        texts.iter().for_each(|text| assert_eq!(truth(text, &message), expected, "{text}"));
    }
}

#[test]
fn untyped_text_stands_for_numbers_and_booleans() {
    let message = message(true, &[("n", Value::String("10")), ("b", Value::String("true"))]);
    assert_eq!(truth("n > 9 AND n * 2 = 20 AND n = '10' AND n <> '10.0' AND b AND b = TRUE", &message), Some(true));
}

#[test]
fn ids_have_their_jms_forms() {
    let message = Message::new(Header::default(), vec![0, 0x53, 0x73, 0xc0, 3, 1, 0x53, 9]);
    assert_eq!(message.property_text("JMSMessageID").unwrap(), "ID:AMQP_ULONG:9");
    assert_eq!(truth("JMSMessageID = 'ID:AMQP_ULONG:9'", &message), Some(true));
}

#[test]
fn errors_and_limits_say_where_and_what() {
    for (text, error) in [
        ("é > 'a'", "5: expected a number"),
        ("a IN (1)", "7: expected a string in single quotes"),
        ("1 + 1", "1: expected a condition"),
        (&"(".repeat(999), "65: expected at most 64 levels of nesting (limits.selector-depth)"),
    ] {
        assert_eq!(Selector::parse(text).unwrap_err().to_string(), format!("invalid selector at character {error}"));
    }
    assert_eq!(Selector::parse(" "), Ok(None));
    assert_eq!(truth(&("a = 1 OR ".repeat(20_000) + "TRUE"), &Message::default()), Some(true));
}

fn like(pattern: &[char], text: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%', rest @ ..] => (0..=text.len()).any(|skip| like(rest, &text[skip..])),
        [first, rest @ ..] => text.first().is_some_and(|c| *first == '_' || c == first) && like(rest, &text[1..]),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn like_agrees_with_backtracking(pad in 0usize..130, pattern in "[aé%_]{0,6}", text in "[aé]{0,6}") {
        let [pattern, text] = [pattern, text].map(|end| "x".repeat(pad) + &end);
        let expected = like(&Vec::from_iter(pattern.chars()), &Vec::from_iter(text.chars()));
        let message = message(false, &[("s", Value::String(&text))]);
        prop_assert_eq!(truth(&format!("s LIKE '{pattern}'"), &message), Some(expected));
    }

    #[test]
    fn noise_never_panics(text in "([-+*/%()=<'\"é.019xe ]| NOT | OR | IN | LIKE ){0,9}", noise in any::<Vec<u8>>()) {
        if let Ok(Some(selector)) = Selector::parse(&text) {
            selector.matches(&Message::new(Header::default(), [&[0, 0x53, 0x74], &noise[..]].concat()), "");
        }
    }
}
