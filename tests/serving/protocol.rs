//! Literal bytes in, literal bytes out.

use std::net::Shutdown;

use sealkv_testkit::{Client, Server, Value};

#[track_caller]
fn check(client: &mut Client, request: &[u8], expected: &[u8]) {
    client.send_raw(request);
    let reply = client.receive_raw(expected.len());
    assert_eq!(reply.escape_ascii().to_string(), expected.escape_ascii().to_string());
}

#[test]
fn inline_commands_empty_lines_and_pipelines() {
    let server = Server::start();
    let client = &mut server.client();
    check(client, b"PING\r\n", b"+PONG\r\n");
    check(client, b"\r\n\n  \r\n*0\r\n*-1\r\nping\n", b"+PONG\r\n");
    check(client, b"SET \"a b\" 'c\\'d'\r\nGET \"a\\x20b\"\r\n", b"+OK\r\n$3\r\nc'd\r\n");
    check(
        client,
        b"*2\r\n$4\r\nINCR\r\n$1\r\nn\r\nINCR n\r\nGET\r\n*2\r\n$3\r\nGET\r\n$1\r\nm\r\n",
        b":1\r\n:2\r\n-ERR wrong number of arguments for 'get' command\r\n$-1\r\n",
    );
    b"*2\r\n$3\r\nGET\r\n$1\r\nn\r".iter().for_each(|&byte| client.send_raw(&[byte]));
    check(client, b"\n", b"$1\r\n2\r\n");
    client.run("HELLO 3");
    check(client, b"GET m\r\nQUIT\r\nDEL n\r\n", b"_\r\n+OK\r\n");
    assert!(client.is_closed());
    assert_eq!(server.client().run("GET n"), Value::bulk("2"));
}

#[test]
fn keys_and_values_are_any_bytes() {
    let server = Server::start();
    let client = &mut server.client();
    check(client, b"*3\r\n$3\r\nSET\r\n$4\r\n\0\r\n\xff\r\n$5\r\n+OK\r\n\r\n", b"+OK\r\n");
    check(client, b"*2\r\n$3\r\nGET\r\n$4\r\n\0\r\n\xff\r\n", b"$5\r\n+OK\r\n\r\n");
    check(client, b"KEYS *\r\n", b"*1\r\n$4\r\n\0\r\n\xff\r\n");
    check(client, b"SET \"\" \"\"\r\nGET \"\"\r\n", b"+OK\r\n$0\r\n\r\n");
    check(
        client,
        b"*2\r\n$6\r\nx\r\n+OK\r\n$3\r\n\n:1\r\nPING\r\n",
        b"-ERR unknown command 'x  +OK', with args beginning with: ' :1' \r\n+PONG\r\n",
    );
}

#[test]
fn a_malformed_frame_closes_only_its_connection() {
    let server = Server::start();
    let mut other = server.client();
    let cases: [(&[u8], &str); 8] = [
        (b"*x\r\n", "invalid multibulk length"),
        (b"*99999999999\r\n", "invalid multibulk length"),
        (b"*1\r\n$-1\r\n", "invalid bulk length"),
        (b"*1\r\n$9223372036854775807\r\n", "invalid bulk length"),
        (b"*1\r\n:1\r\n", "expected '$', got ':'"),
        (b"*1\r\n$4\r\nPINGxx", "invalid CRLF in request"),
        (b"GET \"open\r\n", "unbalanced quotes in request"),
        (&[b'a'; 70_000], "too big inline request"),
    ];
    for (frame, why) in cases {
        let mut client = server.client();
        let expected = format!("+PONG\r\n-ERR Protocol error: {why}\r\n");
        check(&mut client, &[b"PING\r\n", frame, b"SET k v\r\n"].concat(), expected.as_bytes());
        assert!(client.is_closed(), "{why}");
        assert_eq!(other.run("DBSIZE"), Value::Integer(0));
    }
}

#[test]
fn a_client_with_no_tls_is_not_served() {
    let server = Server::start();
    let mut client = Client::plain(server.port()).unwrap();
    assert!(client.try_call(&["SET", "k", "v"]).is_err());
    assert_eq!(server.client().run("DBSIZE"), Value::Integer(0));
}

#[test]
fn a_client_that_shuts_its_side_still_gets_its_replies() {
    let server = Server::start();
    let mut client = server.client();
    client.send_raw(b"SETRANGE k 2999999 v\r\nGET k\r\nPING\r\n");
    client.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.receive(), Value::Integer(3_000_000));
    assert_eq!(client.receive().bytes().len(), 3_000_000);
    assert_eq!(client.receive(), Value::simple("PONG"));
    assert!(client.is_closed());
}
