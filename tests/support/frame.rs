//! STOMP frames and their encoding, written from the specification.

use std::fmt;
use std::io::{self, BufRead, ErrorKind};

pub const VERSIONS: [&str; 3] = ["1.0", "1.1", "1.2"];

#[derive(Clone, Default)]
pub struct Frame {
    pub command: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Frame {
    pub fn new(command: &str) -> Frame {
        Frame { command: command.into(), ..Frame::default() }
    }

    /// A SEND with `content-length`.
    pub fn send(destination: &str, body: impl Into<Vec<u8>>) -> Frame {
        let frame = Frame::send_text(destination, body);
        let length = frame.body.len();
        frame.with("content-length", length)
    }

    /// A SEND whose body ends at the NUL.
    pub fn send_text(destination: &str, body: impl Into<Vec<u8>>) -> Frame {
        Frame { body: body.into(), ..Frame::new("SEND") }.with("destination", destination)
    }

    /// A SUBSCRIBE whose id is its destination.
    pub fn subscribe(destination: &str, ack: &str) -> Frame {
        Frame::new("SUBSCRIBE").with("id", destination).with("destination", destination).with("ack", ack)
    }

    /// BEGIN, COMMIT or ABORT.
    pub fn transaction(command: &str, id: &str) -> Frame {
        Frame::new(command).with("transaction", id)
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Frame {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    #[track_caller]
    pub fn assert_has(&self, headers: &[(&str, &str)]) {
        for &(name, value) in headers {
            assert_eq!(self.get(name), Some(value), "{name} in {self:?}");
        }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn encode(&self, version: &str) -> Vec<u8> {
        let escapes = escapes(version, &self.command);
        let escape = |text: &str| {
            escapes.iter().fold(text.to_owned(), |text, &(plain, code)| text.replace(plain, &format!("\\{code}")))
        };
        let mut head = format!("{}\n", self.command);
        for (name, value) in &self.headers {
            head += &format!("{}:{}\n", escape(name), escape(value));
        }
        [head.as_bytes(), b"\n", &self.body, b"\0"].concat()
    }

    /// Skips heart-beats. Fails if the connection ends first, and panics if the broker breaks the grammar.
    pub fn read(input: &mut impl BufRead, version: &str) -> io::Result<Frame> {
        let mut frame = Frame::default();
        while frame.command.is_empty() {
            frame.command = read_line(input)?;
        }
        let escapes = escapes(version, &frame.command);
        loop {
            let line = read_line(input)?;
            if line.is_empty() {
                break;
            }
            let (name, value) = line.split_once(':').unwrap_or_else(|| panic!("no colon in {line:?}"));
            frame.headers.push((unescape(name, escapes), unescape(value, escapes)));
        }
        if let Some(length) = frame.get("content-length") {
            frame.body = vec![0; length.parse::<usize>().unwrap() + 1];
            input.read_exact(&mut frame.body)?;
            assert_eq!(frame.body.pop(), Some(0), "no NUL after the body of {frame:?}");
        } else {
            frame.body = read_through(input, 0)?;
        }
        Ok(frame)
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(200)]);
        write!(out, "{} {:?} with {} bytes: {start:?}", self.command, self.headers, self.body.len())
    }
}

/// The backslash comes first, so that escaping in this order touches no earlier result.
fn escapes(version: &str, command: &str) -> &'static [(char, char)] {
    const ALL: &[(char, char)] = &[('\\', '\\'), ('\n', 'n'), (':', 'c'), ('\r', 'r')];
    match (version, command) {
        ("1.0", _) | (_, "CONNECT" | "STOMP" | "CONNECTED") => &[],
        ("1.1", _) => &ALL[..3],
        _ => ALL,
    }
}

fn unescape(text: &str, escapes: &[(char, char)]) -> String {
    let (mut plain, mut chars) = (String::new(), text.chars());
    while let Some(char) = chars.next() {
        if char == '\\' && !escapes.is_empty() {
            let code = chars.next();
            let known = escapes.iter().find(|escape| Some(escape.1) == code);
            plain.push(known.unwrap_or_else(|| panic!("undefined escape in {text:?}")).0);
        } else {
            plain.push(char);
        }
    }
    plain
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    Ok(String::from_utf8(read_through(input, b'\n')?).unwrap())
}

fn read_through(input: &mut impl BufRead, end: u8) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.read_until(end, &mut bytes)?;
    if bytes.pop() == Some(end) { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
}
