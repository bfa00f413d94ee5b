//! A loopback proxy in front of PostgreSQL that injects network faults. It needs `sslmode=disable`.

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

/// The type bytes of PostgreSQL's `NotificationResponse` and `ReadyForQuery` messages.
const NOTIFICATION: u8 = b'A';
const READY: u8 = b'Z';

/// Runs on its own thread, so it keeps forwarding while a test blocks.
pub struct Proxy {
    pub port: u16,
    shared: Arc<ProxyState>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
struct ProxyState {
    flow: watch::Sender<Flow>,
    /// Signals the open connections to close.
    hang_up: watch::Sender<()>,
    drops_notices: AtomicBool,
    trigger: Mutex<Option<(Vec<u8>, Trigger)>>,
    triggered: AtomicBool,
    /// A delayed statement, and the server connection to send it on.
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
enum Trigger {
    LoseReply { then_cut: bool },
    Delay,
}

impl Proxy {
    pub fn to(server: u16) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::<ProxyState>::default();
        let (_stop, stopped) = oneshot::channel();
        let relay_state = shared.clone();
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay_state.clone().relay(client, server));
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

    /// Closes every connection, and each new one until `heal`.
    pub fn cut(&self) {
        self.shared.cut();
    }

    /// Stops forwarding until `heal`, without closing connections.
    pub fn pause(&self) {
        self.shared.flow.send_replace(Flow::Paused);
    }

    pub fn heal(&self) {
        self.shared.flow.send_replace(Flow::Open);
    }

    /// Drops every `NOTIFY` from now on.
    pub fn drop_notices(&self) {
        self.shared.drops_notices.store(true, SeqCst);
    }

    /// Lets the next statement that contains `marker` commit, then closes its connection instead of
    /// forwarding the reply.
    pub fn lose_reply_to(&self, marker: &str) {
        self.arm(marker, Trigger::LoseReply { then_cut: false });
    }

    /// Like `lose_reply_to`, and also calls `cut` at that moment.
    pub fn cut_at_reply_to(&self, marker: &str) {
        self.arm(marker, Trigger::LoseReply { then_cut: true });
    }

    /// Calls `cut` at the next statement that contains `marker`, and keeps it for `deliver_late`.
    pub fn cut_and_delay(&self, marker: &str) {
        self.arm(marker, Trigger::Delay);
    }

    /// Whether the most recently armed trigger has matched a statement.
    pub fn was_triggered(&self) -> bool {
        self.shared.triggered.load(SeqCst)
    }

    /// Sends the delayed statement, and waits until the server has run it.
    pub async fn deliver_late(&self) {
        let (statement, server) = self.shared.delayed.lock().take().expect("nothing was delayed");
        let mut server = TcpStream::from_std(server).unwrap();
        server.write_all(&statement).await.unwrap();
        while read_message(&mut server).await.unwrap()[0] != READY {}
    }

    fn arm(&self, marker: &str, trigger: Trigger) {
        self.shared.triggered.store(false, SeqCst);
        *self.shared.trigger.lock() = Some((marker.into(), trigger));
    }
}

impl ProxyState {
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
        let fired = Mutex::new(None);
        let up = async {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let length = from_client.read(&mut buffer).await?;
                let bytes = &buffer[..length];
                self.wait_while_paused().await;
                match self.take_trigger(bytes) {
                    Some(Trigger::Delay) => return Ok(Some(bytes.to_vec())),
                    Some(trigger) => *fired.lock() = Some(trigger),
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
                self.wait_while_paused().await;
                let message = message?;
                let trigger = *fired.lock();
                match (trigger, message[0]) {
                    (Some(trigger), READY) => {
                        if trigger == (Trigger::LoseReply { then_cut: true }) {
                            self.cut();
                        }
                        return io::Result::Ok(None);
                    }
                    (Some(_), _) => {}
                    (None, NOTIFICATION) if self.drops_notices.load(SeqCst) => {}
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

    async fn wait_while_paused(&self) {
        let _ = self.flow.subscribe().wait_for(|flow| *flow != Flow::Paused).await;
    }

    fn take_trigger(&self, bytes: &[u8]) -> Option<Trigger> {
        let is_marked = |marker: &[u8]| bytes.windows(marker.len()).any(|it| it == marker);
        let (_, trigger) = self.trigger.lock().take_if(|(marker, _)| is_marked(marker))?;
        self.triggered.store(true, SeqCst);
        Some(trigger)
    }
}

/// Reads one message: a type byte, a length that includes itself, and the payload.
async fn read_message(server: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let kind = server.read_u8().await?;
    let length = server.read_u32().await?;
    let mut message = [&[kind][..], &length.to_be_bytes()].concat();
    message.resize(1 + length as usize, 0);
    server.read_exact(&mut message[5..]).await?;
    Ok(message)
}
