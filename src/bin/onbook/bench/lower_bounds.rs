//! Lower bounds on the cost of Onbook's work: the same messages, commits and requests, without
//! Onbook. Reports call each one a "floor". All the code here blocks.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    thread,
};

use actix::{
    Actor, Addr, Arbiter, Context, Handler, Message, ResponseFuture, System, SystemRunner,
};
use futures_util::future::join_all;
use memchr::memmem;
use rusqlite::Connection;

use super::{
    mock,
    script::{MockPrompt, Pacing, PluginVersion},
};

/// An operation whose time is a lower bound on some of Onbook's work.
pub trait LowerBound {
    /// Does the operation once.
    fn run(&mut self) -> io::Result<()>;

    /// Does deferred work, such as a checkpoint, outside the timed runs.
    fn clean_up(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One message through each of many session and agent pairs and back, on a worker for each core.
pub struct ActorFanOut {
    system: SystemRunner,
    workers: Vec<Arbiter>,
    sessions: Vec<Addr<SessionStub>>,
}

impl ActorFanOut {
    pub fn new(pairs: usize) -> io::Result<Self> {
        let system = System::new();
        let cores = thread::available_parallelism()?.get();
        let workers: Vec<_> = (0..cores).map(|_| Arbiter::new()).collect();
        let start = |worker: &Arbiter| {
            SessionStub::start_in_arbiter(&worker.handle(), |_| SessionStub {
                agent: AgentStub.start(),
            })
        };
        let sessions = workers.iter().cycle().take(pairs).map(start).collect();
        Ok(Self { system, workers, sessions })
    }
}

impl LowerBound for ActorFanOut {
    fn run(&mut self) -> io::Result<()> {
        let pings = self.sessions.iter().map(|session| session.send(Ping));
        let answers = self.system.block_on(tokio::task::unconstrained(join_all(pings)));
        if !answers.iter().all(|answer| matches!(answer, Ok(true))) {
            return Err(io::Error::other("an actor of the floor did not answer"));
        }
        Ok(())
    }
}

impl Drop for ActorFanOut {
    fn drop(&mut self) {
        for worker in &self.workers {
            worker.stop();
        }
    }
}

/// One durable commit of many rows of 200 bytes.
pub struct SqliteCommit {
    database: Connection,
    rows: usize,
}

impl SqliteCommit {
    pub fn new(rows: usize, folder: &Path) -> io::Result<Self> {
        let database = Connection::open(folder.join("floor.db")).map_err(io::Error::other)?;
        let schema = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                      PRAGMA wal_autocheckpoint = 0; CREATE TABLE rows (body TEXT NOT NULL)";
        database.execute_batch(schema).map_err(io::Error::other)?;
        Ok(Self { database, rows })
    }
}

impl LowerBound for SqliteCommit {
    fn run(&mut self) -> io::Result<()> {
        let body = "x".repeat(200);
        let committed = self.database.transaction().and_then(|transaction| {
            let mut insert = transaction.prepare_cached("INSERT INTO rows VALUES (?)")?;
            for _ in 0..self.rows {
                insert.execute([&body])?;
            }
            drop(insert);
            transaction.commit()
        });
        committed.map_err(io::Error::other)
    }

    fn clean_up(&mut self) -> io::Result<()> {
        self.database.execute_batch("PRAGMA wal_checkpoint").map_err(io::Error::other)
    }
}

/// A ready-made request to the mock on an open connection, and its response read to the end.
pub struct HttpExchange {
    socket: TcpStream,
    request: String,
    response: Vec<u8>,
}

impl HttpExchange {
    pub fn new(mock: SocketAddr, bytes: usize, pacing: Pacing) -> io::Result<Self> {
        let prompt = MockPrompt {
            plugin: PluginVersion { tenant: 0, version: 1 },
            nonce: 0xf100_f100,
            pacing,
        };
        let system = format!(r#"[{{"role":"system","content":{:?}}},"#, prompt.plugin.text(0));
        let user =
            |text: &str| format!(r#"{{"role":"user","content":"{text}{}"}}]"#, prompt.text());
        let history = "x".repeat(bytes.saturating_sub(system.len() + user("").len()));
        let body = system + &user(&history);
        let request = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nhost: {mock}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let socket = TcpStream::connect(mock)?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, request, response: Vec::new() })
    }
}

impl LowerBound for HttpExchange {
    fn run(&mut self) -> io::Result<()> {
        self.socket.write_all(self.request.as_bytes())?;
        self.response.clear();
        let mut buffer = [0; 8 << 10];
        while !self.response.ends_with(mock::END.as_bytes()) {
            match self.socket.read(&mut buffer)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.response.extend(&buffer[..count]),
            }
        }
        let answered = memmem::find(&self.response, b"f100f100.0.");
        answered.map(drop).ok_or_else(|| io::Error::other("the mock refused the floor's request"))
    }
}

struct SessionStub {
    agent: Addr<AgentStub>,
}

struct AgentStub;

/// A message whose reply is `true` if it reached the agent.
struct Ping;

impl Message for Ping {
    type Result = bool;
}

impl Actor for SessionStub {
    type Context = Context<Self>;
}

impl Actor for AgentStub {
    type Context = Context<Self>;
}

impl Handler<Ping> for SessionStub {
    type Result = ResponseFuture<bool>;

    fn handle(&mut self, ping: Ping, _: &mut Context<Self>) -> Self::Result {
        let answer = self.agent.send(ping);
        Box::pin(async { answer.await.unwrap_or(false) })
    }
}

impl Handler<Ping> for AgentStub {
    type Result = bool;

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) -> bool {
        true
    }
}
