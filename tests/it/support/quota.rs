//! A provider's quota endpoint, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use serde_json::json;

pub struct QuotaServer {
    pub url: String,
    /// The head of each request.
    pub requests: Receiver<String>,
}

impl QuotaServer {
    /// Gives one reply to each request, in order. An empty reply is never sent.
    pub fn start(replies: Vec<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/quota", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for (reply, stream) in replies.into_iter().zip(listener.incoming().flatten()) {
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let _ = sender.send(lines.by_ref().take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
                let _ = (&stream).write_all(reply.as_bytes());
                lines.for_each(drop);
            }
        });
        Self { url, requests }
    }
}

pub fn reply(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())
}

pub fn quota(percent: f64, reset: u64) -> String {
    let limits = json!([{"type": "TIME_LIMIT", "percentage": 3}, {"type": "TOKENS_LIMIT", "percentage": percent, "nextResetTime": reset}]);
    reply("200 OK", &json!({"code": 200, "data": {"level": "pro", "limits": limits}}).to_string())
}
