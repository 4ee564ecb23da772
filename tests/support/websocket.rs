//! A blocking WebSocket client, written from RFC 6455, that lets a test choose every frame.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::{Frame, PATIENCE};

pub struct WebSocket {
    socket: BufReader<TcpStream>,
    /// The status line and headers of the broker's answer.
    pub answer: String,
}

impl WebSocket {
    // The first byte of an unfragmented frame.
    pub const TEXT: u8 = 0x81;
    pub const BINARY: u8 = 0x82;
    pub const CLOSE: u8 = 0x88;
    pub const PING: u8 = 0x89;
    pub const PONG: u8 = 0x8a;
    pub const FINAL: u8 = 0x80;

    /// Sends any text, and reads the head of the answer.
    pub fn request(address: &str, request: &str) -> WebSocket {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        let (mut socket, mut answer) = (BufReader::new(socket), String::new());
        while socket.read_line(&mut answer).unwrap() > "\r\n".len() {}
        WebSocket { socket, answer }
    }

    /// Asks for an upgrade, whatever the answer. The key is the RFC's example.
    pub fn upgrade(address: &str, host: &str, headers: &[(&str, &str)]) -> WebSocket {
        let headers = String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let request = format!(
            "GET /any/path?q=1 HTTP/1.1\r\nHost: {host}\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n{headers}\r\n"
        );
        WebSocket::request(address, &request)
    }

    /// With a STOMP 1.2 session open.
    pub fn connect(address: &str) -> WebSocket {
        let mut client = WebSocket::upgrade(address, address, &[]);
        client.send(&Frame::new("CONNECT").with("accept-version", "1.2"));
        client.expect("CONNECTED");
        client
    }

    pub fn status(&self) -> u16 {
        self.answer.split(' ').nth(1).unwrap().parse().unwrap()
    }

    /// Everything up to the end of the connection.
    pub fn rest(mut self) -> String {
        std::io::read_to_string(&mut self.socket).unwrap()
    }

    pub fn write_raw(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).unwrap();
    }

    /// A frame that claims to be `length` bytes long.
    pub fn write_start(&mut self, first: u8, length: u64, payload: &[u8]) {
        let mask = [0x11, 0x5a, 0xc3, 0x7e];
        let mut frame = match length {
            ..126 => vec![first, 0x80 | length as u8],
            126..65_536 => [&[first, 0xfe][..], &(length as u16).to_be_bytes()].concat(),
            _ => [&[first, 0xff][..], &length.to_be_bytes()].concat(),
        };
        frame.extend(mask);
        frame.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
        self.write_raw(&frame);
    }

    pub fn write(&mut self, first: u8, payload: &[u8]) {
        self.write_start(first, payload.len() as u64, payload);
    }

    pub fn send(&mut self, frame: &Frame) {
        self.write(Self::BINARY, &frame.encode("1.2"));
    }

    /// The next message with its fragments joined, and its kind.
    pub fn read(&mut self) -> (u8, Vec<u8>) {
        let (mut kind, mut message) = (None, Vec::new());
        loop {
            let first = self.read_number(1) as u8;
            let length = match self.read_number(1) {
                126 => self.read_number(2),
                127 => self.read_number(8),
                length => length,
            };
            assert_eq!(first & !Self::FINAL == 0, kind.is_some(), "only later fragments are continuations");
            let kind = *kind.get_or_insert(first | Self::FINAL);
            assert_eq!((&mut self.socket).take(length).read_to_end(&mut message).unwrap() as u64, length);
            if first & Self::FINAL != 0 {
                return (kind, message);
            }
        }
    }

    /// The next message, which must be exactly one STOMP frame.
    #[track_caller]
    pub fn expect(&mut self, command: &str) -> Frame {
        let (_, message) = self.read();
        let mut rest = &message[..];
        let frame = Frame::read(&mut rest, "1.2").unwrap();
        assert_eq!((frame.command.as_str(), rest.len()), (command, 0), "{frame:?}");
        frame
    }

    #[track_caller]
    pub fn expect_close(mut self, code: u16) {
        let (kind, payload) = self.read();
        assert_eq!((kind, &payload[..2]), (Self::CLOSE, &code.to_be_bytes()[..]));
        assert_eq!(self.rest(), "");
    }

    fn read_number(&mut self, size: usize) -> u64 {
        let mut bytes = [0; 8];
        self.socket.read_exact(&mut bytes[8 - size..]).unwrap();
        u64::from_be_bytes(bytes)
    }
}
