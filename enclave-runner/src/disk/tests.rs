use std::io::{Read, Write};
use std::net::TcpListener;

use sealkv_boundary::disk::Fetch;

use super::wire::Frame;
use super::*;
use crate::waker::WorkerWaker;

/// Has a replica that holds two segments ask for the second from its third byte on, and sends it
/// `frames`. Returns what its segments then hold.
fn fetch_from(frames: &[Frame<'_>]) -> Vec<String> {
    let (dir, (status, mut statuses)) = (tempfile::tempdir().unwrap(), mpsc::unbounded_channel());
    let files = DataDir::claim(dir.path(), status).unwrap();
    for first in [1, 5] {
        fs::write(files.folder.path_of(File::Segment(first, 0)), "good").unwrap();
    }
    let (poll, primary) = (mio::Poll::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let wakers: Wakers =
        [WorkerWaker::new(mio::Waker::new(poll.registry(), mio::Token(0)).unwrap())].into();
    let (file, source) = (File::Segment(5, 0), &primary.local_addr().unwrap().to_string());
    let fetch = Fetch { number: 1, worker: 0, file, offset: 2, source, pass: [3; 16] };
    files.submit(Request::Fetch(fetch));
    files.fetch(fetch, &wakers).unwrap();
    // What it may yet write over cannot be verified meanwhile.
    let read = |first| files.read(File::Segment(first, 0), 0, &mut [0; 4]);
    assert_eq!([1, 5].map(read), [Ok(4), Ok(2)]);

    let (mut stream, mut greeting, mut out) = (primary.accept().unwrap().0, [0; 256], Vec::new());
    let len = stream.read(&mut greeting).unwrap();
    assert_eq!(
        Greeting::decode(&greeting[..len]),
        Some(Greeting { pass: [3; 16], file, offset: 2 })
    );
    frames.iter().for_each(|frame| frame.encode(&mut out));
    stream.write_all(&out).unwrap();
    drop(stream);
    assert!(matches!(statuses.blocking_recv(), Some(Status::Warning(_))));
    let mut names = files.folder.list().unwrap();
    names.sort();
    let text = |file| fs::read_to_string(files.folder.path_of(file)).unwrap().replace('\0', "");
    names.into_iter().map(text).collect()
}

#[test]
fn a_primary_cannot_write_over_what_a_replica_has_verified() {
    let (segment, bad) = (|first| Frame::Segment(File::Segment(first, 0)), Frame::Bytes(b"bad!"));
    let honest = [Frame::Bytes(b"al"), segment(9), Frame::Bytes(b"next"), Frame::Mark(b"m")];
    assert_eq!(fetch_from(&honest), ["good", "goal", "next"]);
    for again in [1, 5, 9] {
        let frames = [&honest[..], &[segment(again), bad]].concat();
        assert_eq!(fetch_from(&frames), ["good", "goal", "next"], "segment {again}");
    }
    assert_eq!(fetch_from(&[Frame::Segment(File::Receipt), bad]), ["good", "good"]);
}

#[test]
fn only_a_host_with_a_pass_is_fed() {
    let (dir, (status, _statuses)) = (tempfile::tempdir().unwrap(), mpsc::unbounded_channel());
    let (files, file) = (DataDir::claim(dir.path(), status).unwrap(), File::Segment(0, 7));
    fs::write(files.folder.path_of(file), "sealed").unwrap();
    files.feeds.admit(&[[1; 16]], b"mark");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = |pass| {
        let replica = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let _dropped_if_refused =
            files.feed(listener.accept().unwrap().0, Greeting { pass, file, offset: 4 });
        replica
    };
    let buffer = &mut Vec::new();
    assert!(Frame::read(&mut connect([2; 16]), buffer).is_err());
    let mut replica = connect([1; 16]);
    assert_eq!(Frame::read(&mut replica, buffer).unwrap(), Frame::Bytes(b"ed"));
    assert_eq!(Frame::read(&mut replica, buffer).unwrap(), Frame::Mark(b"mark"));
    files.feeds.admit(&[], b"");
    assert!((0..20).any(|_| Frame::read(&mut replica, buffer).is_err()), "its pass was withdrawn");
}
