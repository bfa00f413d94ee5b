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
    acp_client::AcpClient,
    postgres::{Database, Proxy},
    program::{Program, signal, with_timeout},
    socket::Socket,
};

/// Derefs to the [`Program`] whose configuration, project and mock the nodes share. Each node has
/// its own home.
pub struct TestCluster {
    pub nodes: Vec<Node>,
    pub database: Database,
    /// An admin token for the default tenant.
    pub token: String,
    program: Program,
}

pub struct Node {
    /// The proxy between this node and the database.
    pub database_proxy: Proxy,
    /// The proxy through which other nodes reach this node.
    pub peer_proxy: PeerProxy,
    store: Database,
    child: RefCell<Option<Child>>,
}

impl TestCluster {
    pub async fn start(database: Database, count: usize, config: &str) -> Self {
        let program = Program::configured(config).await;
        let mut nodes = Vec::new();
        for _ in 0..count {
            let (store, database_proxy) = database.proxied();
            nodes.push(Node {
                database_proxy,
                peer_proxy: PeerProxy::new().await,
                store,
                child: None.into(),
            });
        }
        let mut cluster = Self { nodes, database, token: String::new(), program };
        cluster.token = cluster.token("default", UserRole::Admin, None).await;
        futures_util::future::join_all((0..count).map(|n| cluster.launch(n))).await;
        cluster
    }

    /// Starts a node that is not running. Each process has a unique `application_name`.
    pub async fn launch(&self, n: usize) {
        let node = &self.nodes[n];
        let log = self.files.path(format!("node{n}.log"));
        let store = node.store.with(&format!("application_name=node{n}.{}", fastrand::u32(..)));
        let line = format!("serve --listen 127.0.0.1:0 --advertise {}", node.peer_proxy.address);
        // On a busy machine, a node with a short lease may find the database too slow, and exit.
        for _ in 0..5 {
            let mut invocation = (self.run_with_mock(&line).env("ONBOOK_STORE", store.url()))
                .env("ONBOOK_HOME", self.files.path(format!("node{n}")))
                .env("ONBOOK_CONFIG", self.files.home().join("onbook.toml"));
            invocation.command.stderr(File::create(&log).unwrap());
            let mut child = invocation.spawn();
            let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
            if let Some(line) = with_timeout(stdout.next_line()).await.unwrap() {
                node.peer_proxy.set_target(line.strip_prefix("listening on http://"));
                return drop(node.child.replace(Some(child)));
            }
        }
        panic!("the node did not start: {}", std::fs::read_to_string(log).unwrap());
    }

    /// Starts an embedded runtime on the same store, with no server.
    pub async fn second_runtime(&self) -> Runtime {
        Runtime::builder().store(self.database.connect().await).start().await.unwrap()
    }

    pub async fn token(&self, tenant: &str, role: UserRole, user: Option<&str>) -> String {
        let runtime = self.second_runtime().await;
        let tokens = runtime.tenant(tenant).open().await.unwrap().tokens();
        let (secret, _) = tokens.create(role, user).await.unwrap();
        runtime.shutdown().await.unwrap();
        secret
    }

    pub async fn client(&self, n: usize) -> AcpClient {
        self.connect(n, &self.token).await
    }

    pub async fn connect(&self, n: usize, token: &str) -> AcpClient {
        self.try_connect(n, token).await.expect("the token was refused")
    }

    /// Fails with the status of the refusal.
    pub async fn try_connect(&self, n: usize, token: &str) -> Result<AcpClient, u16> {
        let url = format!("ws://{}/acp", self.nodes[n].address().unwrap());
        let socket = Socket::open(&url, &[("authorization", &format!("Bearer {token}"))]).await?;
        Ok(AcpClient::over(socket, self.files.project()).await)
    }

    /// The index of the node that owns a session, according to the database.
    pub async fn owner(&self, session: &str) -> Option<usize> {
        let sql = format!(
            "coalesce((SELECT encode(address, 'escape') FROM sessions s \
             JOIN nodes ON nodes.id = owner WHERE s.id = '{session}'), '')"
        );
        let address = self.database.value(&sql).await;
        self.nodes.iter().position(|node| node.peer_proxy.address == address)
    }
}

impl Deref for TestCluster {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}

impl Node {
    /// The node's listen address, if it is running.
    pub fn address(&self) -> Option<String> {
        self.peer_proxy.state.borrow().target.clone()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.child.borrow().as_ref().unwrap(), which);
    }

    /// Sends a terminating signal and returns the exit code.
    pub async fn end(&self, which: Signal) -> Option<i32> {
        self.signal(which);
        self.wait_for_exit().await
    }

    pub async fn wait_for_exit(&self) -> Option<i32> {
        let mut child = self.child.take().unwrap();
        let status = with_timeout(child.wait()).await.unwrap();
        self.peer_proxy.set_target(None);
        status.code()
    }

    /// The status of a `GET`.
    pub async fn status(&self, path: &str) -> u16 {
        let mut stream = TcpStream::connect(self.address().unwrap()).await.unwrap();
        let mut head = [0; 12];
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        with_timeout(stream.read_exact(&mut head)).await.unwrap();
        str::from_utf8(&head[9..]).unwrap().parse().unwrap()
    }
}

/// A loopback TCP proxy whose address stays the same when the node behind it restarts.
pub struct PeerProxy {
    pub address: String,
    state: Arc<watch::Sender<ProxyState>>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct ProxyState {
    target: Option<String>,
    is_paused: bool,
    is_cut: bool,
    cuts: usize,
}

impl PeerProxy {
    async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::<watch::Sender<ProxyState>>::default();
        let watched = state.subscribe();
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, watched.clone()));
            }
        });
        Self { address, state, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// Closes every connection, and each new one until `heal`.
    pub fn cut(&self) {
        self.state.send_modify(|state| (state.is_cut, state.cuts) = (true, state.cuts + 1));
    }

    /// Stops forwarding until `heal`, without closing connections.
    pub fn pause(&self) {
        self.state.send_modify(|state| state.is_paused = true);
    }

    pub fn heal(&self) {
        self.state.send_modify(|state| (state.is_cut, state.is_paused) = (false, false));
    }

    /// The number of open connections. Each holds three receivers: its own and one per direction.
    pub fn connections(&self) -> usize {
        (self.state.receiver_count() - 1).div_ceil(3)
    }

    pub fn set_target(&self, target: Option<&str>) {
        self.state.send_modify(|state| state.target = target.map(Into::into));
    }
}

async fn relay(mut client: TcpStream, mut state: watch::Receiver<ProxyState>) -> io::Result<()> {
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
    mut state: watch::Receiver<ProxyState>,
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
