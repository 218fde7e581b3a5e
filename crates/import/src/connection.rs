//! A logged-in connection to one server, with pipelining.

use std::fmt::Display;
use std::io;
use std::pin::pin;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{timeout, timeout_at};

use crate::command::{cmd, decimal};
use crate::endpoint::Server;
use crate::error::Error;
use crate::outcome::KeyResult;
use crate::reply::Reply;
use crate::socket::{Failure, Meter, MeteredSocket};

/// Errors about the whole server, which every other key would get too.
const OUTAGES: [&str; 7] =
    ["CLUSTERDOWN", "LOCKED", "FENCED", "TAMPERED", "LOADING", "BUSY", "MASTERDOWN"];

#[derive(Clone, Copy)]
pub struct Limits {
    /// The most memory for the replies to one pipeline.
    pub reply_bytes: usize,
    /// How long a server may neither send nor receive.
    pub idle: Duration,
}

pub struct Connection {
    server: Server,
    limits: Limits,
    client: MultiplexedConnection,
    meter: Meter,
    db: u32,
}

impl Limits {
    /// Room for a few of the longest elements, and time for a server to delete a huge key.
    pub const DEFAULT: Self =
        Self { reply_bytes: 8 * sealkv_resp::MAX_VALUE_LEN, idle: Duration::from_secs(120) };
}

impl Connection {
    /// Connects and logs in.
    pub async fn open(server: Server, limits: Limits) -> Result<Self, Error> {
        let (client, meter) = connect(&server, limits).await?;
        let mut connection = Self { server, limits, client, meter, db: 0 };
        connection.log_in().await?;
        Ok(connection)
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub async fn select(&mut self, db: u32) -> KeyResult {
        if db != self.db {
            self.call(cmd("SELECT", &[&decimal(db)])).await?.checked()?;
            self.db = db;
        }
        Ok(())
    }

    /// Sends one command.
    pub async fn call(&mut self, command: Cmd) -> Result<Reply, Error> {
        Ok(self.pipeline(vec![command]).await?.remove(0))
    }

    /// Sends commands together, and returns a reply for each.
    pub async fn pipeline(&mut self, commands: Vec<Cmd>) -> Result<Vec<Reply>, Error> {
        Ok(self.batch(vec![commands]).await?.remove(0))
    }

    /// Sends groups of commands in one pipeline, and groups the replies alike.
    pub async fn batch(&mut self, groups: Vec<Vec<Cmd>>) -> Result<Vec<Vec<Reply>>, Error> {
        let replies = self.send(groups).await.map_err(|failure| self.stopped(failure))?;
        self.check_outage(replies)
    }

    /// As [`Self::batch`], for reads of values, whose size is not known beforehand. Returns `None`
    /// if the replies pass the limit. The connection is then a new one, so any WATCH is gone.
    pub async fn try_batch(
        &mut self,
        groups: Vec<Vec<Cmd>>,
    ) -> Result<Option<Vec<Vec<Reply>>>, Error> {
        match self.send(groups).await {
            Ok(replies) => self.check_outage(replies).map(Some),
            Err(Failure::OverBudget) => self.reconnect().await.map(|()| None),
            Err(failure) => Err(self.stopped(failure)),
        }
    }

    async fn reconnect(&mut self) -> Result<(), Error> {
        (self.client, self.meter) = connect(&self.server, self.limits).await?;
        self.log_in().await?;
        let db = std::mem::take(&mut self.db);
        self.select(db).await.map_err(|error| error.during(&format!("select database {db}")))
    }

    /// The client can log in by itself, but only with text, and it hides why a login was refused.
    async fn log_in(&mut self) -> Result<(), Error> {
        let (side, password) = (self.server.side, self.server.password.as_deref());
        let command = match (&self.server.user, password.map(Vec::as_slice)) {
            (Some(user), password) => cmd("AUTH", &[user, password.unwrap_or_default()]),
            (None, Some(password)) => cmd("AUTH", &[password]),
            (None, None) => cmd("PING", &[]),
        };
        let replies = self.send(vec![vec![command]]).await.map_err(|failure| {
            let hint = format!("check whether it needs rediss:// or {}", side.flag("cert"));
            Error::Server(format!("{} did not answer: {failure}; {hint}", self.server))
        })?;
        let replies = self.check_outage(replies)?;
        // Only the code is shown, since some servers quote the password that they were sent.
        let Some(code) = replies[0][0].error_code() else { return Ok(()) };
        Err(Error::Server(format!(
            "{} refused the login ({code}): check the user in its URL, and {}",
            self.server,
            side.flag("password-file")
        )))
    }

    async fn send(&mut self, groups: Vec<Vec<Cmd>>) -> Result<Vec<Vec<Reply>>, Failure> {
        let sizes: Vec<_> = groups.iter().map(Vec::len).collect();
        let mut pipeline = Pipeline::with_capacity(sizes.iter().sum());
        for command in groups.into_iter().flatten() {
            pipeline.add_command(command);
        }
        let values = if pipeline.is_empty() { Vec::new() } else { self.run(&pipeline).await? };
        let mut replies = values.into_iter().map(|value| Reply::new(self.server.side, value));
        Ok(sizes.into_iter().map(|size| replies.by_ref().take(size).collect()).collect())
    }

    /// Waits for all the replies, for as long as bytes keep moving.
    async fn run(&mut self, pipeline: &Pipeline) -> Result<Vec<redis::Value>, Failure> {
        let (meter, idle) = (&self.meter, self.limits.idle);
        meter.start(self.limits.reply_bytes);
        let mut replies = pin!(self.client.send_packed_commands(pipeline, 0, pipeline.len()));
        loop {
            let last_traffic = meter.last_traffic();
            match timeout_at(last_traffic + idle, &mut replies).await {
                Ok(Ok(values)) => return Ok(values),
                // If the socket has not failed, the parser has. Its error may quote a value.
                Ok(Err(_)) => return Err(meter.failure().unwrap_or(Failure::NotResp)),
                Err(_) if meter.last_traffic() == last_traffic => {
                    return Err(Failure::TimedOut(idle));
                }
                Err(_) => {}
            }
        }
    }

    fn check_outage(&self, replies: Vec<Vec<Reply>>) -> Result<Vec<Vec<Reply>>, Error> {
        let is_outage =
            |reply: &&Reply| reply.error_code().is_some_and(|it| OUTAGES.contains(&&*it));
        match replies.iter().flatten().find(is_outage).and_then(Reply::error) {
            Some(outage) => Err(self.stopped(outage)),
            None => Ok(replies),
        }
    }

    fn stopped(&self, cause: impl Display) -> Error {
        let next = "import again once it serves; keys that were copied are whole";
        Error::Server(format!("{} stopped serving: {cause}; {next}", self.server))
    }
}

async fn connect(server: &Server, limits: Limits) -> Result<(MultiplexedConnection, Meter), Error> {
    let meter = Meter::new();
    let connecting = async {
        let socket = TcpStream::connect((&*server.host.to_str(), server.port)).await?;
        socket.set_nodelay(true)?;
        match &server.tls {
            Some(tls) => {
                start_client(tls.connect(server.host.clone(), socket).await?, &meter).await
            }
            None => start_client(socket, &meter).await,
        }
    };
    let timed_out = |_| Err(io::Error::other(Failure::TimedOut(limits.idle)));
    let client = timeout(limits.idle, connecting).await.unwrap_or_else(timed_out);
    let client = client.map_err(|error| {
        let hint = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                server.side.flag("ca") + " and the host name"
            }
            Some(_) => format!("whether it has TLS, or needs {}", server.side.flag("cert")),
            None => "its URL".into(),
        };
        Error::Server(format!("cannot connect to {server}: {}; check {hint}", Failure::from(error)))
    })?;
    Ok((client, meter))
}

/// This sends nothing. The client's task ends when the client is dropped or the socket fails.
async fn start_client(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    meter: &Meter,
) -> io::Result<MultiplexedConnection> {
    let settings = RedisConnectionInfo::default().set_skip_set_lib_name();
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let socket = MeteredSocket::new(socket, meter.clone());
    let started = MultiplexedConnection::new_with_config(&settings, socket, config).await;
    let (client, task) = started.map_err(io::Error::other)?;
    tokio::spawn(task);
    Ok(client)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{Shutdown, TcpListener};

    use super::*;
    use crate::endpoint::{Endpoint, Side};

    /// A connection that has not logged in, and the server's end of it.
    async fn pair() -> (Connection, std::net::TcpStream) {
        let limits = Limits::DEFAULT;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let server = Server::new(Side::Source, &Endpoint { url, ..Endpoint::default() }).unwrap();
        let (client, meter) = connect(&server, limits).await.unwrap();
        (Connection { server, limits, client, meter, db: 0 }, listener.accept().unwrap().0)
    }

    /// Why a login fails, if the server sends `bytes` before it is asked, and no more.
    async fn login_error(bytes: &str) -> String {
        let (mut connection, mut server) = pair().await;
        server.write_all(bytes.as_bytes()).unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        tokio::task::yield_now().await;
        connection.log_in().await.unwrap_err().to_string()
    }

    #[tokio::test]
    async fn what_is_not_a_reply_is_an_error() {
        let deep = "*1\r\n".repeat(100) + ":1\r\n";
        let endless = format!("*{}\r\n${0}\r\n", i64::MAX);
        for (bytes, cause) in [
            ("", "it closed the connection"),
            ("HTTP/1.1 400\r\n", "its reply is not RESP"),
            ("$-2\r\n", "its reply is not RESP"),
            ("$5\r\nab", "it closed the connection"),
            ("+OK\n", "it closed the connection"),
            (&deep, "its reply is not RESP"),
            (&endless, "its reply is too large"),
        ] {
            let error = login_error(bytes).await;
            assert!(error.contains(&format!("did not answer: {cause};")), "{bytes:?}: {error}");
        }
    }

    #[tokio::test]
    async fn a_refusal_that_comes_before_the_login_is_shown() {
        let error = login_error("-DENIED Redis is running in protected mode\r\n").await;
        assert!(error.contains("refused the login (DENIED)"), "{error}");
        let error = login_error("-LOADING the dataset\r\n").await;
        assert!(error.contains("stopped serving: LOADING the dataset;"), "{error}");
    }

    #[tokio::test]
    async fn a_silent_server_times_out() {
        let (mut connection, _server) = pair().await;
        connection.limits.idle = Duration::from_millis(1);
        let error = connection.log_in().await.unwrap_err().to_string();
        assert!(error.contains("it was silent for 1ms"), "{error}");
    }
}
