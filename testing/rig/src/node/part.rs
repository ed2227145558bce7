//! The part that an actor plays: it listens and dials as a kubelet, an API server or a pod would.

use std::{
    env,
    io::{self, Read as _, Write as _},
    net::{SocketAddr, TcpStream},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};

use super::actor::{VARIABLE, run};

fn tls_record(kind: u8, length: u16) -> Vec<u8> {
    [&[kind, 3, 3][..], &length.to_be_bytes(), &vec![7; length.into()]].concat()
}

fn listen(address: SocketAddr, manner: String) {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
    socket.bind(&address.into()).unwrap();
    socket.listen(if manner == "never-accept" { 0 } else { 128 }).unwrap();
    if manner == "never-accept" {
        return std::mem::forget(socket);
    }
    thread::spawn(move || {
        while let Ok((connection, _)) = socket.accept() {
            let manner = manner.clone();
            thread::spawn(move || answer(connection.into(), &manner));
        }
    });
}

fn answer(mut stream: TcpStream, manner: &str) -> io::Result<()> {
    let mut request = [0; 4096];
    while stream.read(&mut request)? > 0 {
        match manner {
            "hang" => {}
            "tls" if request[0] == 22 => stream.write_all(&tls_record(22, 900))?,
            "tls" => {}
            _ if let Some(backend) = manner.strip_prefix("relay=") => {
                let mut backend = TcpStream::connect(backend)?;
                backend.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
                return io::copy(&mut backend, &mut stream).map(drop);
            }
            status => {
                return stream.write_all(format!("HTTP/1.1 {status} Words\r\n\r\n").as_bytes());
            }
        }
    }
    Ok(())
}

/// Dials as Go does, without blocking in connect().
pub fn dial(address: &str, lingers: bool, timeout: Duration) -> io::Result<TcpStream> {
    let address: SocketAddr = address.parse().unwrap();
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_linger(lingers.then_some(Duration::from_secs(1)))?;
    match socket.connect_timeout(&address.into(), timeout) {
        // An HTTP probe leaves such a socket to go on trying.
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            std::mem::forget(socket);
            Err(error)
        }
        result => {
            result.and_then(|()| socket.set_read_timeout(Some(timeout))).map(|()| socket.into())
        }
    }
}

pub fn exchange(stream: &mut TcpStream, request: &[u8]) -> io::Result<()> {
    stream.write_all(request)?;
    stream.read(&mut [0; 4096]).map(drop)
}

/// Plays the part if this process was started as an actor, and says whether it was. `own` takes
/// the commands that only one program needs, and gives their answers.
pub fn play_if_asked(mut own: impl FnMut(&[&str]) -> io::Result<String>) -> bool {
    if env::var_os(VARIABLE).is_none() {
        return false;
    }
    let mut pooled = Vec::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        let words: Vec<_> = line.split(' ').collect();
        let seconds = |word: &str| Duration::from_secs(word.parse().unwrap());
        let long = Duration::from_secs(60);
        let mut act = || -> io::Result<String> {
            match words[..] {
                ["run", ..] => run(&line[4..]),
                ["listen", address, manner] => listen(address.parse().unwrap(), manner.into()),
                ["probe", address, path, timeout] => {
                    let request = format!("GET {path} HTTP/1.1\r\nAuthorization: secret\r\n\r\n");
                    exchange(&mut dial(address, true, seconds(timeout))?, request.as_bytes())?;
                }
                ["dial", address, count] => {
                    (0..count.parse().unwrap()).for_each(|_| drop(dial(address, false, long)))
                }
                ["tcp-probe", address, count] => {
                    (0..count.parse().unwrap()).for_each(|_| drop(dial(address, true, long)))
                }
                ["pool", address] => pooled.push(dial(address, false, long)?),
                ["call-pooled", timeout] => {
                    let mut stream = pooled.pop().unwrap();
                    stream.set_read_timeout(Some(seconds(timeout)))?;
                    exchange(&mut stream, &tls_record(23, 1200))?;
                }
                ["reject-certificate", address] => {
                    let mut stream = dial(address, false, long)?;
                    exchange(&mut stream, &tls_record(22, 500))?;
                    stream.write_all(&[&[20, 3, 3, 0, 1, 1], &tls_record(23, 19)[..]].concat())?;
                }
                ["kill", pid] => {
                    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL)?
                }
                ["exit", code] => std::process::exit(code.parse().unwrap()),
                _ => return own(&words),
            }
            Ok("done".into())
        };
        println!("{}", act().unwrap_or_else(|error| error.to_string()));
    }
    true
}
