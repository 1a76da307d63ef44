//! A server whose certificate comes from a private CA.
#![cfg(target_os = "linux")]

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use dsh_support::{Desk, json};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Makes `ca.pem`, and returns the address of a server that it vouches for.
fn serve(desk: &Desk) -> String {
    desk.sh("new='openssl req -x509 -newkey rsa:2048 -nodes'
        $new -keyout ca.key -out ca.pem -subj /CN=ca
        $new -keyout site.key -out site.pem -subj /CN=site -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
    #[allow(deprecated, reason = "it is the provider that dsh is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let chain = vec![CertificateDer::from_pem_file(desk.work.join("site.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(desk.work.join("site.key")).unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = Arc::new(config.with_single_cert(chain, key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let tls = ServerConnection::new(config.clone()).unwrap();
            // A client that distrusts the certificate hangs up.
            _ = answer(StreamOwned::new(tls, socket));
        }
    });
    url
}

fn answer(mut stream: impl Read + Write) -> io::Result<u64> {
    let event = json!({"choices": [{"delta": {"content": "private"}, "finish_reason": "stop"}]});
    stream.read_exact(&mut [0])?;
    write!(
        stream,
        "HTTP/1.1 200 OK\r\n\r\ndata: {event}\n\ndata: [DONE]\n\n"
    )?;
    stream.flush()?;
    io::copy(&mut stream, &mut io::sink())
}

#[test]
fn a_private_ca_is_refused_at_once_until_it_is_named() {
    let mut desk = super::desk();
    desk.set_env("DEEPSEEK_BASE_URL", serve(&desk));
    desk.run(&["-p", "Go."]).exits(1).warns("set SSL_CERT_FILE");
    assert!(super::retried(&desk).is_empty());
    desk.set_env("SSL_CERT_FILE", "ca.pem");
    assert_eq!(desk.run(&["-p", "Go."]).ok().out, "private\n");
}
