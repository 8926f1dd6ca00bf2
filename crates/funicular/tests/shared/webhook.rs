//! A webhook on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use anyhow::Result;
use serde_json::Value;

/// Its URL, and what is posted to it.
pub fn listen() -> Result<(String, Receiver<Value>)> {
    let (listener, (post, posted)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
    let url = format!("http://{}/hunter2", listener.local_addr()?);
    std::thread::spawn(move || -> Result<()> {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream?);
            let head =
                stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let length = head
                .filter_map(|line| line.strip_prefix("content-length: ")?.parse::<u64>().ok())
                .sum();
            post.send(serde_json::from_reader(stream.by_ref().take(length))?)?;
            stream.get_mut().write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")?;
        }
        Ok(())
    });
    Ok((url, posted))
}
