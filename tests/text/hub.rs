//! Checkpoints by their id, from a mock of the Hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use test_support::CHECKPOINT;

/// Serves the test checkpoint as revision `v2` of `owner/model`. The bearer token selects a failure mode.
struct MockHub {
    endpoint: String,
    request_headers: Arc<Mutex<Vec<String>>>,
    hf_home: TempDir,
}

impl MockHub {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let request_headers = Arc::<Mutex<Vec<_>>>::default();
        let log = request_headers.clone();
        std::thread::spawn(move || {
            let mut connections = Vec::new();
            for mut stream in listener.incoming().map(Result::unwrap) {
                let header = read_header(&stream);
                log.lock().unwrap().push(header.clone());
                stream.write_all(&build_response(&header)).unwrap();
                // A stalled connection stays open.
                connections.push(stream);
            }
        });
        Self { endpoint, request_headers, hf_home: tempfile::tempdir().unwrap() }
    }

    /// Returns the standard output and the standard error of `framefeed encode`.
    fn encode(&self, model: &str, revision: &str, token: &str, offline: bool) -> (Vec<u8>, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_framefeed"));
        let libraries = std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH");
        command.env_clear().envs(libraries).env("HF_HOME", self.hf_home.path());
        command.envs([
            ("HF_ENDPOINT", &*self.endpoint),
            ("HF_TOKEN", token),
            ("HF_HUB_OFFLINE", if offline { "1" } else { "0" }),
        ]);
        command.args([
            "encode",
            "--prompt=Hi",
            "--output=-",
            "--revision",
            revision,
            "--model",
            model,
        ]);
        let output = command.output().unwrap();
        (output.stdout, String::from_utf8(output.stderr).unwrap())
    }

    fn load(&self, token: &str) -> (Vec<u8>, String) {
        self.encode("owner/model", "v2", token, false)
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut *self.request_headers.lock().unwrap())
    }
}

fn read_header(stream: &TcpStream) -> String {
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

fn build_response(header: &str) -> Vec<u8> {
    let url = header.split(' ').nth(1).unwrap();
    let name = url.rsplit('/').next().unwrap();
    let has_token = |token| header.contains(&format!("Bearer {token}"));
    // `redirect=PREFIX` moves each file to that origin, or with an empty prefix to a relative URL.
    let prefix = header.lines().find_map(|line| Some(line.split_once("Bearer redirect=")?.1));
    let redirect = prefix.filter(|_| !url.starts_with("/moved")).map(|prefix| {
        format!("307 Moved\r\nLocation: {prefix}/moved{url}\r\nX-Linked-ETag: \"linked-{name}\"")
    });
    let (status, body) = match std::fs::read(Path::new(CHECKPOINT).join(name)) {
        _ if has_token("silent") => return Vec::new(),
        Ok(_) if let Some(status) = &redirect => (status.as_str(), vec![]),
        Ok(body) if has_token("late-error") && header.starts_with("GET") => ("500 Down", body),
        Ok(body) if has_token("short") && header.starts_with("GET") => ("200 OK", body[..9].into()),
        _ if has_token("unavailable") => ("503 Down", vec![]),
        _ if has_token("down") => ("400 Down", vec![]),
        _ if has_token("flaky") && name.starts_with("video_") => ("400 Down", vec![]),
        _ if has_token("gated") => ("401 No\r\nX-Error-Code: GatedRepo", vec![]),
        _ if has_token("invalid") => ("401 No", vec![]),
        _ if !url.contains("/owner/model/") => ("404 No\r\nX-Error-Code: RepoNotFound", vec![]),
        _ if !url.contains("/v2/") => ("404 No\r\nX-Error-Code: RevisionNotFound", vec![]),
        Ok(body) => ("200 OK", body),
        Err(_) => ("404 No\r\nX-Error-Code: EntryNotFound", vec![]),
    };
    let (commit, length) = ("a".repeat(40), body.len());
    let response = format!(
        "HTTP/1.1 {status}\r\nETag: \"{name}\"\r\nX-Repo-Commit: {commit}\r\n\
         Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    let response = match has_token("mirror") && header.starts_with("GET") {
        true => response.replace("ETag:", "X-Other:").replace("X-Repo-Commit:", "X-Other:"),
        false => response,
    };
    let sent_length = match () {
        _ if header.starts_with("HEAD") => 0,
        _ if has_token("partial") => length / 2,
        _ => length,
    };
    [response.as_bytes(), &body[..sent_length]].concat()
}

#[test]
fn model_is_fetched_with_token_and_revision_and_then_found_offline() {
    let hub = MockHub::start();
    assert!(hub.encode("owner/model", "v2", "key", true).1.contains("while offline"));
    assert!(hub.take_requests().is_empty());

    let (expected, stderr) = hub.load("key");
    assert!(stderr.contains("2 tokens"), "{stderr}");
    let requests = hub.take_requests();
    assert!(requests[0].contains("/owner/model/resolve/v2/config.json"), "{requests:?}");
    assert!(requests.iter().all(|header| header.contains("Bearer key")));
    assert_eq!(hub.encode("owner/model", "v2", "key", true).0, expected);
    assert!(hub.take_requests().is_empty());
    assert_eq!(hub.load("down").0, expected);
}

#[test]
fn stalled_hub_is_requested_once_and_the_cache_is_used() {
    let hub = MockHub::start();
    let (expected, _) = hub.load("key");
    // `hf download` leaves no record of the files that a model lacks.
    std::fs::remove_dir_all(hub.hf_home.path().join("hub/models--owner--model/.no_exist")).unwrap();
    hub.take_requests();
    let (actual, stderr) = hub.load("silent");
    assert!(stderr.contains("2 tokens") && actual == expected, "{stderr}");
    assert_eq!(hub.take_requests().len(), 1);
    assert_eq!(hub.load("unavailable").0, expected);
}

#[test]
fn download_that_stalls_without_a_cache_is_an_error() {
    let (_, stderr) = MockHub::start().load("partial");
    assert!(stderr.contains("no data arrived for 15s"), "{stderr}");
}

#[test]
fn mirror_may_send_the_version_only_in_response_to_head() {
    let (_, stderr) = MockHub::start().load("mirror");
    assert!(stderr.contains("2 tokens"), "{stderr}");
}

#[test]
fn interrupted_first_download_is_not_treated_as_a_complete_cache() {
    let hub = MockHub::start();
    for token in ["short", "flaky", "down"] {
        let (_, stderr) = hub.load(token);
        assert!(stderr.contains("the Hub failed"), "{stderr}");
    }
    assert!(hub.load("key").1.contains("2 tokens"));
}

#[test]
fn invalid_repository_revision_or_token_is_named() {
    let hub = MockHub::start();
    for (model, revision, token, expected) in [
        (
            "owner/other",
            "v2",
            "key",
            "owner/other: there is no such directory, and the Hub has no such repository",
        ),
        ("owner/model", "v3", "key", "owner/model: the Hub has no revision \"v3\""),
        ("owner/model", "v2", "invalid", "it is private and the token has no access"),
        ("owner/model", "v2", "gated", "the Hub denies access"),
    ] {
        let (_, stderr) = hub.encode(model, revision, token, false);
        assert!(stderr.contains(expected), "{stderr}");
    }
}

#[test]
fn redirect_sends_token_only_to_the_hub_and_fills_the_standard_cache() {
    for is_other_host in [false, true] {
        let (hub, cdn) = (MockHub::start(), MockHub::start());
        let prefix = if is_other_host { &cdn.endpoint } else { "" };
        let (_, stderr) = hub.load(&format!("redirect={prefix}"));
        assert!(stderr.contains("2 tokens"), "{stderr}");
        assert!(hub.take_requests().iter().all(|header| header.contains("Bearer")));
        let cdn_requests = cdn.take_requests();
        assert_eq!(!cdn_requests.is_empty(), is_other_host);
        assert!(cdn_requests.iter().all(|header| !header.contains("Bearer")));

        let repository = hub.hf_home.path().join("hub/models--owner--model");
        let commit = std::fs::read_to_string(repository.join("refs/v2")).unwrap();
        let link = repository.join("snapshots").join(commit).join("config.json");
        assert_eq!(link.read_link().unwrap(), Path::new("../../blobs/linked-config.json"));
    }
}

#[test]
fn error_body_is_not_cached() {
    let hub = MockHub::start();
    assert!(hub.load("late-error").1.contains("HTTP status 500"));
    assert!(!hub.hf_home.path().join("hub/models--owner--model/blobs").exists());
}
