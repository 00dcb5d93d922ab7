//! The relay against direct loopback: `cargo bench -p palisade-network`. It fails if a target is missed.

#[allow(dead_code)]
#[path = "../tests/relay/jail.rs"]
mod jail;
#[allow(dead_code)]
#[path = "../tests/relay/servers.rs"]
mod servers;

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::process::ExitCode;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{fs, thread};

use jail::{Jail, allowing};
use palisade_network::Setup;

const DOWNLOAD: usize = 1 << 30;
const BLOCK: usize = 256 * 1024;
const AT_ONCE: usize = 500;
const ECHO: u16 = 7000;
const STREAM: u16 = 7001;
const HTTP: u16 = 80;

fn main() -> ExitCode {
    if !jail::become_host() {
        let is_success = jail::this_program_isolated().status().expect("unshare is installed").success();
        return if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    idle_sessions();
    serve();
    let jail = Jail::new(allowing(&["app.test", "app.test:7000", "app.test:7001"]));
    println!("opening with a list of hosts: {:.2?}", jail.cost);
    let direct = |port| SocketAddr::from(([127, 0, 0, 1], port));
    let relayed = |port| jail.enter(|| ("app.test", port).to_socket_addrs().unwrap().next().unwrap());
    let mut is_met = true;

    for (name, port) in [("unread stream, as TLS is", STREAM), ("plain HTTP", HTTP)] {
        let through = relayed(port);
        let rounds: Vec<_> = (0..5).map(|_| [download(direct(port)), jail.enter(|| download(through))]).collect();
        let [bare, ours] =
            [0, 1].map(|side| DOWNLOAD as f64 / 1e9 / median(rounds.iter().map(|it| it[side])).as_secs_f64());
        println!("download, {name}: {ours:.2} GB/s, direct {bare:.2} GB/s, ratio {:.2} (target 0.5)", ours / bare);
        is_met &= ours >= bare / 2.0;
    }

    let through = relayed(ECHO);
    let connections = |address| median((0..2000).map(|_| timed(|| drop(greet(address)))));
    let (bare, ours) = (connections(direct(ECHO)), jail.enter(|| connections(through)));
    let added = ours.saturating_sub(bare);
    println!("connection and first answer: {ours:.0?}, direct {bare:.0?}, added {added:.0?} (target 1ms)");
    is_met &= added <= Duration::from_millis(1);

    let ours = jail.enter(|| all_at_once(through));
    println!("{AT_ONCE} connections at once, all answered: {ours:.0?}");
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn idle_sessions() {
    const COUNT: usize = 50;
    let kilobytes = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap()
    };
    let before = kilobytes();
    let jails: Vec<_> = (0..COUNT).map(|_| Jail::new(Setup::default())).collect();
    let (cost, size) = (median(jails.iter().map(|jail| jail.cost)), (kilobytes() - before) / COUNT);
    println!("opening with no network: {cost:.0?}, and {size} kB with the jail's thread");
}

fn serve() {
    let send = |mut stream: &TcpStream| {
        let block = vec![7; BLOCK];
        (0..DOWNLOAD / BLOCK).try_for_each(|_| stream.write_all(&block))
    };
    servers::echo(&format!("127.0.0.1:{ECHO}"));
    servers::tcp(&format!("127.0.0.1:{STREAM}"), move |stream| send(&stream));
    servers::tcp(&format!("127.0.0.1:{HTTP}"), move |stream| {
        servers::Request::read_head(&mut BufReader::new(&stream)).ok_or(io::ErrorKind::InvalidData)?;
        write!(&stream, "HTTP/1.1 200 OK\r\nContent-Length: {DOWNLOAD}\r\n\r\n")?;
        send(&stream)
    });
}

fn download(address: SocketAddr) -> Duration {
    timed(|| {
        let (mut stream, mut block, mut total) = (TcpStream::connect(address).unwrap(), vec![0; BLOCK], 0);
        if address.port() == HTTP {
            stream.write_all(b"GET / HTTP/1.1\r\nHost: app.test\r\nConnection: close\r\n\r\n").unwrap();
        }
        while let length @ 1.. = stream.read(&mut block).unwrap() {
            total += length;
        }
        assert!(total >= DOWNLOAD);
    })
}

fn greet(address: SocketAddr) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(&[0]).and_then(|()| stream.read_exact(&mut [0])).unwrap();
    stream
}

/// No connection closes before every one has had its answer.
fn all_at_once(address: SocketAddr) -> Duration {
    let start = Barrier::new(AT_ONCE + 1);
    thread::scope(|scope| {
        let client = || {
            start.wait();
            greet(address)
        };
        let clients: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(client)).collect();
        timed(|| {
            start.wait();
            let streams: Vec<_> = clients.into_iter().map(|client| client.join().unwrap()).collect();
            assert_eq!(streams.len(), AT_ONCE);
        })
    })
}

fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn median(times: impl Iterator<Item = Duration>) -> Duration {
    let mut times: Vec<_> = times.collect();
    times.sort();
    times[times.len() / 2]
}
