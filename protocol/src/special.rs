//! Application properties that mean something to the broker, in every protocol.

use spillway_broker::{Code, DUPLICATE_ID, Refusal};
use spillway_message::value::Value;
use spillway_message::{Header, Sections, annotation};

/// A time beats a delay.
#[inline]
pub fn read_properties<'a>(
    entries: impl Iterator<Item = (&'a str, Value<'a>)>,
    header: &mut Header,
) -> Result<(), Refusal> {
    for (name, value) in entries {
        let milliseconds = || {
            let number = value.to_text().and_then(|text| text.trim().parse::<i64>().ok());
            number
                .map(|number| number.max(0) as u64)
                .ok_or_else(|| Code::Invalid.because(format!("{name} must be a whole number of milliseconds")))
        };
        match name {
            DUPLICATE_ID => header.has_duplicate_id = true,
            "AMQ_SCHEDULED_TIME" | "_AMQ_SCHED_DELIVERY" => header.deliver_at = milliseconds()?,
            "AMQ_SCHEDULED_DELAY" if header.deliver_at == 0 => header.deliver_at = header.timestamp + milliseconds()?,
            _ => {}
        }
    }
    Ok(())
}

/// The properties that say where a dead, expired or diverted message came from.
#[inline]
pub fn origin_of<'a>(sections: &Sections<'a>) -> impl Iterator<Item = (&'static str, &'a str)> + use<'a> {
    let annotations = sections.annotations;
    [("_AMQ_ORIG_ADDRESS", annotation::ORIGINAL_ADDRESS), ("_AMQ_ORIG_QUEUE", annotation::ORIGINAL_QUEUE)]
        .into_iter()
        .filter_map(move |(name, key)| Some((name, annotations.get(key).as_str()?)))
}
