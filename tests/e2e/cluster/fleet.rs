//! Several `onbook serve` processes on one database, each behind proxies that can be made to fail.

use std::{cell::RefCell, fs::File, io, ops::Deref, sync::Arc};

use nix::sys::signal::Signal;
use onbook::{Runtime, UserRole};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Child,
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{
    editor::Editor,
    postgres::{Database, Proxy},
    program::{Program, in_time, signal},
    socket::Socket,
};

/// It derefs to the [`Program`] whose configuration, project and mock its nodes share. Each has a
/// home of its own.
pub struct Fleet {
    pub nodes: Vec<Node>,
    pub database: Database,
    /// For an admin of the default tenant.
    pub token: String,
    program: Program,
}

pub struct Node {
    /// Its way to the database.
    pub uplink: Proxy,
    /// The other nodes' way to it.
    pub door: Door,
    store: Database,
    child: RefCell<Option<Child>>,
}

impl Fleet {
    pub async fn start(database: Database, count: usize, config: &str) -> Self {
        let program = Program::configured(config).await;
        let mut nodes = Vec::new();
        for _ in 0..count {
            let (store, uplink) = database.proxied();
            nodes.push(Node { uplink, door: Door::new().await, store, child: None.into() });
        }
        let mut fleet = Self { nodes, database, token: String::new(), program };
        fleet.token = fleet.token("default", UserRole::Admin, None).await;
        futures_util::future::join_all((0..count).map(|n| fleet.launch(n))).await;
        fleet
    }

    /// Starts a node that is not running. The database knows each process by a name of its own.
    pub async fn launch(&self, n: usize) {
        let node = &self.nodes[n];
        let log = self.files.path(format!("node{n}.log"));
        let store = node.store.with(&format!("application_name=node{n}.{}", fastrand::u32(..)));
        let line = format!("serve --listen 127.0.0.1:0 --advertise {}", node.door.address);
        // On a busy machine, a node with a short lease may find the database too slow, and exit.
        for _ in 0..5 {
            let mut call = (self.mocked(&line).env("ONBOOK_STORE", store.url()))
                .env("ONBOOK_HOME", self.files.path(format!("node{n}")))
                .env("ONBOOK_CONFIG", self.files.home().join("onbook.toml"));
            call.command.stderr(File::create(&log).unwrap());
            let mut child = call.spawn();
            let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
            if let Some(line) = in_time(stdout.next_line()).await.unwrap() {
                node.door.lead_to(line.strip_prefix("listening on http://"));
                return drop(node.child.replace(Some(child)));
            }
        }
        panic!("it did not start: {}", std::fs::read_to_string(log).unwrap());
    }

    /// A runtime on the same store, which serves nobody.
    pub async fn beside(&self) -> Runtime {
        Runtime::builder().store(self.database.connect().await).start().await.unwrap()
    }

    pub async fn token(&self, tenant: &str, role: UserRole, user: Option<&str>) -> String {
        let runtime = self.beside().await;
        let tokens = runtime.tenant(tenant).open().await.unwrap().tokens();
        let (secret, _) = tokens.create(role, user).await.unwrap();
        runtime.shutdown().await.unwrap();
        secret
    }

    pub async fn client(&self, n: usize) -> Editor {
        self.connect(n, &self.token).await
    }

    pub async fn connect(&self, n: usize, token: &str) -> Editor {
        let url = format!("ws://{}/acp", self.nodes[n].address().unwrap());
        let socket = Socket::open(&url, &[("authorization", &format!("Bearer {token}"))]).await;
        Editor::over(socket.expect("the token was refused"), self.files.project()).await
    }

    /// Which node has a session, according to the database.
    pub async fn owner(&self, session: &str) -> Option<usize> {
        let sql = format!(
            "coalesce((SELECT encode(address, 'escape') FROM sessions s \
             JOIN nodes ON nodes.id = owner WHERE s.id = '{session}'), '')"
        );
        let address = self.database.value(&sql).await;
        self.nodes.iter().position(|node| node.door.address == address)
    }
}

impl Deref for Fleet {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}

impl Node {
    /// Where it listens, if it is running.
    pub fn address(&self) -> Option<String> {
        self.door.state.borrow().target.clone()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.child.borrow().as_ref().unwrap(), which);
    }

    /// Sends a signal that ends it, and gives its exit status.
    pub async fn end(&self, which: Signal) -> Option<i32> {
        self.signal(which);
        self.exited().await
    }

    pub async fn exited(&self) -> Option<i32> {
        let mut child = self.child.take().unwrap();
        let status = in_time(child.wait()).await.unwrap();
        self.door.lead_to(None);
        status.code()
    }

    /// The status of a `GET`.
    pub async fn status(&self, path: &str) -> u16 {
        let mut stream = TcpStream::connect(self.address().unwrap()).await.unwrap();
        let mut head = [0; 12];
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        in_time(stream.read_exact(&mut head)).await.unwrap();
        str::from_utf8(&head[9..]).unwrap().parse().unwrap()
    }
}

/// A loopback proxy whose address outlasts the process behind it.
pub struct Door {
    pub address: String,
    state: Arc<watch::Sender<State>>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    target: Option<String>,
    is_paused: bool,
    is_cut: bool,
    cuts: usize,
}

impl Door {
    async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::<watch::Sender<State>>::default();
        let watched = state.subscribe();
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, watched.clone()));
            }
        });
        Self { address, state, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// Ends every connection, and each new one until `heal`.
    pub fn cut(&self) {
        self.state.send_modify(|state| (state.is_cut, state.cuts) = (true, state.cuts + 1));
    }

    /// Holds every byte until `heal`, and tells neither side.
    pub fn pause(&self) {
        self.state.send_modify(|state| state.is_paused = true);
    }

    pub fn heal(&self) {
        self.state.send_modify(|state| (state.is_cut, state.is_paused) = (false, false));
    }

    /// How many are open. Each holds a receiver, and so do its two directions.
    pub fn connections(&self) -> usize {
        (self.state.receiver_count() - 1).div_ceil(3)
    }

    pub fn lead_to(&self, target: Option<&str>) {
        self.state.send_modify(|state| state.target = target.map(Into::into));
    }
}

async fn relay(mut client: TcpStream, mut state: watch::Receiver<State>) -> io::Result<()> {
    let (target, cuts) = {
        let now = state.borrow();
        (now.target.clone().filter(|_| !now.is_cut), now.cuts)
    };
    let Some(target) = target else { return Ok(()) };
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let up = state.clone();
    let down = state.clone();
    tokio::select! {
        ended = copy(from_client, to_server, up) => ended,
        ended = copy(from_server, to_client, down) => ended,
        () = async { _ = state.wait_for(|state| state.cuts != cuts).await } => Ok(()),
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut state: watch::Receiver<State>,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = from.read(&mut buffer).await?;
        let _ = state.wait_for(|state| !state.is_paused).await;
        if length == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
    }
}
