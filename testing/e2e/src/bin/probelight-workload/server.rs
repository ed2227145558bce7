//! Listeners, and what happens to a connection below HTTP.

use std::{future::pending, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hyper::{
    header::{CONNECTION, HeaderValue},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use socket2::{Domain, SockRef, Type};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    reply::{self, Hangup},
    script::{Mode, Reply, Socket},
    tls,
};

const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// Dropping it closes the port and its connections.
pub struct Listener {
    reply: watch::Sender<Reply>,
    _task: JoinSet<()>,
}

struct Server {
    socket: Socket,
    tls: Option<TlsAcceptor>,
    reply: watch::Receiver<Reply>,
    requests: watch::Sender<u64>,
}

impl Listener {
    pub fn open(socket: Socket, reply: Reply, requests: watch::Sender<u64>) -> Result<Self> {
        let tls = socket.tls.as_ref().map(|source| tls::acceptor(source, &socket)).transpose()?;
        let listener = bind(&socket)?;
        let (reply, current) = watch::channel(reply);
        let mut task = JoinSet::new();
        task.spawn(Arc::new(Server { socket, tls, reply: current, requests }).accept(listener));
        Ok(Self { reply, _task: task })
    }

    pub fn drain(&self) {
        self.reply.send_modify(|reply| reply.draining = true);
    }

    pub fn reply_with(&self, reply: Reply) {
        self.reply.send_replace(reply);
    }
}

fn bind(options: &Socket) -> Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(options.address), Type::STREAM, None)?;
    if options.address.is_ipv6() {
        socket.set_only_v6(!options.dual_stack)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&options.address.into())?;
    socket.listen(options.backlog)?;
    Ok(TcpListener::from_std(socket.into())?)
}

impl Server {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        if self.socket.mode == Mode::NeverAccept {
            return pending().await;
        }
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            connections.spawn(self.clone().serve(stream));
        }
    }

    async fn serve(self: Arc<Self>, mut stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        match &self.socket.mode {
            Mode::NeverAccept | Mode::Mute => {
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            }
            Mode::ResetOnAccept => {
                stream.readable().await?;
                SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
            }
            Mode::Proxy => tunnel(stream).await?,
            Mode::Forward(peer) => {
                stream.readable().await?;
                let mut upstream = TcpStream::connect(peer).await?;
                tokio::io::copy_bidirectional(&mut stream, &mut upstream).await?;
            }
            Mode::Http | Mode::Grpc => self.serve_requests(stream).await?,
        }
        Ok(())
    }

    async fn serve_requests(self: &Arc<Self>, mut stream: TcpStream) -> Result<()> {
        let handle = SockRef::from(&stream).try_clone()?;
        let mut first = [0; 1024];
        if stream.peek(&mut first).await? == 0 {
            // A TCP probe: it counts as a request.
            self.requests.send_modify(|count| *count += 1);
            return Ok(());
        }
        let hangup = match &self.tls {
            Some(_) if self.socket.plain_400 && first[0] != TLS_HANDSHAKE_RECORD => {
                let _ = stream.read(&mut first).await?;
                let words = "Client sent an HTTP request to an HTTPS server.\n";
                stream
                    .write_all(format!("HTTP/1.0 400 Bad Request\r\n\r\n{words}").as_bytes())
                    .await?;
                None
            }
            Some(tls) => self.serve_http(tls.accept(stream).await?).await,
            None => self.serve_http(stream).await,
        };
        if hangup == Some(Hangup::Reset) {
            handle.set_linger(Some(Duration::ZERO))?;
        }
        Ok(())
    }

    async fn serve_http(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Option<Hangup> {
        let (hang_up, mut hangups) = mpsc::channel(1);
        let server = self.clone();
        let service = service_fn(move |request| {
            let (server, hang_up) = (server.clone(), hang_up.clone());
            async move {
                let reply = server.reply.borrow().clone();
                server.requests.send_modify(|count| *count += 1);
                let number = *server.requests.borrow();
                let is_last = reply.draining || !server.socket.keep_alive;
                match reply::answer(request, reply, number).await {
                    Ok(mut response) => {
                        if is_last {
                            response
                                .headers_mut()
                                .insert(CONNECTION, HeaderValue::from_static("close"));
                        }
                        anyhow::Ok(response)
                    }
                    Err(hangup) => {
                        let _ = hang_up.try_send(hangup);
                        pending().await
                    }
                }
            }
        });
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(self.socket.idle);
        if self.socket.mode == Mode::Grpc {
            builder = builder.http2_only();
        } else if self.tls.is_none() || self.socket.http1 {
            builder = builder.http1_only();
        }
        tokio::select! {
            _ = builder.serve_connection(TokioIo::new(stream), service) => None,
            hangup = hangups.recv() => hangup,
        }
    }
}

/// An HTTP CONNECT proxy.
async fn tunnel(stream: TcpStream) -> Result<()> {
    const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
    let mut client = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        anyhow::ensure!(client.read_line(&mut head).await? > 0 && head.len() < 8192, "no request");
    }
    let peer = head.split(' ').nth(1).context("no target")?;
    match tokio::time::timeout(DIAL_TIMEOUT, TcpStream::connect(peer)).await {
        Ok(Ok(mut upstream)) => {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            tokio::io::copy_bidirectional(&mut client, &mut upstream).await?;
        }
        _ => client.write_all(b"HTTP/1.1 503 Service Unavailable\r\n\r\n").await?,
    }
    Ok(())
}
