//! A loopback proxy in front of PostgreSQL, which fails as networks do. It needs `sslmode=disable`.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::{oneshot, watch},
};

/// The types of the server's messages for a notice, and for the end of a statement's reply.
const NOTICE: u8 = b'A';
const READY: u8 = b'Z';

/// It has a thread of its own, so it goes on while a test blocks.
pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
struct Shared {
    flow: watch::Sender<Flow>,
    /// Sent to end the connections that are open.
    hang_up: watch::Sender<()>,
    drops_notices: AtomicBool,
    trap: Mutex<Option<(Vec<u8>, Trap)>>,
    sprung: AtomicBool,
    /// A statement that was held back, and the connection that it was on its way down.
    delayed: Mutex<Option<(Vec<u8>, std::net::TcpStream)>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Flow {
    #[default]
    Open,
    Paused,
    Cut,
}

#[derive(Clone, Copy, PartialEq)]
enum Trap {
    LoseReply { then_cut: bool },
    Delay,
}

impl Proxy {
    pub fn to(server: u16) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::<Shared>::default();
        let (_stop, stopped) = oneshot::channel();
        let theirs = shared.clone();
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(theirs.clone().relay(client, server));
            }
        };
        std::thread::spawn(|| {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
            runtime.spawn(accept);
            runtime.block_on(stopped)
        });
        Self { port, shared, _stop }
    }

    /// Ends every connection, and each new one until `heal`.
    pub fn cut(&self) {
        self.shared.cut();
    }

    /// Holds every byte until `heal`, and tells neither side.
    pub fn pause(&self) {
        self.shared.flow.send_replace(Flow::Paused);
    }

    pub fn heal(&self) {
        self.shared.flow.send_replace(Flow::Open);
    }

    /// Passes on no `NOTIFY` from now on.
    pub fn drop_notices(&self) {
        self.shared.drops_notices.store(true, SeqCst);
    }

    /// Lets the next statement with `marker` in it commit, and ends its connection in place of the
    /// reply.
    pub fn lose_reply_to(&self, marker: &str) {
        self.set(marker, Trap::LoseReply { then_cut: false });
    }

    /// The same, with a `cut` at that moment.
    pub fn cut_at_reply_to(&self, marker: &str) {
        self.set(marker, Trap::LoseReply { then_cut: true });
    }

    /// Cuts at the next statement with `marker` in it, and keeps that for `deliver_late`.
    pub fn cut_and_delay(&self, marker: &str) {
        self.set(marker, Trap::Delay);
    }

    /// Whether the last of those three has met its statement.
    pub fn has_sprung(&self) -> bool {
        self.shared.sprung.load(SeqCst)
    }

    /// Lets the delayed statement arrive at last, and waits until the server has done it.
    pub async fn deliver_late(&self) {
        let (statement, server) = self.shared.delayed.lock().take().expect("nothing was delayed");
        let mut server = TcpStream::from_std(server).unwrap();
        server.write_all(&statement).await.unwrap();
        while read_message(&mut server).await.unwrap()[0] != READY {}
    }

    fn set(&self, marker: &str, trap: Trap) {
        self.shared.sprung.store(false, SeqCst);
        *self.shared.trap.lock() = Some((marker.into(), trap));
    }
}

impl Shared {
    fn cut(&self) {
        self.flow.send_replace(Flow::Cut);
        self.hang_up.send_replace(());
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream, server: u16) -> io::Result<()> {
        let mut hang_up = self.hang_up.subscribe();
        if *self.flow.borrow() == Flow::Cut {
            return Ok(());
        }
        let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut from_client, mut to_client) = client.split();
        let (from_server, mut to_server) = server.split();
        let caught = Mutex::new(None);
        let up = async {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let length = from_client.read(&mut buffer).await?;
                let bytes = &buffer[..length];
                self.unpaused().await;
                match self.spring(bytes) {
                    Some(Trap::Delay) => return Ok(Some(bytes.to_vec())),
                    Some(trap) => *caught.lock() = Some(trap),
                    None if length == 0 => return io::Result::Ok(None),
                    None => {}
                }
                to_server.write_all(bytes).await?;
            }
        };
        let down = async {
            let mut from_server = BufReader::new(from_server);
            loop {
                let message = read_message(&mut from_server).await;
                self.unpaused().await;
                let message = message?;
                let trap = *caught.lock();
                match (trap, message[0]) {
                    (Some(trap), READY) => {
                        if trap == (Trap::LoseReply { then_cut: true }) {
                            self.cut();
                        }
                        return io::Result::Ok(None);
                    }
                    (Some(_), _) => {}
                    (None, NOTICE) if self.drops_notices.load(SeqCst) => {}
                    (None, _) => to_client.write_all(&message).await?,
                }
            }
        };
        let delayed = tokio::select! {
            biased;
            _ = hang_up.changed() => None,
            ended = up => ended?,
            ended = down => ended?,
        };
        if let Some(statement) = delayed {
            *self.delayed.lock() = Some((statement, server.into_std()?));
            self.cut();
        }
        Ok(())
    }

    async fn unpaused(&self) {
        let _ = self.flow.subscribe().wait_for(|flow| *flow != Flow::Paused).await;
    }

    fn spring(&self, bytes: &[u8]) -> Option<Trap> {
        let is_marked = |marker: &[u8]| bytes.windows(marker.len()).any(|it| it == marker);
        let (_, trap) = self.trap.lock().take_if(|(marker, _)| is_marked(marker))?;
        self.sprung.store(true, SeqCst);
        Some(trap)
    }
}

/// A type, then a length that counts itself, then the rest.
async fn read_message(server: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let kind = server.read_u8().await?;
    let length = server.read_u32().await?;
    let mut message = [&[kind][..], &length.to_be_bytes()].concat();
    message.resize(1 + length as usize, 0);
    server.read_exact(&mut message[5..]).await?;
    Ok(message)
}
