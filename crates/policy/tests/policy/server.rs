//! A loopback web server with one answer.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use rustls::pki_types::PrivateKeyDer;

pub struct Server {
    pub url: String,
    /// The head of each request.
    pub requests: mpsc::Receiver<String>,
}

impl Server {
    /// `head` is a status, and any headers on further lines.
    pub fn start(head: &str, body: &str) -> Self {
        Self::listen(head, body, None)
    }

    /// Also returns its certificate, as PEM.
    pub fn start_tls() -> (Self, String) {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "the product uses ring")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
        (Self::listen("200 OK", "", Some(Arc::new(config))), made.cert.pem())
    }

    fn listen(head: &str, body: &str, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let answer = format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let (seen, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                match &tls {
                    None => serve(stream, &answer, &seen),
                    Some(tls) => {
                        let session = rustls::ServerConnection::new(tls.clone()).unwrap();
                        serve(rustls::StreamOwned::new(session, stream), &answer, &seen)
                    }
                }
            }
        });
        Self { url, requests }
    }
}

fn serve(mut stream: impl Read + Write, answer: &str, seen: &mpsc::Sender<String>) {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let _ = seen.send(head.join("\n"));
    let _ = stream.write_all(answer.as_bytes()).and_then(|()| stream.flush());
}
