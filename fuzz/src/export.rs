//! People edit exports, so whatever an import takes must make a folder that a broker can serve.

use serde_json::{Value, json};
use spillway_broker::offline::fuzzing::import;

use crate::choices::Choices;
use crate::machine::{Machine, config, empty_folder};
use crate::session::{consume, serve_clean_client};

const EXPORT: &str = include_str!("export.jsonl");
const NUMBERS: &[u64] = &[0, 1, 2, 3, 8, 9, 1 << 16, u32::MAX as u64, 1 << 61, 1 << 63, u64::MAX - 1, u64::MAX];
const TEXTS: &[&str] =
    &["a", "", "#", "k = 1", "ANYCAST", "MULTICAST", "Declared", "AutoCreated", "Temporary", "Routed", "Retention"];

/// Edits values and not text, since few changes to JSON leave it well formed.
pub fn check_edited(bytes: &[u8]) {
    let choices = &mut Choices(bytes);
    let mut lines = Value::from_iter(EXPORT.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    for _ in 0..=choices.below(6) {
        edit(&mut lines, choices);
    }
    let Value::Array(lines) = lines else { return };
    check(String::from_iter(lines.iter().map(|line| format!("{line}\n"))).as_bytes());
}

pub fn check(lines: &[u8]) {
    let disk = empty_folder();
    if import(&disk, lines).is_ok() {
        let machine = &mut Machine::open(disk, config(&mut Choices(&[])));
        consume(machine, "a");
        serve_clean_client(machine, lines);
        machine.restart(true, true);
    }
}

fn edit(value: &mut Value, choices: &mut Choices) {
    let index = usize::from(choices.byte());
    let inner = match value {
        _ if index >= 240 => None,
        Value::Array(items) if index >= 232 && !items.is_empty() => {
            return drop(items.remove(choices.below(items.len())));
        }
        Value::Array(items) => index.checked_rem(items.len()).map(|index| &mut items[index]),
        Value::Object(fields) => index.checked_rem(fields.len()).and_then(|index| fields.values_mut().nth(index)),
        Value::Bool(flag) => return *flag ^= true,
        Value::Number(number) => return *number = choices.pick(NUMBERS).into(),
        _ => None,
    };
    match inner {
        Some(inner) => edit(inner, choices),
        None => *value = any_value(choices),
    }
}

/// The shapes that an export has.
fn any_value(choices: &mut Choices) -> Value {
    let (shape, number) = (choices.below(10), choices.pick(NUMBERS));
    let runs = json!([[number, number.saturating_add(choices.pick(NUMBERS))]]);
    match shape {
        0 => choices.text(TEXTS).into(),
        1 => number.into(),
        2 => runs,
        3 => vec![runs; choices.below(80)].into(),
        4 => json!({ choices.pick(NUMBERS).to_string(): runs }),
        5 => Value::from_iter((0..choices.below(20)).map(|_| json!([choices.pick(NUMBERS), runs]))),
        6 => json!({ number.to_string(): [1, 2] }),
        7 => json!({ number.to_string(): "text" }),
        8 => Value::from_iter(
            (0..choices.below(80) as u64).map(|index| json!([index << 32, (index << 32) + number % (1 << 32)])),
        ),
        _ => Value::Null,
    }
}
