//! The traffic that actors make. Each command is bounded by a count or a time.

use std::{
    io::{self, Read as _, Write as _},
    net::{TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use probelight_rig::node::part::dial;

const REQUEST: &[u8] = b"GET /healthz HTTP/1.1\r\nHost: pod\r\nUser-Agent: kube-probe/1.34\r\n\
    Accept: */*\r\nConnection: close\r\n\r\n";
const REPLY: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok";
const BULK_BYTES: usize = 128 << 10;
const SMALL_BYTES: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

/// Carries out a command, and answers with "done" or with a rate.
pub fn generate(command: &[&str]) -> io::Result<String> {
    let number = |word: &str| word.parse::<u32>().unwrap();
    let millis = |word: &str| Duration::from_millis(number(word).into());
    match *command {
        ["serve", address, "http"] => serve(address, answer_request),
        ["serve", address, "sink"] => serve(address, swallow),
        ["serve", address, "echo"] => serve(address, echo),
        ["get", address, count, kind] => {
            (0..number(count)).try_for_each(|_| get(address, kind == "as-probe"))?;
            Ok("done".into())
        }
        ["bulk", address, time] => {
            let (mut stream, block) = (TcpStream::connect(address)?, vec![0; BULK_BYTES]);
            let rate = repeat_for(millis(time), || stream.write_all(&block))?;
            Ok((rate * BULK_BYTES as f64 / 1e3).to_string())
        }
        ["small", address, time] => {
            let (mut stream, mut message) = (TcpStream::connect(address)?, [0; SMALL_BYTES]);
            stream.set_nodelay(true)?;
            let exchange =
                || stream.write_all(&message).and_then(|()| stream.read_exact(&mut message));
            repeat_for(millis(time), exchange).map(|rate| rate.to_string())
        }
        ["flood", address, rate, time] => flood(address, number(rate), millis(time)),
        _ => panic!("unknown command: {command:?}"),
    }
}

/// One connection at a time, on one thread: the exit of a thread would run our programs too.
fn serve(address: &str, answer: fn(TcpStream) -> io::Result<()>) -> io::Result<String> {
    let listener = TcpListener::bind(address)?;
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(stream))));
    Ok("done".into())
}

fn answer_request(mut stream: TcpStream) -> io::Result<()> {
    stream.read_exact(&mut [0; REQUEST.len()])?;
    stream.write_all(REPLY)
}

fn swallow(mut stream: TcpStream) -> io::Result<()> {
    let mut block = vec![0; BULK_BYTES];
    while stream.read(&mut block)? > 0 {}
    Ok(())
}

fn echo(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut message = [0; SMALL_BYTES];
    loop {
        stream.read_exact(&mut message)?;
        stream.write_all(&message)?;
    }
}

/// The server closes first, so that the client never runs out of ports.
fn get(address: &str, lingers: bool) -> io::Result<()> {
    let mut stream = dial(address, lingers, PATIENCE)?;
    stream.write_all(REQUEST)?;
    io::copy(&mut stream, &mut io::sink()).map(drop)
}

/// Repeats `step` for this long, and returns its rate per second.
fn repeat_for(time: Duration, mut step: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
    let (began, mut count) = (Instant::now(), 0_u32);
    while began.elapsed() < time {
        step()?;
        count += 1;
    }
    Ok(f64::from(count) / began.elapsed().as_secs_f64())
}

/// Dials a closed port at a rate, and returns the refusals per second that it achieved.
fn flood(address: &str, rate: u32, time: Duration) -> io::Result<String> {
    let (began, mut dialled, mut refused) = (Instant::now(), 0, 0_u32);
    while began.elapsed() < time {
        if Duration::from_secs(1) * dialled / rate > began.elapsed() {
            thread::sleep(Duration::from_millis(1));
            continue;
        }
        dialled += 1;
        let outcome = TcpStream::connect(address).err().map(|error| error.kind());
        refused += u32::from(outcome == Some(io::ErrorKind::ConnectionRefused));
    }
    Ok((f64::from(refused) / time.as_secs_f64()).to_string())
}
