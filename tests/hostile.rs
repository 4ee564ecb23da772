//! Clients that stall, or never read, acknowledge or commit, cost little memory and harm nobody else.
//! `bench/hostile.py` measures the same with more of them.

use std::thread::scope;

use crate::support::amqp::*;
use crate::support::security::{Authority, TLS};
use crate::support::{Broker, Client, Frame, WebSocket, assert_mentions, numbered, numbers, sends, wait_until};

const CROWD: usize = 300;
const LARGE: usize = 250_000;
/// It has 16 shares for newcomers.
const SMALL_BROKER: &str = "global-max-size = '4MiB'\nlimits.stall-timeout = '100ms'\n";

fn resident_megabytes(broker: &Broker) -> f64 {
    let metrics = broker.scrape();
    let sample = metrics.lines().find_map(|line| line.strip_prefix("process_resident_memory_bytes "));
    assert!(sample.is_some() || !cfg!(target_os = "linux"));
    sample.map_or(0.0, |bytes| bytes.parse::<f64>().unwrap() / 1e6)
}

fn has_spooled(broker: &Broker) -> bool {
    let Ok(files) = std::fs::read_dir(format!("/proc/{}/fd", broker.pid().as_raw_nonzero())) else { return true };
    let mut paths = files.flatten().map(|file| file.path());
    let spool = paths.find(|path| path.read_link().is_ok_and(|target| target.ends_with("spool (deleted)")));
    spool.unwrap().metadata().unwrap().len() > 0
}

/// A large message for each of the crowd would take 75 MB.
fn assert_costs_little<T>(broker: &Broker, misbehave: impl FnOnce() -> T) -> T {
    let before = resident_megabytes(broker);
    let crowd = misbehave();
    broker.send_all(sends("good", 0..100, 1000).chain(sends("good", 100..103, LARGE)));
    broker.assert_drains("good", 0..103);
    let growth = resident_megabytes(broker) - before;
    println!("it grew by {growth:.0} MB");
    assert!(growth < 50.0);
    crowd
}

/// Each on a thread of its own, since a write may have to wait its turn.
fn crowd_of<T: Send>(count: usize, client: impl Fn(usize) -> T + Sync) -> Vec<T> {
    scope(|scope| {
        let threads =
            Vec::from_iter((0..count).map(|number| (number, &client)).map(|(n, run)| scope.spawn(move || run(n))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn stomp_clients_that_stall_in_large_frames_are_closed_to_make_room() {
    let broker = Broker::start(SMALL_BROKER);
    let stall = |number: usize| {
        let (mut client, announced) = (broker.connect(), [LARGE + 1, 100 << 20][number % 2]);
        client.write_raw(format!("SEND\ndestination:q\ncontent-length:{announced}\n\n{}", "x".repeat(LARGE)));
        client
    };
    let (mut first, _rest) = assert_costs_little(&broker, || (stall(0), crowd_of(CROWD, stall)));
    let error = first.expect_error();
    error.assert_has(&[("error-code", "busy"), ("retriable", "true")]);
    assert_mentions(error.header("message"), &["limits.stall-timeout"]);
}

#[test]
fn so_are_amqp_clients_that_stall_in_large_messages() {
    let broker = Broker::start(SMALL_BROKER);
    let stall = |_| {
        let mut peer = broker.peer();
        peer.sender(0, &target("q"));
        let unfinished = Transfer { more: true, ..peer.delivery(0) };
        peer.write_message(unfinished, &data(&[0; LARGE])).flush().unwrap();
        peer
    };
    let (mut first, _rest) = assert_costs_little(&broker, || (stall(0), crowd_of(CROWD, stall)));
    assert_mentions(next!(first, Close).error.unwrap().description.unwrap(), &["limits.stall-timeout"]);
}

#[test]
fn a_client_may_pause_in_a_large_frame_while_nobody_waits() {
    let broker = Broker::start(SMALL_BROKER);
    let (mut client, frame) =
        (broker.connect(), Frame::send("q", numbered(0, LARGE)).with("receipt", "r").encode("1.2"));
    client.write_raw(&frame[..LARGE / 2]);
    client.assert_silent_for(std::time::Duration::from_millis(400));
    client.write_raw(&frame[LARGE / 2..]);
    client.expect_receipt("r");
}

#[test]
fn honest_large_senders_take_turns_beside_blocked_ones() {
    let blocking = "[address-settings.full]\naddress-full-policy = 'BLOCK'\nmax-size-messages = 1";
    let broker = Broker::start(&format!("global-max-size = '4MiB'\nlimits.stall-timeout = '2s'\n{blocking}"));
    broker.send_all(sends("full", 0..1, 100));
    let blocked = crowd_of(30, |_| {
        let mut client = broker.connect();
        let receipts = Vec::from_iter(sends("full", 0..2, LARGE).map(|frame| client.submit(frame)));
        (client, receipts)
    });
    crowd_of(40, |number| broker.send_all(sends(&format!("q{number}"), 0..2, 600_000)));
    broker.assert_drains("q0", 0..2);

    broker.subscriber("full", &[]).consume(61);
    for (mut client, receipts) in blocked {
        receipts.iter().for_each(|id| client.expect_receipt(id));
    }
}

#[test]
fn clients_that_do_not_read_cost_little_and_lose_nothing() {
    let broker = Broker::start(SMALL_BROKER);
    let mut clients = crowd_of(CROWD / 2, |_| broker.subscriber("/topic/t", &[]));
    let mut peers = crowd_of(CROWD / 2, |_| {
        let mut peer = broker.peer();
        peer.receiver(0, Source { capabilities: Symbols::Given(&["topic"]), ..source("t") }, 1000);
        peer
    });
    let sizes = [[LARGE; 5].as_slice(), &[100; 20], &[2_000_000, 100]].concat();
    let bodies = Vec::from_iter(sizes.iter().zip(0..).map(|(&size, number)| numbered(number, size)));
    assert_costs_little(&broker, || broker.send_all(bodies.iter().map(|body| Frame::send("/topic/t", body.clone()))));

    for (client, peer) in clients.iter_mut().zip(&mut peers).step_by(30) {
        assert_eq!(numbers(&client.consume(bodies.len())), Vec::from_iter(0..bodies.len() as u64));
        assert!(bodies.iter().all(|body| peer.receive().1.ends_with(body)));
    }
}

#[test]
fn so_do_websockets_whose_pongs_wait_for_the_end_of_a_frame() {
    let broker = Broker::start(SMALL_BROKER);
    let mut pages = crowd_of(CROWD, |_| {
        let mut page = WebSocket::connect(&broker.stomp);
        page.send(&Frame::subscribe("/topic/t", "auto").with("receipt", "r"));
        page.expect("RECEIPT");
        page
    });
    assert_costs_little(&broker, || broker.send_all(sends("/topic/t", 0..5, LARGE)));
    for page in pages.iter_mut().step_by(30) {
        page.write(WebSocket::PING, b"there?");
        let mut lengths = [(); 6].map(|()| page.read().1.len());
        lengths.sort_unstable();
        assert!(lengths[0] == "there?".len() && lengths[1] > LARGE, "{lengths:?}");
    }
}

#[test]
fn late_readers_over_tls_and_websockets_lose_nothing_with_or_without_room_for_the_spool() {
    let (authority, config) = (Authority::generate(), format!("{SMALL_BROKER}{TLS}allow-plaintext = true"));
    let mut broker = Broker::start_with_tls(&authority, &config);
    let bodies = Vec::from_iter((0..60).map(|number| numbered(number, [LARGE, 100, 20_000][number as usize % 3])));
    broker.send_all(bodies.iter().map(|body| Frame::send("q", body.clone())));
    let browse = || Frame::subscribe("q", "auto").with("browser", "true");
    for min_disk_free in ["0", "'1000000GiB'"] {
        broker.stop();
        broker.folder.write_config(&format!("min-disk-free = {min_disk_free}\n{config}"));
        broker.start_again();
        let readers = Vec::from_iter((0..10).map(|_| {
            let (mut secured, mut page) = (authority.dial(&broker.stomp, None), WebSocket::connect(&broker.stomp));
            secured.ask(Frame::new("CONNECT").with("accept-version", "1.2")).unwrap();
            secured.write(&browse().encode("1.2")).unwrap();
            page.send(&browse());
            (secured, page)
        }));
        wait_until("the spool", || min_disk_free != "0" || has_spooled(&broker));
        for (mut secured, mut page) in readers {
            assert!(bodies.iter().all(|body| Frame::read(&mut secured.0, "1.2").unwrap().body == *body));
            assert!(bodies.iter().all(|body| page.expect("MESSAGE").body == *body));
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn what_waits_in_the_spool_is_not_consumed_without_acknowledgements_either() {
    const SIZE: usize = 50_000;
    crowd_of(2, |protocol| {
        let mut broker = Broker::start("min-disk-free = 0");
        broker.send_all(sends("q", 0..200, SIZE));
        let (mut client, mut peer) = (broker.connect(), broker.peer());
        if protocol == 0 {
            client.subscribe("q", "auto");
        } else {
            let (role, source) = (Role::Receiver, Some(source("q")));
            peer.write(&Attach { name: "r", role, source, snd_settle_mode: Some(1), ..Default::default() });
            peer.write(&flow(0, 200)).flush().unwrap();
        }
        wait_until("the spool", || has_spooled(&broker));
        broker.connect().send("other", "syncs the acknowledgements");
        broker.kill_and_restart();
        let frames = std::iter::from_fn(|| peer.try_read_bytes().ok()).filter(|frame| frame.len() > SIZE);
        let received = (frames.count() + std::iter::from_fn(|| client.try_read().ok()).count()) as u64;
        let consumed = 200 - broker.queue("q").number("message_count");
        assert!((1..=received).contains(&consumed), "{consumed} were consumed, and {received} received");
    });
}

#[test]
fn receipts_that_are_read_late_all_come_in_order() {
    let broker = Broker::start(SMALL_BROKER);
    let (mut client, id) = (broker.connect(), |number: usize| format!("{number:01000}"));
    (0..6000).for_each(|number| client.write(&Frame::send("q", "").with("receipt", id(number))));
    broker.wait_for_queue("q", "message_count", 6000);
    (0..6000).for_each(|number| client.expect_receipt(&id(number)));
}

#[test]
fn transactions_that_never_commit_cost_little() {
    let broker = Broker::start("global-max-size = '4MiB'");
    let begin = |_| {
        let mut client = broker.connect();
        client.request(Frame::transaction("BEGIN", "t"));
        client.request_all(sends("q", 0..1, LARGE).map(|frame| frame.with("transaction", "t")));
        client
    };
    let mut crowd: Vec<Client> = assert_costs_little(&broker, || crowd_of(CROWD, begin));
    crowd[CROWD - 1].request(Frame::transaction("COMMIT", "t"));
    broker.assert_drains("q", 0..1);
}

#[test]
fn long_selectors_have_a_common_bound() {
    let broker = Broker::start("global-max-size = '64MiB'");
    let selector = format!("a = '{}'", "x".repeat(100_000));
    let subscribe = |number: usize| Frame::subscribe(&format!("q{number}"), "auto").with("selector", &selector);
    let mut client = broker.connect();
    client.request_all((0..5).map(subscribe));
    client.refused(subscribe(5)).assert_has(&[("error-code", "busy")]);
    broker.subscriber("q", &[("selector", "a = 1")]);
}
