//! Load tests of the service, over loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use framefeed::{Device, load_image};
use tokio::runtime::Runtime;

use super::*;

const PHOTO: &[u8] = include_bytes!("../../tests/references/oriented.jpg");
const VIDEO: &[u8] = include_bytes!("../../tests/references/clip.mp4");
/// Expires only if a test fails.
const TIMEOUT: Duration = Duration::from_secs(120);
const CAPACITY: Capacity =
    Capacity { max_requests: 6, max_upload_bytes: 1 << 16, max_tokens: 200, timeout: TIMEOUT };

struct Server {
    service: Arc<Service>,
    address: SocketAddr,
    _runtime: Runtime,
}

impl Server {
    fn start(capacity: Capacity, model: impl Fn(Tensor) -> Value + Send + Sync + 'static) -> Self {
        let builder = Processor::builder(Model::preset("qwen3-vl").unwrap()).device(Device::Cpu);
        let service = Service::new(builder.build().unwrap(), model, capacity);
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(axum::serve(listener, service.clone().into_router()).into_future());
        Self { service, address, _runtime: runtime }
    }

    /// Sends a request header that declares `content_length`, followed by `body`.
    fn send_request(&self, content_length: usize, body: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let header = "POST /encode HTTP/1.1\r\nhost: test\r\nconnection: close\r\ncontent-length:";
        let request = [format!("{header} {content_length}\r\n\r\n").as_bytes(), body].concat();
        // A server that rejects the request may close the connection before the body is sent.
        let _ = stream.write_all(&request);
        stream
    }

    fn post_body(&self, body: &[u8]) -> (u16, Value) {
        read_response(self.send_request(body.len(), body))
    }

    /// Waits until `expected` request permits and token permits are acquired.
    #[track_caller]
    fn wait_for_acquired_permits(&self, expected: [usize; 2]) {
        let (Service { request_permits, token_permits, capacity, .. }, start) =
            (&*self.service, Instant::now());
        let count_acquired = || {
            [
                capacity.max_requests - request_permits.available_permits(),
                capacity.max_tokens - token_permits.available_permits(),
            ]
        };
        while count_acquired() != expected {
            assert!(
                start.elapsed() < TIMEOUT,
                "{:?} permits acquired, expected {expected:?}",
                count_acquired()
            );
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn read_response(mut stream: TcpStream) -> (u16, Value) {
    let mut bytes = Vec::new();
    // A reset follows the response if part of the request was left unread.
    let read_result = stream.read_to_end(&mut bytes);
    let text = String::from_utf8(bytes).unwrap();
    let (header, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{read_result:?}"));
    let status = header.split(' ').nth(1).unwrap().parse().unwrap();
    assert_eq!(header.contains("retry-after"), status == 503);
    (status, body.parse().unwrap())
}

fn hash_patches(patches: Tensor) -> Value {
    blake3::hash(patches.as_bytes().unwrap()).to_string().into()
}

/// Returns `PHOTO` with a header that declares `side` rows and columns.
fn patch_photo_size(side: u16) -> Vec<u8> {
    let (mut bytes, offset) =
        (PHOTO.to_vec(), memchr::memmem::find(PHOTO, b"\xff\xc0").unwrap() + 5);
    bytes[offset..offset + 4].copy_from_slice([side.to_be_bytes(); 2].as_flattened());
    bytes
}

#[test]
fn concurrent_responses_equal_serial_ones_within_token_budget() {
    static RUNNING_TOKEN_COUNT: AtomicUsize = AtomicUsize::new(0);
    let server = Server::start(CAPACITY, |patches| {
        let token_count = patches.shape()[0] / 4;
        assert!(
            RUNNING_TOKEN_COUNT.fetch_add(token_count, SeqCst) + token_count <= CAPACITY.max_tokens
        );
        thread::sleep(Duration::from_millis(2));
        RUNNING_TOKEN_COUNT.fetch_sub(token_count, SeqCst);
        hash_patches(patches)
    });
    let cases = [
        (PHOTO, 200, "tokens"),
        (VIDEO, 200, "tokens"),
        (&PHOTO[..PHOTO.len() - 100], 422, "the JPEG file is truncated"),
        (b"plain text", 422, "not a video of a known format"),
        (&patch_photo_size(1000), 413, "961 tokens exceed the budget of 200"),
        (&patch_photo_size(60_000), 413, "3600000000 pixels exceed"),
        (&[0; CAPACITY.max_upload_bytes + 1], 413, "length limit exceeded"),
    ];
    let cases = cases.map(|(body, status, fragment)| {
        let expected = server.post_body(body);
        assert!(expected.0 == status && expected.1.to_string().contains(fragment), "{expected:?}");
        (body, expected)
    });
    let run_client = |first_index: usize| {
        for (body, expected) in cases.iter().cycle().skip(first_index).take(20) {
            let start = Instant::now();
            let mut actual = server.post_body(body);
            while actual.0 == 503 && start.elapsed() < TIMEOUT {
                thread::sleep(Duration::from_millis(10));
                actual = server.post_body(body);
            }
            assert_eq!(&actual, expected);
        }
    };
    thread::scope(|scope| {
        (0..24).for_each(|first_index| drop(scope.spawn(move || run_client(first_index))))
    });
    server.wait_for_acquired_permits([0, 0]);
}

#[test]
fn requests_wait_for_tokens_and_are_rejected_above_max_requests() {
    let ((entered, entries), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    // `max_tokens` allows one photo, but not two.
    let server =
        Server::start(Capacity { max_requests: 3, max_tokens: 100, ..CAPACITY }, move |patches| {
            entered.send(()).unwrap();
            let _ = released.lock().unwrap().recv_timeout(TIMEOUT);
            hash_patches(patches)
        });
    let streams = [(); 3].map(|()| server.send_request(PHOTO.len(), PHOTO));
    entries.recv_timeout(TIMEOUT).unwrap();
    // The next request has acquired the remaining tokens, and waits for more.
    server.wait_for_acquired_permits([3, 100]);
    assert_eq!(server.post_body(PHOTO), (503, json!({"error": "busy"})));
    assert_eq!(entries.try_iter().count(), 0);
    drop(release);
    assert_eq!(streams.map(|stream| read_response(stream).0), [200; 3]);
    server.wait_for_acquired_permits([0, 0]);
}

#[test]
fn disconnected_or_stalled_client_releases_its_permit() {
    let server = Server::start(CAPACITY, hash_patches);
    let stream = server.send_request(PHOTO.len(), &PHOTO[..10]);
    server.wait_for_acquired_permits([1, 0]);
    drop(stream);
    server.wait_for_acquired_permits([0, 0]);

    let server =
        Server::start(Capacity { timeout: Duration::from_millis(50), ..CAPACITY }, hash_patches);
    assert_eq!(read_response(server.send_request(PHOTO.len(), &PHOTO[..10])).0, 504);
    server.wait_for_acquired_permits([0, 0]);
}

#[tokio::test]
async fn dropping_a_request_cancels_its_work() {
    let (report, reports) = mpsc::channel();
    let endless = run_blocking(move || {
        let start = Instant::now();
        let results = std::iter::repeat_with(|| load_image(PHOTO));
        let error = results.take_while(|_| start.elapsed() < TIMEOUT).find_map(Result::err);
        report.send(error).unwrap();
        Ok(())
    });
    assert!(tokio::time::timeout(Duration::from_millis(10), endless).await.is_err());
    assert!(matches!(reports.recv().unwrap(), Some(Error::Cancelled)));
}
