//! A TCP link that a test can cut. Its address stays while the broker behind it restarts.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

#[derive(Default)]
struct State {
    target: Option<String>,
    sockets: Vec<TcpStream>,
    loses_answers: Arc<AtomicBool>,
    calls: Vec<Instant>,
    is_dropped: bool,
}

pub struct Proxy {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    /// It hangs up on every caller until it is told where to lead.
    pub fn new() -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = state.lock().unwrap();
                if state.is_dropped {
                    return;
                }
                state.calls.push(Instant::now());
                if let Some(Ok(far)) = state.target.as_ref().map(TcpStream::connect) {
                    pump(&near, &far, Arc::default());
                    pump(&far, &near, state.loses_answers.clone());
                    state.sockets.extend([near, far]);
                }
            }
        });
        proxy
    }

    pub fn lead_to(&self, target: &str) {
        self.state.lock().unwrap().target = Some(target.to_owned());
    }

    /// Leaves open connections as they are. Another test may get the port of a target that stops.
    pub fn lead_nowhere(&self) {
        self.state.lock().unwrap().target = None;
    }

    /// Ends every connection, and leads nowhere.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        (state.target, state.loses_answers) = Default::default();
    }

    /// Until the next cut, nothing comes back from the target.
    pub fn lose_answers(&self) {
        self.state.lock().unwrap().loses_answers.store(true, SeqCst);
    }

    pub fn calls(&self) -> Vec<Instant> {
        self.state.lock().unwrap().calls.clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().is_dropped = true;
        // Wakes the listener.
        _ = TcpStream::connect(&self.address);
    }
}

fn pump(from: &TcpStream, to: &TcpStream, is_lossy: Arc<AtomicBool>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    _ = to.set_nodelay(true);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            if !is_lossy.load(SeqCst) && to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
