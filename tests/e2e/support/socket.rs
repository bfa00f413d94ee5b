//! A client's WebSocket.

use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream, client_async,
    tungstenite::{self, Message, client::IntoClientRequest, http::HeaderMap},
};

use super::program::with_timeout;

pub struct Socket {
    pub stream: WebSocketStream<TcpStream>,
    /// The headers of the server's handshake response.
    pub headers: HeaderMap,
    /// The code that the server closed with, once that has been read.
    pub close_code: Option<u16>,
}

impl Socket {
    /// Connects to a `ws://` URL, or returns the HTTP status that it was refused with.
    pub async fn open(url: &str, headers: &[(&'static str, &str)]) -> Result<Self, u16> {
        let mut request = url.into_client_request().unwrap();
        let tcp = TcpStream::connect(request.uri().authority().unwrap().as_str()).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match with_timeout(client_async(request, tcp)).await {
            Ok((stream, response)) => {
                Ok(Self { stream, headers: response.into_parts().0.headers, close_code: None })
            }
            Err(tungstenite::Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    /// Sends each line as a message, in one write. Errors are ignored; `next` reports a closed
    /// socket.
    pub async fn send(&mut self, lines: &[u8]) {
        for line in lines.split(|byte| *byte == b'\n') {
            let message =
                str::from_utf8(line).map_or(Message::binary(line.to_vec()), Message::text);
            let _ = self.stream.feed(message).await;
        }
        let _ = self.stream.flush().await;
    }

    /// The next message, or `None` when the connection has ended.
    pub async fn next(&mut self) -> Option<String> {
        loop {
            match self.stream.next().await?.ok()? {
                Message::Text(text) => return Some(text.as_str().to_owned()),
                Message::Close(frame) => self.close_code = frame.map(|frame| frame.code.into()),
                _ => {}
            }
        }
    }
}
