//! The metrics by HTTP.

use std::io::{Write, read_to_string};
use std::net::TcpStream;

use crate::harness::{Host, PATIENCE};

#[test]
fn metrics_are_served_past_clients_that_stall_or_babble() {
    let host = Host::new();
    let _daemon = host.start("--metrics-address localhost:0");
    let log = host.read("log");
    let address = log.split("http://").nth(1).unwrap().split('/').next().unwrap();
    let send = |request: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let mut stalled: Vec<_> = (0..100).map(|_| send("GET /met")).collect();
    let endless = format!("GET /metrics HTTP/1.1\r\nA: {}", "a".repeat(20_000));
    for (request, status) in [
        ("\x16\x03\x01 hello", "400"),
        (&endless, "431"),
        ("GET /../x HTTP/1.1\r\n\r\n", "404"),
        ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
        ("HEAD /metrics?a=b HTTP/1.0\n\n", "200"),
    ] {
        let response = read_to_string(send(request)).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{response}");
        assert!(!response.contains("madstack_"));
    }
    let response = read_to_string(send("GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n")).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(&format!("Content-Length: {}\r\n", body.len())), "{head}");
    assert_eq!(body, host.read("run/.metrics.prom"));
    assert_eq!(read_to_string(stalled.remove(0)).unwrap_or_default(), "");

    let (status, _, errors) =
        Host::new().run(&format!("daemon --sim --config daemon.toml --metrics-address {address}"));
    assert!(status == Some(1) && errors.contains("choose another address"), "{errors}");
}
