//! Servers that repeat a secret in their errors.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::support::mock::{Mock, Reply};

/// Prompts that each make the mock fail in a different way.
pub const FAILURE_PROMPTS: [&str; 5] = ["refused", "busy", "in mid-stream", "no stream", "escaped"];

/// Makes the mock echo the request's credential headers in errors, and `login` with basic auth.
pub fn echo_from_model(mock: &Mock, login: &'static str) {
    mock.intercept(move |sent| {
        let keys = ["authorization", "x-api-key"].map(|name| sent.header(name).unwrap_or_default());
        let login = if keys[0].starts_with("Basic") { login } else { "" };
        let echo = format!("echo of {} {login}", keys.join(" "));
        let error = serde_json::json!({"error": {"message": echo}});
        Some(match sent.texts().last()?.as_str() {
            "refused" => Reply::error(401, &echo),
            "busy" => Reply::error(503, &echo).header("retry-after", 0),
            "in mid-stream" => Reply::frames([error]),
            "no stream" => Reply::status(200, format!("<p>{echo}</p>")),
            "escaped" => {
                let forms = [r"\/", "%2F"].map(|slash| echo.replace('/', slash));
                Reply::status(400, forms.join(" "))
            }
            _ => return None,
        })
    });
}

/// Starts a fake PostgreSQL server that rejects the password and echoes it. Returns its address.
pub async fn start_echoing_postgres() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            refuse_login(socket).await.unwrap();
        }
    });
    address
}

async fn refuse_login(mut socket: TcpStream) -> std::io::Result<()> {
    const ASK_FOR_PASSWORD: &[u8] = b"R\0\0\0\x08\0\0\0\x03";
    let read = async |socket: &mut TcpStream| {
        let mut body = vec![0; socket.read_u32().await? as usize - 4];
        socket.read_exact(&mut body).await.map(|_| body)
    };
    read(&mut socket).await?;
    socket.write_all(ASK_FOR_PASSWORD).await?;
    socket.read_u8().await?;
    let fields = [b"SFATAL\0C28P01\0Mecho of ", &read(&mut socket).await?[..], b"\0"].concat();
    let length = (fields.len() as u32 + 4).to_be_bytes();
    socket.write_all(&[b"E", &length[..], &fields].concat()).await
}
