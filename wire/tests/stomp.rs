use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spillway_wire::stomp::{Decoder, FrameError, FrameWriter, Head, Item, MAX_HEAD_BYTES, Version};

type Frame = (String, Vec<(String, String)>, Vec<u8>);

/// Decodes `bytes`, arriving `step` at a time, with bodies streamed above 16 bytes.
fn decode(version: Version, bytes: &[u8], step: usize) -> Result<Vec<Frame>, FrameError> {
    let owned = |head: Head, body: &[u8]| -> Frame {
        (head.command().into(), head.headers().map(|(name, value)| (name.into(), value.into())).collect(), body.into())
    };
    let mut decoder = Decoder::new(16);
    decoder.version = version;
    let (mut frames, mut input) = (Vec::new(), Vec::new());
    for piece in bytes.chunks(step) {
        input.extend_from_slice(piece);
        while let Some((item, used)) = decoder.decode(&input)? {
            match item {
                Item::HeartBeat => {}
                Item::Frame(head, body) => frames.push(owned(head, body)),
                Item::Start(head) => frames.push(owned(head, b"")),
                Item::Chunk(part) | Item::End(part) => frames.last_mut().unwrap().2.extend_from_slice(part),
            }
            input.drain(..used);
        }
    }
    Ok(frames)
}

fn first_value(version: Version, bytes: &[u8]) -> Result<String, FrameError> {
    Ok(decode(version, bytes, 1)?.remove(0).1.remove(0).1)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn frames_survive_however_the_stream_is_cut(
        frames in prop::collection::vec((
            prop::collection::vec(("[a-c:\\\\\r\né]{1,5}", "[a-c: \\\\\r\né]{0,5}"), 0..4),
            prop::collection::vec(0u8..20, 0..70),
            any::<bool>(),
        ), 1..5),
        version in prop::sample::select(vec![Version::V1_1, Version::V1_2]),
        step in 1usize..90,
    ) {
        let (mut bytes, mut expected) = (Vec::new(), Vec::new());
        for (mut headers, mut body, counted) in frames {
            if counted {
                headers.push(("content-length".into(), body.len().to_string()));
            } else {
                body.retain(|&byte| byte != 0);
            }
            let mut writer = FrameWriter::new(&mut bytes, version, "SEND");
            for (name, value) in &headers {
                writer.header(name, value);
            }
            writer.body(&body);
            bytes.push(b'\n');
            expected.push(("SEND".to_owned(), headers, body));
        }
        prop_assert_eq!(decode(version, &bytes, step), Ok(expected));
    }

    #[test]
    fn noise_decodes_the_same_whole_or_byte_by_byte(
        parts in prop::collection::vec(prop::sample::select(vec![
            "SEND", "\n", "\n", "\r", ":", " ", "\\", "\0", "é", "content-length:", "2", "17", "abcdefghij",
        ]), 1..40),
        version in prop::sample::select(Version::ALL.to_vec()),
    ) {
        let bytes = parts.concat().into_bytes();
        prop_assert_eq!(decode(version, &bytes, 1), decode(version, &bytes, bytes.len()));
    }
}

#[test]
fn escapes_follow_the_version() {
    assert_eq!(first_value(Version::V1_0, b"SEND\na: x\\cy\n\n\0").unwrap(), "x\\cy");
    assert_eq!(first_value(Version::V1_1, b"SEND\na: x\\cy\r\n\n\0").unwrap(), " x:y\r");
    assert_eq!(first_value(Version::V1_2, b"SEND\r\na:\\r\r\n\r\n\0").unwrap(), "\r");
    assert_eq!(first_value(Version::V1_2, b"CONNECT\na:x\\t:y\n\n\0").unwrap(), "x\\t:y");
    assert_eq!(first_value(Version::V1_1, b"SEND\na:\\r\n\n\0"), Err(FrameError::BadEscape("r".into())));
}

#[test]
fn an_endless_head_is_refused() {
    assert_eq!(decode(Version::V1_2, &vec![b'x'; MAX_HEAD_BYTES], 1000), Err(FrameError::HeadTooLarge(MAX_HEAD_BYTES)));
}
