//! The steps that the workload can be told to take.

use std::{net::SocketAddr, path::PathBuf, str::FromStr, time::Duration};

use anyhow::{Context, Error, Result, bail};
use hyper::StatusCode;

pub const USAGE: &str = "\
usage: probelight-workload STEP...

Steps run in order, and then the program idles. Times are in seconds.
  listen ADDRESS [SOCKET...] [REPLY...]  a bare port is every address of both families
  reply PORT [REPLY...]       change how a listener answers
  close PORT                  close a listener and its connections
  sleep SECONDS               served COUNT: wait for that many more requests
  signal                      wait for SIGUSR1
  log TEXT                    exit CODE
  work SECONDS                use that much CPU time
  burn THREADS SECONDS        use CPU in the background
  eat MIB                     fill memory
  read FILE                   exit 1 unless it can be read
  require HOST:PORT           exit 1 unless it can be dialled
  await HOST:PORT             dial each second until that works
  dial HOST:PORT SECONDS      dial at this interval in the background
  discover HOST:PORT GROUP/VERSION KIND FOLDER
                              exit 1 unless that API is served; FOLDER holds ca.crt and token
  on-term SECONDS [close]     outlive SIGTERM by this long, with keep-alive off or listeners closed
  first-run STEP              later-runs STEP: by whether the pod ran this program before

SOCKET (the default is HTTP/1.1)
  tls | tls=FOLDER            a certificate of its own, or tls.crt and tls.key
  tls12  http1                offer nothing newer
  plain-400                   answer plain text on a TLS port as Go does
  grpc                        HTTP/2 only
  proxy                       tunnel CONNECT requests
  forward=HOST:PORT           relay bytes, as a sidecar does
  never-accept  backlog=N  mute  reset-on-accept  idle=SECONDS  no-keep-alive

REPLY (the default is 200, SERVING, an admission allowed, objects converted, an API listed)
  status=CODE  redirect=URL  body=BYTES  hang  stall-body  reset  drop
  not-serving  no-health  deny
  delay=SECONDS  work=SECONDS  needs=HOST:PORT (503 unless it can be dialled)
  only=PATH  every=N          misbehave on this path, or on each Nth request, only";

#[derive(Debug, PartialEq)]
pub enum Step {
    Listen(Socket, Reply),
    Reply(u16, Reply),
    Close(u16),
    Sleep(Duration),
    Served(u64),
    Signal,
    Log(String),
    Exit(i32),
    Work(Duration),
    Burn(usize, Duration),
    Eat(usize),
    Read(PathBuf),
    Require(String),
    Await(String),
    Dial(String, Duration),
    Discover { server: String, api: String, kind: String, credentials: PathBuf },
    OnTerm { linger: Duration, close: bool },
    OnRun { first: bool, step: Box<Step> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Socket {
    pub address: SocketAddr,
    pub dual_stack: bool,
    pub mode: Mode,
    pub tls: Option<Certificate>,
    pub tls12: bool,
    pub http1: bool,
    pub plain_400: bool,
    pub keep_alive: bool,
    pub backlog: i32,
    pub idle: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mode {
    Http,
    Grpc,
    Proxy,
    Forward(String),
    NeverAccept,
    Mute,
    ResetOnAccept,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Certificate {
    SelfSigned,
    Folder(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub answer: Answer,
    pub delay: Duration,
    pub work: Duration,
    pub needs: Option<String>,
    pub only: Option<String>,
    pub every: Option<u64>,
    /// The program was told to stop, so each reply is its connection's last.
    pub draining: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Answer {
    #[default]
    Good,
    Status(StatusCode),
    Redirect(String),
    Body(usize),
    Hang,
    StallBody,
    Reset,
    Drop,
    NotServing,
    NoHealth,
    Deny,
}

impl FromStr for Step {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_step(text).with_context(|| format!("bad step {text:?}"))
    }
}

fn parse_step(text: &str) -> Result<Step> {
    let (verb, rest) = text.split_once(' ').unwrap_or((text, ""));
    let words: Vec<&str> = rest.split_whitespace().collect();
    Ok(match (verb, words.as_slice()) {
        ("listen", [address, options @ ..]) => {
            let (mut socket, mut reply) = (Socket::at(address)?, Reply::default());
            for option in options {
                if !socket.set(option)? {
                    reply.set(option)?;
                }
            }
            Step::Listen(socket, reply)
        }
        ("reply", [port, options @ ..]) => {
            let mut reply = Reply::default();
            options.iter().try_for_each(|option| reply.set(option))?;
            Step::Reply(port.parse()?, reply)
        }
        ("close", [port]) => Step::Close(port.parse()?),
        ("sleep", [time]) => Step::Sleep(seconds(time)?),
        ("served", [count]) => Step::Served(count.parse()?),
        ("signal", []) => Step::Signal,
        ("log", _) => Step::Log(rest.into()),
        ("exit", [code]) => Step::Exit(code.parse()?),
        ("work", [time]) => Step::Work(seconds(time)?),
        ("burn", [threads, time]) => Step::Burn(threads.parse()?, seconds(time)?),
        ("eat", [mib]) => Step::Eat(mib.parse()?),
        ("read", [file]) => Step::Read(file.into()),
        ("require", [peer]) => Step::Require((*peer).into()),
        ("await", [peer]) => Step::Await((*peer).into()),
        ("dial", [peer, time]) => Step::Dial((*peer).into(), seconds(time)?),
        ("discover", [server, api, kind, folder]) => Step::Discover {
            server: (*server).into(),
            api: (*api).into(),
            kind: (*kind).into(),
            credentials: folder.into(),
        },
        ("on-term", [time]) => Step::OnTerm { linger: seconds(time)?, close: false },
        ("on-term", [time, "close"]) => Step::OnTerm { linger: seconds(time)?, close: true },
        ("first-run" | "later-runs", _) => {
            Step::OnRun { first: verb == "first-run", step: Box::new(parse_step(rest)?) }
        }
        _ => bail!("no such step, or the wrong number of words"),
    })
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Socket {
    fn at(address: &str) -> Result<Self> {
        let (address, dual_stack) = match address.parse::<u16>() {
            Ok(port) => (SocketAddr::from(([0; 16], port)), true),
            Err(_) => (address.parse()?, false),
        };
        Ok(Self {
            address,
            dual_stack,
            mode: Mode::Http,
            tls: None,
            tls12: false,
            http1: false,
            plain_400: false,
            keep_alive: true,
            backlog: 128,
            idle: None,
        })
    }

    /// Returns whether the option was one of a socket's.
    fn set(&mut self, option: &str) -> Result<bool> {
        match option.split_once('=').unwrap_or((option, "")) {
            ("tls", "") => self.tls = Some(Certificate::SelfSigned),
            ("tls", folder) => self.tls = Some(Certificate::Folder(folder.into())),
            ("tls12", "") => self.tls12 = true,
            ("http1", "") => self.http1 = true,
            ("plain-400", "") => self.plain_400 = true,
            ("no-keep-alive", "") => self.keep_alive = false,
            ("grpc", "") => self.mode = Mode::Grpc,
            ("proxy", "") => self.mode = Mode::Proxy,
            ("forward", peer) => self.mode = Mode::Forward(peer.into()),
            ("never-accept", "") => self.mode = Mode::NeverAccept,
            ("mute", "") => self.mode = Mode::Mute,
            ("reset-on-accept", "") => self.mode = Mode::ResetOnAccept,
            ("backlog", size) => self.backlog = size.parse()?,
            ("idle", time) => self.idle = Some(seconds(time)?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Reply {
    fn set(&mut self, option: &str) -> Result<()> {
        match option.split_once('=').unwrap_or((option, "")) {
            ("status", code) => self.answer = Answer::Status(code.parse()?),
            ("redirect", url) => self.answer = Answer::Redirect(url.into()),
            ("body", size) => self.answer = Answer::Body(size.parse()?),
            ("hang", "") => self.answer = Answer::Hang,
            ("stall-body", "") => self.answer = Answer::StallBody,
            ("reset", "") => self.answer = Answer::Reset,
            ("drop", "") => self.answer = Answer::Drop,
            ("not-serving", "") => self.answer = Answer::NotServing,
            ("no-health", "") => self.answer = Answer::NoHealth,
            ("deny", "") => self.answer = Answer::Deny,
            ("delay", time) => self.delay = seconds(time)?,
            ("work", time) => self.work = seconds(time)?,
            ("needs", peer) => self.needs = Some(peer.into()),
            ("only", path) => self.only = Some(path.into()),
            ("every", count) => self.every = Some(count.parse()?),
            _ => bail!("unknown option {option:?}"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listen_step_takes_socket_and_reply_options_in_any_order() {
        let Ok(Step::Listen(socket, reply)) = "listen 8443 status=503 tls only=/live".parse()
        else {
            panic!("not a listen step");
        };
        assert!(socket.dual_stack);
        assert_eq!(socket.tls, Some(Certificate::SelfSigned));
        assert_eq!(reply.answer, Answer::Status(StatusCode::SERVICE_UNAVAILABLE));
        assert_eq!(reply.only.as_deref(), Some("/live"));
    }

    #[test]
    fn a_misspelt_option_is_named() {
        let error = "listen 80 hnag".parse::<Step>().unwrap_err();
        assert_eq!(format!("{error:#}"), r#"bad step "listen 80 hnag": unknown option "hnag""#);
    }
}
